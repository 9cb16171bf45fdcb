"""What each way of reaching a model must do, and the simplest way: a Python function."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from corral_nb.background import Hung, describe_error, in_thread
from corral_nb.models.completion import Completion, assistant_message
from corral_nb.models.faults import ProviderFault, TimedOut
from corral_nb.models.tokens import count_request

Price = tuple[float, float, float]  # Dollars for a million input, output and cached input tokens.


class Backend(ABC):
    concurrency = 8
    default_parameters: ClassVar[Mapping[str, Any]] = {}  # What each request carries unless the model is given others.
    may_drop_text = False  # Whether it may answer a prompt that its model did not read whole.
    shares_prefixes = False  # Whether requests with one prefix are much cheaper back to back.

    @abstractmethod
    async def complete(self, body: dict[str, Any], timeout: float) -> Completion:
        """Send one request, once. Raise what `faults` defines."""

    @abstractmethod
    def identity(self) -> Any:
        """What tells this model from another: its whole route, less credentials."""

    def prepare(self, parameters: Mapping[str, Any], native: bool) -> None:  # noqa: B027
        """Get ready, and raise ModelError for what is known to fail, before any request."""

    def takes_temperature(self, parameters: Mapping[str, Any]) -> bool:
        """Whether these parameters, which hold a temperature, are not known to be refused for it."""
        return True

    def takes(self, parameter: str, value: Any) -> bool:
        """Whether it is not known to be refused."""
        return True

    def may_reason(self) -> bool:
        """Whether it may write reasoning that is paid for, which no estimate can foresee."""
        return False

    def lost_keywords(self, tool: dict[str, Any]) -> set[str]:
        """The keywords of a native tool's schema that are known not to reach the model."""
        return set()

    def list_price(self) -> Price | None:
        return None

    def cache_write_markup(self) -> float:
        """The price of input that is written to a cache, as a multiple of plain input's."""
        return 1.0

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
        except Hung as error:
            raise TimedOut(f"The model function gave {error}. Raise the study's timeout.", retry=False) from None
        except Exception as error:
            raise ProviderFault(f"The model function failed: {describe_error(error)}", retry=False) from error
        try:
            message = assistant_message(reply if isinstance(reply, Mapping) else {"content": reply})
        except (KeyError, TypeError, AttributeError, ValueError):
            advice = "A model function must return text, or an OpenAI-style assistant message."
            raise ProviderFault(f"{advice} It returned {reply!r}", retry=False) from None
        return Completion(
            message, input_tokens=count_request(body), output_tokens=count_request({"messages": [message]})
        )
