"""What each way of reaching a model must do, and the simplest way: a Python function."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from corral_nb.agent.formats.reply import text_of
from corral_nb.agent.models.faults import ProviderFault
from corral_nb.agent.models.tokens import count_request
from corral_nb.background import describe_error, in_thread
from corral_nb.credentials import address_without_credentials, is_credential_field

Price = tuple[float, float, float]  # Dollars for a million input, output and cached input tokens.


@dataclass
class Completion:
    """The outcome of one request, as JSON data. Tokens and cost are NaN where they are unknown."""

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
    """Read an OpenAI-style response. One without a choice is the provider's fault; an empty choice is the model's."""
    try:
        choice, usage = body["choices"][0], body.get("usage") or {}
        if choice.get("finish_reason") == "error":
            raise ValueError
        return Completion(
            _assistant_message(choice["message"]),
            cut_off=choice.get("finish_reason") == "length",
            input_tokens=_count(usage, "prompt_tokens"),
            output_tokens=_count(usage, "completion_tokens"),
            cached_tokens=_count(usage.get("prompt_tokens_details"), "cached_tokens"),
            reasoning_tokens=_count(usage.get("completion_tokens_details"), "reasoning_tokens"),
        )
    except (KeyError, IndexError, TypeError, AttributeError, ValueError):
        raise ProviderFault(f"The response holds no reply: {body}") from None


def _count(usage: Mapping[str, Any] | None, name: str) -> float:
    return math.nan if not usage or usage.get(name) is None else int(usage[name])


def route(address: str | None, secrets: Mapping[str, Any]) -> list[Any]:
    """Where a request goes: the address, with those fields of its query and headers that are no credentials."""
    fields = parse_qsl(urlsplit(address or "").query, keep_blank_values=True)
    for option, headers in secrets.items():
        if option.endswith("headers") and headers:
            fields += [(name.lower(), str(value)) for name, value in headers.items()]
    # As digests, in case a credential goes by a name that we do not know.
    routing = [[name, sha256(value.encode()).hexdigest()] for name, value in fields if not is_credential_field(name)]
    return [address and address_without_credentials(address), sorted(routing)]


def _assistant_message(message: Mapping[str, Any]) -> dict[str, Any]:
    content = None if message.get("content") is None else text_of(message["content"])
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
        """What tells this model from another: its whole route, less credentials."""

    def prepare(self, parameters: Mapping[str, Any], native: bool) -> None:  # noqa: B027
        """Get ready, and raise ModelError for what is known to fail, before any request."""

    def list_price(self) -> Price | None:
        return None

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
            advice = "A model function must return text, or an OpenAI-style assistant message."
            raise ProviderFault(f"{advice} It returned {reply!r}", retry=False) from None
        return Completion(message, False, count_request(body), count_request({"messages": [message]}))
