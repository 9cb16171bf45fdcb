"""A model and its parameters."""

from __future__ import annotations

import contextlib
import json
import math
import numbers
import time
from collections.abc import Callable, Iterator
from typing import Any

from corral_nb.agent.models.backend import Backend, CallableBackend, Completion, Price
from corral_nb.agent.models.faults import AgentFault, ModelError, ProviderFault
from corral_nb.agent.models.tokens import count_request
from corral_nb.credentials import (
    address_without_credentials,
    is_secret_name,
    redact,
    secrets_in,
    secrets_in_address,
    without_secrets,
)
from corral_nb.tools.signature import describe

LOCAL_MAX_TOKENS = 512
LONGEST_MESSAGE = 700
_OURS = ("messages", "tools", "stream", "n", "timeout", "drop_params", "max_retries", "num_retries")


class _Default(float):
    """A value that the user did not choose."""


DEFAULT_TEMPERATURE: float = _Default(0.7)


class Model:
    """A model to study.

    Args:
        name: A litellm name such as `openai/gpt-4o`; `endpoint/NAME` with `api_base`; `local`, or
            `local/<hub repo or .gguf path>`; or a function from an OpenAI-style request to the reply's text.
        label: What the `model` column shows.
        temperature: None leaves it out of the request.
        api_base: The server's address.
        price: Dollars for a million input and output tokens, and optionally for cached input, in place of litellm's.
        **parameters: `api_key`, and whatever else the request should carry, such as `max_tokens`.
    """

    def __init__(
        self,
        name: str | Callable[[dict[str, Any]], Any],
        *,
        label: str | None = None,
        temperature: float | None = DEFAULT_TEMPERATURE,
        api_base: str | None = None,
        price: tuple[float, float] | Price | None = None,
        **parameters: Any,
    ) -> None:
        if not callable(name) and not (isinstance(name, str) and name.strip()):
            raise TypeError(f'{name!r} is no model. Give a name such as "local" or "openai/gpt-4o", or a function.')
        if ours := [key for key in parameters if key in _OURS]:
            raise ValueError(f"A model takes no {ours[0]}: the study decides it. Leave it out.")
        if price is not None and not _is_price(price):
            raise ValueError(
                "price is dollars for a million input and output tokens, as (2.5, 10), or with cached input too, "
                f"as (2.5, 10, 0.25), not {price!r}."
            )
        self.name, self.temperature, self.api_base, self.price = name, temperature, api_base, price
        self.label = label or (name if isinstance(name, str) else describe(name)[0])
        self._secrets = {
            key: value
            for key, value in parameters.items()
            if is_secret_name(key) and not isinstance(value, int | float)
        }
        self._given = {key: value for key, value in parameters.items() if key not in self._secrets}
        self.backend = self._make_backend()
        defaults = {"max_tokens": LOCAL_MAX_TOKENS, "seed": 0} if self.backend.shares_prefixes else {}
        merged = {**defaults, "temperature": temperature, **self._given}
        self.parameters = {key: value for key, value in merged.items() if value is not None}

    def _make_backend(self) -> Backend:
        if callable(self.name):
            return CallableBackend(self.name, self.label)
        kind, _, rest = self.name.partition("/")
        if kind == "local":
            from corral_nb.agent.models.local import LocalBackend
            from corral_nb.agent.models.weights import DEFAULT

            return LocalBackend(rest or DEFAULT)
        if kind == "endpoint":
            from corral_nb.agent.models.endpoint import EndpointBackend

            return EndpointBackend(rest, self.api_base, self._secrets)
        from corral_nb.agent.models.hosted import LiteLLMBackend

        return LiteLLMBackend(self.name, self.api_base, self._secrets)

    def prepare(self, *, native: bool) -> None:
        with self._redacting():
            self.backend.prepare(self.parameters, native)

    @property
    def list_price(self) -> Price | None:
        """Dollars for a million input, output and cached input tokens: as given, or else litellm's."""
        if self.price is None:
            return self.backend.list_price()
        return self.price[0], self.price[1], self.price[2] if len(self.price) == 3 else self.price[0]

    def cost(self, input_tokens: float, output_tokens: float, *, cached_tokens: float = 0) -> float:
        """Dollars, or NaN if the price is unknown."""
        if (price := self.list_price) is None:
            return math.nan
        cached = 0 if math.isnan(cached_tokens) else cached_tokens
        return ((input_tokens - cached) * price[0] + output_tokens * price[1] + cached * price[2]) / 1e6

    def record(self) -> dict[str, Any]:
        """What the study file says of this model: JSON data, with no secret."""
        described = {
            "label": self.label,
            "name": self.name if isinstance(self.name, str) else None,
            "api_base": self.api_base and address_without_credentials(self.api_base),
            "parameters": _shown(self.parameters),
            "price": self.price,
            "list_price": self.list_price,
        }
        return json.loads(json.dumps(described, default=_describe_object))

    async def complete(self, request: dict[str, Any], *, draw: int, timeout: float) -> Completion:
        """Send one request. Whatever is the agent's outcome is returned, and any other fault is raised.

        `draw` takes the place of a fixed seed, which would make all repeats one reply.
        """
        body = {**request, **self.parameters, **({"seed": draw} if "seed" in self.parameters else {})}
        started = time.monotonic()
        try:
            with self._redacting():
                completion = await self.backend.complete(body, timeout)
        except AgentFault as fault:
            completion = _as_completion(fault, request)
        completion.seconds = completion.seconds or time.monotonic() - started
        if self.price is not None or math.isnan(completion.cost):
            completion.cost = self.cost(
                completion.input_tokens, completion.output_tokens, cached_tokens=completion.cached_tokens
            )
        return completion

    @contextlib.contextmanager
    def _redacting(self) -> Iterator[None]:
        """Faults come whole, and are cut short only here: half a key would not be recognised."""
        try:
            yield
        except (ProviderFault, AgentFault, ModelError) as error:
            secrets = [*secrets_in(self._secrets, secret=True), *secrets_in_address(self.api_base or "")]
            secrets += secrets_in(list(self._given.values()))
            error.args = (" ".join(redact(str(error), secrets).split())[:LONGEST_MESSAGE],)
            raise

    def __repr__(self) -> str:
        """Python for this model, less its credentials."""
        name = self.name if isinstance(self.name, str) else describe(self.name)[0]
        options = {
            **({"label": self.label} if self.label != name else {}),
            **({"temperature": self.temperature} if not isinstance(self.temperature, _Default) else {}),
            **({"api_base": address_without_credentials(self.api_base)} if self.api_base else {}),
            **({"price": self.price} if self.price else {}),
            **_shown(self._given),
        }
        arguments = [repr(name) if isinstance(self.name, str) else name]
        arguments += [f"{key}={value!r}" for key, value in options.items()] + [f"{key}=..." for key in self._secrets]
        return f"cn.Model({', '.join(arguments)})"


def _is_price(price: Any) -> bool:
    if not isinstance(price, tuple | list) or len(price) not in (2, 3):
        return False
    return all(isinstance(each, numbers.Real) and 0 <= float(each) < math.inf for each in price)


def _shown(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: without_secrets(value) for name, value in parameters.items()}


def _describe_object(value: Any) -> Any:
    """Never its repr, which may hold a key or an address in memory."""
    if hasattr(value, "tolist"):  # One of numpy's.
        return value.tolist()
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _as_completion(fault: AgentFault, request: dict[str, Any]) -> Completion:
    empty = {"role": "assistant", "content": None}
    if fault.kind == "malformed_call":  # The model did read the prompt, though an error gives no counts.
        return Completion({**empty, "malformed_call": str(fault)}, input_tokens=count_request(request), output_tokens=0)
    return Completion(
        empty,
        input_tokens=0,
        output_tokens=0,
        cached_tokens=0,
        reasoning_tokens=0,
        status=fault.kind,
        detail=str(fault),
    )


def as_model(model: Any) -> Model:
    return model if isinstance(model, Model) else Model(model)
