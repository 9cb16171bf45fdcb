"""A model and its parameters."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from corral_nb.agent.models.backend import Backend, CallableBackend, Completion
from corral_nb.agent.models.faults import ContextOverflow, ModelError, ProviderFault
from corral_nb.credentials import is_secret_name, redact
from corral_nb.tools.signature import describe

LOCAL_MAX_TOKENS = 512
_OURS = ("messages", "tools", "stream", "n", "timeout", "drop_params", "max_retries", "num_retries")


class Model:
    """A model to study.

    Args:
        name: A litellm name such as `openai/gpt-4o`; `endpoint/NAME` with `api_base`; `local`, or
            `local/<hub repo or .gguf path>`; or a function from an OpenAI-style request to the reply's text.
        label: What the `model` column shows.
        temperature: None leaves it out of the request.
        api_base: The server's address.
        price: Dollars for a million input tokens and a million output tokens, where litellm does not know.
        **parameters: `api_key`, and whatever else the request should carry, such as `max_tokens`.
    """

    def __init__(
        self,
        name: str | Callable[[dict[str, Any]], Any],
        *,
        label: str | None = None,
        temperature: float | None = 0.7,
        api_base: str | None = None,
        price: tuple[float, float] | None = None,
        **parameters: Any,
    ) -> None:
        if not callable(name) and not (isinstance(name, str) and name.strip()):
            raise TypeError(f'{name!r} is no model. Give a name such as "local" or "openai/gpt-4o", or a function.')
        if ours := [key for key in parameters if key in _OURS]:
            raise ValueError(f"A model takes no {ours[0]}: the study decides it. Leave it out.")
        if price is not None and not (isinstance(price, tuple | list) and len(price) == 2 and min(price) >= 0):
            raise ValueError(f"price is dollars for a million input and output tokens, as (2.5, 10), not {price!r}.")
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
        self.backend.prepare(self.parameters, native)

    def cost(self, input_tokens: float, output_tokens: float) -> float:
        """Dollars, or NaN if the price is unknown."""
        if self.price is None:
            return self.backend.price(input_tokens, output_tokens)
        return (input_tokens * self.price[0] + output_tokens * self.price[1]) / 1e6

    async def complete(self, request: dict[str, Any], *, draw: int, timeout: float) -> Completion:
        """Send one request. `draw` takes the place of a fixed seed, which would make all repeats one reply."""
        body = {**request, **self.parameters, **({"seed": draw} if "seed" in self.parameters else {})}
        try:
            completion = await self.backend.complete(body, timeout)
        except (ProviderFault, ContextOverflow, ModelError) as error:
            values = [
                part
                for each in self._secrets.values()
                for part in (each.values() if isinstance(each, dict) else [each])
            ]
            error.args = (redact(str(error), [str(value).removeprefix("Bearer ") for value in values]),)
            raise
        if self.price is not None or math.isnan(completion.cost):
            completion.cost = self.cost(completion.input_tokens, completion.output_tokens)
        return completion

    def __repr__(self) -> str:
        """Python for this model, less its credentials."""
        from corral_nb.agent.models.endpoint import address_without_credentials

        name = self.name if isinstance(self.name, str) else describe(self.name)[0]
        options = {
            **({"label": self.label} if self.label != name else {}),
            **({"temperature": self.temperature} if self.temperature != 0.7 else {}),
            **({"api_base": address_without_credentials(self.api_base)} if self.api_base else {}),
            **({"price": self.price} if self.price else {}),
            **self._given,
        }
        arguments = [repr(name) if isinstance(self.name, str) else name]
        arguments += [f"{key}={value!r}" for key, value in options.items()] + [f"{key}=..." for key in self._secrets]
        return f"cn.Model({', '.join(arguments)})"


def as_model(model: Any) -> Model:
    return model if isinstance(model, Model) else Model(model)
