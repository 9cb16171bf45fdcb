"""OpenAI's Chat Completions, which our models speak too."""

from __future__ import annotations

import json
import math
import time

from corral_nb.dialects.base import Dialect, Json, Untranslatable, new_id, require_known, token_counts
from corral_nb.models.completion import Completion

_NOT_PASSED_ON = {"model", "stream", "stream_options", "n"}
# Only these, since litellm would take a field such as api_base as its own, and send the provider's key there.
_PASSED_ON = {
    "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "temperature", "top_p", "top_k",
    "min_p", "seed", "stop", "max_tokens", "max_completion_tokens", "frequency_penalty", "presence_penalty",
    "repetition_penalty", "logit_bias", "logprobs", "top_logprobs", "reasoning_effort", "verbosity", "modalities",
    "prediction", "chat_template_kwargs", "service_tier", "store", "metadata", "user", "safety_identifier",
    "prompt_cache_key", "prompt_cache_retention",
}  # fmt: skip
NO_LOGPROBS = "'logprobs', which a study's replies do not hold. Leave that out."


class ChatCompletions(Dialect):
    name, path = "Chat Completions", "/chat/completions"
    needs_litellm = False

    def request(self, body: Json, model: str) -> Json:
        require_known(body, _PASSED_ON | _NOT_PASSED_ON)
        messages = body.get("messages")
        if not isinstance(messages, list) or not messages or not all(isinstance(turn, dict) for turn in messages):
            raise Untranslatable("a request with no list of messages.")
        if body.get("n") not in (None, 1):
            raise Untranslatable("'n', which asks for several replies at once. Leave it out.")
        if body.get("logprobs") or body.get("top_logprobs"):
            raise Untranslatable(NO_LOGPROBS)
        return {name: value for name, value in body.items() if name in _PASSED_ON and value is not None}

    def reply(self, completion: Completion, body: Json) -> Json:
        ending = "length" if completion.cut_off else "tool_calls" if completion.message.get("tool_calls") else "stop"
        reply = {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": body.get("model", ""),
            "choices": [{"index": 0, "message": completion.message, "finish_reason": ending}],
        }
        if not math.isnan(completion.input_tokens + completion.output_tokens):
            read, written = token_counts(completion)
            reply["usage"] = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return reply

    def stream(self, reply: Json, body: Json) -> str:
        (choice,) = reply["choices"]
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
        chunks: list[Json] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        ]
        if (body.get("stream_options") or {}).get("include_usage"):
            chunks.append({"choices": [], "usage": reply.get("usage")})
        envelope = {name: reply[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        return "".join(f"data: {json.dumps(envelope | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
