"""What an agent may ask of the address, and the request that then goes to the model."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

from corral_nb.agent.formats.base import Request
from corral_nb.credentials import holds_secret, redact_data
from corral_nb.integrations.own_agent.documentation import documented
from corral_nb.study.trial import Spoiled

_NOT_PASSED_ON = {"model", "stream", "stream_options", "n"}
# Only these, since litellm would take a field such as api_base as its own, and send the provider's key there.
_PASSED_ON = {
    "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "temperature", "top_p", "top_k",
    "min_p", "seed", "stop", "max_tokens", "max_completion_tokens", "frequency_penalty", "presence_penalty",
    "repetition_penalty", "logit_bias", "logprobs", "top_logprobs", "reasoning_effort", "verbosity", "modalities",
    "prediction", "chat_template_kwargs", "service_tier", "store", "metadata", "user", "safety_identifier",
    "prompt_cache_key", "prompt_cache_retention",
}  # fmt: skip
_OTHER_API = (
    "The agent called {path}, and a study's address speaks only Chat Completions. In OpenAI Agents use "
    "OpenAIChatCompletionsModel; in pydantic-ai, OpenAIChatModel; in LangChain, ChatOpenAI(use_responses_api=False). "
    "For anything else, such as embeddings, keep the agent's usual client."
)


class AgentMistake(Spoiled):
    """The agent is set up in a way that would give the study nothing to measure."""


def request_for_model(path: str, body: Any, level: str) -> Request:
    """`level` is the JSON of our schema of each tool, by name."""
    if not path.endswith("/chat/completions"):
        raise AgentMistake(_OTHER_API.format(path=path[:100]))
    messages = body.get("messages") if isinstance(body, dict) else None
    if not isinstance(messages, list) or not messages or not all(isinstance(turn, dict) for turn in messages):
        raise AgentMistake("The agent sent a request that is no JSON object with a list of messages.")
    if body.get("n") not in (None, 1):
        raise AgentMistake("The agent asks for several replies at once. Leave out n.")
    if unknown := {name for name, value in body.items() if value is not None} - _PASSED_ON - _NOT_PASSED_ON:
        raise AgentMistake(f"The agent sends {min(unknown)!r}, which is not passed on. Give it to cn.Model instead.")
    request = {name: value for name, value in body.items() if name in _PASSED_ON and value is not None}
    if "tools" in request:
        request["tools"] = _documented(json.dumps(request["tools"]), level)
    return redact_data(request) if holds_secret(request) else request


@lru_cache(maxsize=32)
def _documented(tools: str, level: str) -> list[Any]:
    """An agent sends the same tools with each request."""
    schemas = json.loads(level)
    return [documented(tool, schemas) for tool in json.loads(tools)]


def tool_names(request: Request) -> set[str]:
    return {tool["function"].get("name") for tool in request.get("tools", ()) if "function" in tool}
