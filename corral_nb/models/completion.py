"""The outcome of one request, and how to read it from an OpenAI-style response."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corral_nb.models.faults import MALFORMED_CALL, AgentFault, ProviderFault
from corral_nb.models.finish_reasons import read_ending
from corral_nb.models.tokens import count_request
from corral_nb.models.usage import UsageReader
from corral_nb.tools.content_blocks import text_of

# Some providers refuse the next turn of a tool call unless these come back with it.
_REASONING = ("thinking_blocks", "reasoning_content", "reasoning_details", "reasoning_items", "extra_content")
_EVEN_IF_EMPTY = ("reasoning_content", "reasoning_details")  # DeepSeek wants them, directly and through OpenRouter.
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
    cache_write_tokens: float = math.nan  # A part of input_tokens.


class Unfinished(ProviderFault):
    """The provider answered, so it bills for `completion`, but that is no reply to score."""

    def __init__(self, message: str, completion: Completion, *, retry: bool = True) -> None:
        super().__init__(message, retry=retry)
        self.completion = completion


def read_completion(body: Any, usage: UsageReader | None = None) -> Completion:
    """A response without a choice is the provider's fault; an empty choice is the model's."""
    completion = Completion({})
    try:
        vars(completion).update((usage or UsageReader()).read(body.get("usage") or {}))
        _read_choice(body["choices"][0], completion)
    except (KeyError, IndexError, TypeError, AttributeError, ValueError):
        said = f"The response holds no reply: {body}"
        raise (Unfinished(said, completion) if completion.input_tokens > 0 else ProviderFault(said)) from None
    return completion


def _read_choice(choice: Mapping[str, Any], completion: Completion) -> None:
    completion.message = assistant_message(choice["message"])
    ending, reason = read_ending(choice)
    completion.cut_off = ending == "cut off"
    if ending == "malformed call" or MALFORMED_CALL.search(reason):
        completion.message["malformed_call"] = reason
    elif ending == "failed":
        raise Unfinished(f"The server gave up on the reply, with the finish reason {reason!r}.", completion)
    elif ending == "unknown":  # Each try would be paid for, and might end the same.
        said = f"The reply may not be whole: its finish reason {reason!r} is not a known one."
        raise Unfinished(said, completion, retry=False)
    elif (refusal := choice["message"].get("refusal")) or ending == "refused":
        completion.status, completion.detail = "refusal", str(refusal or f"The reply was stopped: {reason}.")


def assistant_message(message: Mapping[str, Any]) -> dict[str, Any]:
    """What the conversation keeps of a reply."""
    own = message.get("provider_specific_fields") or {}  # Where litellm puts the fields that it does not know.
    kept = {}
    for key in _REASONING:
        given = [value for value in (message.get(key), own.get(key)) if value is not None]
        if any(given) or (given and key in _EVEN_IF_EMPTY):
            kept[key] = given[0] or given[-1]
    if signed := {key: own[key] for key in _SIGNED_FIELDS if own.get(key)}:
        kept["provider_specific_fields"] = signed
    if calls := message.get("tool_calls"):
        kept["tool_calls"] = [{**call, "function": dict(call["function"])} for call in calls]
    content = None if message.get("content") is None else text_of(message["content"])
    return {"role": "assistant", "content": content, **kept}


def from_fault(fault: AgentFault, request: dict[str, Any]) -> Completion:
    message: dict[str, Any] = {"role": "assistant", "content": None}
    completion = Completion(message, input_tokens=0, output_tokens=0, cached_tokens=0, reasoning_tokens=0)
    completion.cache_write_tokens = 0
    if fault.kind == "malformed_call":
        message["malformed_call"] = str(fault)
        completion.input_tokens = count_request(request)  # The model did read it, though an error gives no counts.
    else:
        completion.status, completion.detail = fault.kind, str(fault)
    return completion
