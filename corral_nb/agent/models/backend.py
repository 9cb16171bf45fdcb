"""What each way of reaching a model must do, and the simplest way: a Python function."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from corral_nb.agent.models.faults import ProviderFault
from corral_nb.agent.models.tokens import count_request
from corral_nb.background import describe_error, in_thread


@dataclass
class Completion:
    """Tokens and cost are NaN where they are unknown."""

    message: dict[str, Any]
    cut_off: bool = False
    input_tokens: float = math.nan
    output_tokens: float = math.nan
    cost: float = math.nan


def read_completion(body: Any) -> Completion:
    """Read an OpenAI-style response. One without a choice is the provider's fault; an empty choice is the model's."""
    try:
        choice, usage = body["choices"][0], body.get("usage") or {}
        if choice.get("finish_reason") == "error":
            raise ValueError
        tokens = [
            math.nan if usage.get(key) is None else usage[key] + 0 for key in ("prompt_tokens", "completion_tokens")
        ]
        return Completion(_assistant_message(choice["message"]), choice.get("finish_reason") == "length", *tokens)
    except (KeyError, IndexError, TypeError, AttributeError, ValueError):
        raise ProviderFault(f"The response holds no reply: {str(body)[:200]}") from None


def _assistant_message(message: Mapping[str, Any]) -> dict[str, Any]:
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    if not isinstance(content, str | None):
        raise TypeError
    # Some providers refuse the next turn of a tool call unless their reasoning comes back with it.
    kept = {key: message[key] for key in ("thinking_blocks", "reasoning_content") if message.get(key)}
    if calls := message.get("tool_calls"):
        kept["tool_calls"] = [{**call, "function": dict(call["function"])} for call in calls]
    return {"role": "assistant", "content": content, **kept}


class Backend(ABC):
    concurrency = 8
    shares_prefixes = False  # Whether requests with one prefix are much cheaper back to back.

    @abstractmethod
    async def complete(self, body: dict[str, Any], timeout: float) -> Completion:
        """Send one request, once. Raise what `faults` defines."""

    @abstractmethod
    def identity(self) -> Any:
        """What tells this model from another in a trial's key."""

    def prepare(self, parameters: Mapping[str, Any], native: bool) -> None:  # noqa: B027
        """Get ready, and raise ModelError for what is known to fail, before any request."""

    def price(self, input_tokens: float, output_tokens: float) -> float:
        return math.nan

    def count(self, request: dict[str, Any]) -> int:
        return count_request(request)


class CallableBackend(Backend):
    concurrency = 1  # The function may not be safe in threads.

    def __init__(self, function: Callable[[dict[str, Any]], Any], label: str) -> None:
        self.function, self.label = function, label

    def identity(self) -> Any:
        return [self.function, self.label]  # Two functions may differ only in data that their code does not show.

    async def complete(self, body: dict[str, Any], timeout: float) -> Completion:
        try:
            reply = await in_thread(self.function, copy.deepcopy(body), timeout=timeout)
        except Exception as error:
            raise ProviderFault(f"The model function failed: {describe_error(error)}", retry=False) from error
        try:
            message = _assistant_message(reply if isinstance(reply, Mapping) else {"content": reply})
        except (KeyError, TypeError, AttributeError, ValueError):
            advice = "Return text, or an OpenAI-style assistant message."
            raise ProviderFault(f"The model function returned {reply!r:.100}. {advice}", retry=False) from None
        return Completion(message, False, count_request(body), count_request({"messages": [message]}))
