"""The outcome of one request, and how to read it from an OpenAI-style response."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corral_nb.models.faults import MALFORMED_CALL, AgentFault, ProviderFault
from corral_nb.models.tokens import count_request
from corral_nb.tools.content_blocks import text_of

# Some providers refuse the next turn of a tool call unless these come back with it.
_REASONING = ("thinking_blocks", "reasoning_content", "reasoning_details", "reasoning_items", "extra_content")
_SIGNED_FIELDS = ("thought_signatures", "openai_responses_replay")


@dataclass
class Completion:
    """JSON data. Tokens and cost are NaN where they are unknown."""

    message: dict[str, Any]
    cut_off: bool = False
    input_tokens: float = math.nan
    output_tokens: float = math.nan
    cost: float = math.nan
    cached_tokens: float = math.nan  # A part of input_tokens.
    reasoning_tokens: float = math.nan  # A part of output_tokens.
    status: str = "ok"  # Or context_overflow or refusal, which end the trial with a score of 0.
    detail: str = ""  # What the provider said of those.
    seconds: float = 0.0


def read_completion(body: Any) -> Completion:
    """A response without a choice is the provider's fault; an empty choice is the model's."""
    try:
        return _read_choice(body["choices"][0], body.get("usage") or {})
    except (KeyError, IndexError, TypeError, AttributeError, ValueError):
        raise ProviderFault(f"The response holds no reply: {body}") from None


def _read_choice(choice: Mapping[str, Any], usage: Mapping[str, Any]) -> Completion:
    finish = choice.get("finish_reason")
    # litellm and OpenRouter put "stop" for most of a provider's own reasons, and keep the original beside it.
    own_finish = (choice.get("provider_specific_fields") or choice).get("native_finish_reason") or finish
    completion = Completion(
        assistant_message(choice["message"]),
        cut_off=finish == "length",
        input_tokens=_count(usage, "prompt_tokens"),
        output_tokens=_count(usage, "completion_tokens"),
        cached_tokens=_count(usage.get("prompt_tokens_details"), "cached_tokens"),
        reasoning_tokens=_count(usage.get("completion_tokens_details"), "reasoning_tokens"),
    )
    if MALFORMED_CALL.search(str(own_finish)):
        completion.message["malformed_call"] = own_finish
    elif {finish, own_finish} & {"error", "network_error"}:
        raise ValueError
    elif (said := choice["message"].get("refusal")) or finish == "content_filter":
        completion.status, completion.detail = "refusal", str(said or f"The reply was stopped: {own_finish}.")
    return completion


def _count(usage: Mapping[str, Any] | None, name: str) -> float:
    return math.nan if not usage or usage.get(name) is None else int(usage[name])


def assistant_message(message: Mapping[str, Any]) -> dict[str, Any]:
    """What the conversation keeps of a reply."""
    own = message.get("provider_specific_fields") or {}  # Where litellm puts the fields that it does not know.
    kept = {key: value for key in _REASONING if (value := message.get(key) or own.get(key))}
    if signed := {key: own[key] for key in _SIGNED_FIELDS if own.get(key)}:
        kept["provider_specific_fields"] = signed
    if calls := message.get("tool_calls"):
        kept["tool_calls"] = [{**call, "function": dict(call["function"])} for call in calls]
    content = None if message.get("content") is None else text_of(message["content"])
    return {"role": "assistant", "content": content, **kept}


def from_fault(fault: AgentFault, request: dict[str, Any]) -> Completion:
    message: dict[str, Any] = {"role": "assistant", "content": None}
    completion = Completion(message, input_tokens=0, output_tokens=0, cached_tokens=0, reasoning_tokens=0)
    if fault.kind == "malformed_call":
        message["malformed_call"] = str(fault)
        completion.input_tokens = count_request(request)  # The model did read it, though an error gives no counts.
    else:
        completion.status, completion.detail = fault.kind, str(fault)
    return completion
