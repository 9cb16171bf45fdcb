"""A model and its parameters."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import numbers
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from corral_nb.credentials import (
    address_without_credentials,
    is_secret_name,
    learn_secrets,
    redact_error,
    replace_secrets,
    revealed,
    secrets_in,
    secrets_in_address,
    without_secrets,
)
from corral_nb.lookup import look_up
from corral_nb.models.backend import Backend, CallableBackend, Price
from corral_nb.models.completion import Completion, Unfinished, from_fault
from corral_nb.models.faults import AgentFault, ModelError, ProviderFault, RateLimited, TimedOut
from corral_nb.models.tokens import count_reply, count_request
from corral_nb.models.truncation import PromptCheck
from corral_nb.tools.signature import describe

LONGEST_MESSAGE = 700
_PROBE_WAITS = (0.5, 2.0)  # Seconds before each further try.
_REPLY_LIMITS = {"max_tokens", "max_completion_tokens", "num_predict"}
_FOR_SOME_MODELS = {"reasoning_effort", "verbosity"}  # An agent's client adds these for the model that it names.
_SET_BY_STUDY = ("messages", "tools", "stream", "n", "timeout", "drop_params", "max_retries", "num_retries")


class _Default(float):
    """A value that the user did not choose."""


DEFAULT_TEMPERATURE: float = _Default(0.7)


class Model:
    """A model to study.

    Args:
        name: A litellm name such as `openai/gpt-4o`; `endpoint/NAME` with `api_base`; `local/granite`,
            `local` or `local/<hub repo or .gguf path>`; or a function from an OpenAI-style request to the reply.
        label: What the `model` column shows.
        temperature: The default goes only to a model that takes one. None leaves it out of the request.
        api_base: The server's address.
        price: Dollars for a million input and output tokens, and optionally for cached input, in place of litellm's.
        reuse: For a function: whether a later run may take its stored replies, found by its label.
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
        reuse: bool | None = None,
        **parameters: Any,
    ) -> None:
        if not callable(name) and not (isinstance(name, str) and name.strip()):
            given = repr(name) if isinstance(name, str | None) else f"A {type(name).__name__}"
            raise TypeError(
                f'{given} is no model. Give a name such as "local/granite", or a function. '
                "To study an agent of your own, wrap it in a function and give that as cn.Study(..., agent=)."
            )
        if reserved := [key for key in parameters if key in _SET_BY_STUDY]:
            raise ValueError(f"A model takes no {reserved[0]}: the study decides it. Leave it out.")
        if unfilled := [key for key, value in parameters.items() if value is Ellipsis]:
            raise ValueError(f"{unfilled[0]}=... stands for a secret that a model's repr hides. Give the real one.")
        if price is not None and not _is_price(price):
            raise ValueError(
                "price is dollars for a million input and output tokens, as (2.5, 10), or with cached input too, "
                f"as (2.5, 10, 0.25), not {price!r}."
            )
        if reuse is not None and not callable(name):
            raise ValueError(f"reuse is for a model that is a function. The replies of {name} are always reused.")
        if not isinstance(reuse, bool | None):
            raise TypeError(f"reuse is True or False, not {reuse!r}.")
        self.reuse = reuse
        self.name, self.temperature, self.api_base, self.price = name, temperature, api_base, price
        self.label = label or (name if isinstance(name, str) else describe(name)[0])
        self._credentials = {key: revealed(value) for key, value in parameters.items() if _is_credential(key, value)}
        self._given = {key: value for key, value in parameters.items() if key not in self._credentials}
        connection = {key: parameters[key] for key in self._credentials}
        self.secrets = learn_secrets(parameters, headers={**connection, "api_base": api_base})
        self.backend = self._make_backend()
        self._prompt_check = PromptCheck(self.label)

    def replace(self, **changes: Any) -> Model:
        """The same model with other arguments, such as `price` or `max_tokens`."""
        own = {name: getattr(self, name) for name in ("name", "label", "temperature", "api_base", "price", "reuse")}
        return Model(**{**own, **self._given, **self._credentials, **changes})

    def given(self, parameter: str) -> Any:
        """As the user gave it, or None. `parameters` has the defaults too."""
        return self._given.get(parameter)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """What each request carries. Found on first use, since for a hosted model that imports litellm."""
        merged = {**self.backend.default_parameters, "temperature": self.temperature, **self._given}
        parameters = {key: value for key, value in merged.items() if value is not None}
        if isinstance(self.temperature, _Default):
            parameters["temperature"] = float(self.temperature)
            if not self.backend.takes_temperature(parameters):
                del parameters["temperature"]
        return parameters

    def _make_backend(self) -> Backend:
        if callable(self.name):
            return CallableBackend(self.name, self.label)
        kind, _, rest = self.name.partition("/")
        if kind == "local":
            return look_up("local model")(rest)
        if kind == "endpoint":
            from corral_nb.models.endpoint import EndpointBackend

            return EndpointBackend(rest, self.api_base, self._credentials)
        from corral_nb.models.hosted import LiteLLMBackend

        return LiteLLMBackend(self.name, self.api_base, self._credentials)

    def prepare(self, *, native: bool) -> None:
        self._prompt_check = PromptCheck(self.label)  # Its server may have been started anew since the last run.
        with self._redacting():
            self.backend.prepare(self.parameters, native)

    def caveats(self, requests: Iterable[dict[str, Any]]) -> list[str]:
        """How what the model reads would differ from these requests, which the preview shows."""
        # By identity: hundreds of variants share most of their schemas.
        offered = [tool for request in requests for tool in request.get("tools", [])]
        tools = {(tool["function"]["name"], id(tool["function"]["parameters"])): tool for tool in offered}
        lost: defaultdict[str, set[str]] = defaultdict(set)
        for tool in tools.values():
            lost[tool["function"]["name"]] |= self.backend.lost_keywords(tool)
        losses = [f"{name} loses {', '.join(sorted(keywords))}" for name, keywords in lost.items() if keywords]
        if not losses:
            return []
        more = f"; and {len(losses) - 5} more tools" if len(losses) > 5 else ""
        return [
            f"{self.label} will not read all that the preview shows in the native format: {'; '.join(losses[:5])}"
            f'{more}. Put those facts in the descriptions, or use formats=["json"], which carries them as text.'
        ]

    @property
    def list_price(self) -> Price | None:
        """Dollars for a million input, output and cached input tokens: as given, or else litellm's."""
        if self.price is None:
            return self.backend.list_price()
        for_input, for_output, *for_cached = self.price
        return for_input, for_output, for_cached[0] if for_cached else for_input

    def cost(
        self, input_tokens: float, output_tokens: float, *, cached_tokens: float = 0, cache_write_tokens: float = 0
    ) -> float:
        """Dollars, or NaN if the price is unknown. Both counts of the cache are parts of the input."""
        if (price := self.list_price) is None:
            return math.nan
        for_input, for_output, for_cached = price
        cached = 0 if math.isnan(cached_tokens) else cached_tokens
        fresh = max(input_tokens - cached, 0)
        if cache_write_tokens > 0:
            fresh += cache_write_tokens * (self.backend.cache_write_markup() - 1)
        return (fresh * for_input + output_tokens * for_output + cached * for_cached) / 1e6

    def record(self) -> dict[str, Any]:
        """What the study file says of this model: JSON data, with no secret."""
        described = {
            "label": self.label,
            "name": self.name if isinstance(self.name, str) else None,
            "api_base": self.api_base and address_without_credentials(self.api_base),
            "parameters": _masked(self.parameters),
            "price": self.price,
            "list_price": self.list_price,
        }
        return json.loads(json.dumps(described, default=_describe_object))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Model:
        """The model of a record. It lacks credentials, headers and its address's query, so its route may differ."""
        if record["name"] is None or any(secrets_in(list(record["parameters"].values()))):
            raise ValueError(f"{record['label']} is a function or holds a secret, so a study file cannot rebuild it.")
        options = {"temperature": None, **record["parameters"]}
        price = record["price"] and tuple(record["price"])
        return cls(record["name"], label=record["label"], api_base=record["api_base"], price=price, **options)

    async def complete(self, request: dict[str, Any], *, draw: int, timeout: float) -> Completion:
        """Send one request. Whatever is the agent's outcome is returned, and any other fault is raised.

        `draw` takes the place of a fixed seed, which would make all repeats one reply.
        """
        body = self.with_parameters(request)
        if "seed" in body:
            body["seed"] = draw
        started = time.monotonic()
        try:
            completion = await self._send(body, timeout)
        except AgentFault as fault:  # It has no counts of the server's, so there is nothing to check.
            completion = self._priced(from_fault(fault, body), body)
            completion.seconds = time.monotonic() - started
            self._prompt_check.note_calls(completion)
            return completion
        if self.backend.may_drop_text:
            try:
                await self._prompt_check.check(body, completion, lambda test: self._probe(test, completion, timeout))
            except (ProviderFault, ModelError, asyncio.CancelledError) as fault:  # An unchecked reply is not kept.
                vars(fault)["paid"] = completion.cost
                raise
        return completion

    async def _probe(self, body: dict[str, Any], reply: Completion, timeout: float) -> Completion:
        """Test the server, at the expense of `reply`. It is tried again here, since to give up loses that reply."""
        waits, cost_of_one = list(_PROBE_WAITS), reply.cost
        while True:
            try:
                probe = await self._send(body, timeout)
            except AgentFault as fault:
                probe = self._priced(from_fault(fault, body), body)
                probe.input_tokens = math.nan
            except ProviderFault as fault:
                reply.cost += cost_of_one if isinstance(fault, TimedOut) else fault.paid
                if not fault.retry or not waits:
                    raise ProviderFault(f"A test of the server failed. {fault}", retry=fault.retry) from None
                asked = fault.wait if isinstance(fault, RateLimited) else None
                await asyncio.sleep(max(waits.pop(0), min(asked or 0, timeout)))
                continue
            reply.cost += probe.cost
            return probe

    def with_parameters(self, request: dict[str, Any]) -> dict[str, Any]:
        """A user's own agent may send parameters. They win over our defaults, and lose to what the model was given.

        None leaves a default out.
        """
        chosen = set(self._given) if isinstance(self.temperature, _Default) else {*self._given, "temperature"}
        for synonyms in (_REPLY_LIMITS, {"thinking", "reasoning_effort"}):
            if chosen & synonyms:
                chosen |= synonyms
        body = {name: value for name, value in request.items() if name not in chosen}
        for name in body.keys() & _FOR_SOME_MODELS:
            if not self.backend.takes(name, body[name]):
                del body[name]
        has_limit = bool(body.keys() & _REPLY_LIMITS)
        for name, value in self.parameters.items():
            if not (has_limit and name in _REPLY_LIMITS):
                body.setdefault(name, value)
        return {name: value for name, value in body.items() if value is not None}

    async def _send(self, body: dict[str, Any], timeout: float) -> Completion:
        started = time.monotonic()
        try:
            with self._redacting():
                completion = await self.backend.complete(body, timeout)
        except Unfinished as fault:
            fault.paid = self._priced(fault.completion, body).cost
            raise
        completion.seconds = completion.seconds or time.monotonic() - started
        return self._priced(completion, body)

    def _priced(self, completion: Completion, body: dict[str, Any]) -> Completion:
        """Where the server gave no count, ours goes into the cost, and into nothing else."""
        if self.list_price is None or (self.price is None and not math.isnan(completion.cost)):
            return completion
        read, written = completion.input_tokens, completion.output_tokens
        completion.cost = self.cost(
            count_request(body) if math.isnan(read) else read,
            written if written > 0 else count_reply(completion.message),
            cached_tokens=completion.cached_tokens,
            cache_write_tokens=completion.cache_write_tokens,
        )
        return completion

    def is_cut_off_by_server(self, completion: Completion) -> bool:
        """Whether the reply was cut off, and not by the user's own limit."""
        if not completion.cut_off:
            return False
        limit = min((self._given[name] for name in _REPLY_LIMITS if self._given.get(name)), default=None)
        # A server may count a few tokens fewer than it was allowed.
        return limit is None or completion.output_tokens < 0.9 * limit

    def check_reply_limit(self, completion: Completion) -> None:
        """For a reply that is of no use: raise ProviderFault if the server's limit made it so. That is no score."""
        if self.is_cut_off_by_server(completion):
            raise ProviderFault(
                f"A reply of {self.label} was cut off by a limit that you did not set. Give the model a max_tokens "
                "that its server has room for. A reply cut off at your own limit counts as the agent's failure.",
                retry=False,
            )

    @contextlib.contextmanager
    def _redacting(self) -> Iterator[None]:
        """Faults come whole, and are cut short only here: half a key would not be recognised."""
        try:
            yield
        except (ProviderFault, AgentFault, ModelError) as error:
            sent = [
                *secrets_in(self._credentials, secret=True),
                *secrets_in(list(self._given.values())),
                *secrets_in_address(self.api_base or ""),
            ]
            on_one_line = " ".join(redact_error(str(error), also=sent).split())
            error.args = (on_one_line[:LONGEST_MESSAGE],)
            raise

    def __repr__(self) -> str:
        """Python for this model, less its credentials."""
        return self._as_code({**_masked(self._given), **dict.fromkeys(self._credentials, _Code("..."))})

    def code(self) -> str | None:
        """Python that makes this very model, with its secrets read from the environment. None if one is not there."""
        address = urlsplit(self.api_base or "")
        if address.query or address.username:
            return None
        try:
            given = {name: replace_secrets(value, _from_environment) for name, value in self._given.items()}
            return self._as_code({**given, **replace_secrets(self._credentials, _from_environment, secret=True)})
        except LookupError:
            return None

    def _as_code(self, parameters: dict[str, Any]) -> str:
        name = self.name if isinstance(self.name, str) else describe(self.name)[0]
        options: dict[str, Any] = {}
        if self.label != name:
            options["label"] = self.label
        if not isinstance(self.temperature, _Default):
            options["temperature"] = self.temperature
        if self.api_base:
            options["api_base"] = address_without_credentials(self.api_base)
        if self.price:
            options["price"] = self.price
        if self.reuse is not None:
            options["reuse"] = self.reuse
        arguments = [repr(name) if isinstance(self.name, str) else name]
        arguments += [f"{key}={value!r}" for key, value in (options | parameters).items()]
        return f"cn.Model({', '.join(arguments)})"


class _Code(str):
    """Text that stands in a repr as it is."""

    __repr__ = str.__str__


def _from_environment(secret: str) -> _Code:
    for name, value in os.environ.items():
        if secret == value:
            return _Code(f"os.environ[{name!r}]")
        if secret == f"Bearer {value}":
            return _Code(f"'Bearer ' + os.environ[{name!r}]")
    raise LookupError


def _is_credential(option: str, value: Any) -> bool:
    return is_secret_name(option) and not isinstance(value, int | float)


def _is_price(price: Any) -> bool:
    if not isinstance(price, tuple | list) or len(price) not in (2, 3):
        return False
    return all(isinstance(dollars, numbers.Real) and 0 <= float(dollars) < math.inf for dollars in price)


def _masked(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: without_secrets(value) for name, value in parameters.items()}


def _describe_object(value: Any) -> Any:
    """Never its repr, which may hold a key or an address in memory."""
    if hasattr(value, "tolist"):  # One of numpy's.
        return value.tolist()
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def as_model(model: Any) -> Model:
    return model if isinstance(model, Model) else Model(model)
