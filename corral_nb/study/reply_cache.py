"""The one way to ask a model: take a stored reply, or else send the request, count it and store its reply."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hashlib
import json
import math
import weakref
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import pydantic

from corral_nb.agent.formats.base import Request
from corral_nb.background import in_thread, wait_for
from corral_nb.credentials import without_secrets
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ModelError, ProviderFault, TimedOut
from corral_nb.models.model import Model, as_model
from corral_nb.models.throttle import Throttle
from corral_nb.models.tokens import count_request
from corral_nb.store.store import Replies
from corral_nb.store.writer import StoreWriter
from corral_nb.study.budget import Budget, Stopped, require_price
from corral_nb.study.progress import Progress

TOKENS_OF_AN_UNSEEN_REPLY = 1000  # Assumed if the model has no max_tokens.
SECONDS_WITHOUT_A_STUDY = 120
_COMPLETION_FIELDS = [part.name for part in dataclasses.fields(Completion)]


class Charge(NamedTuple):
    """A request that may be billed, with its reply if that is to be kept."""

    cost: float
    conversation: str = ""
    request: str = ""
    reply: dict[str, Any] | None = None


def digest(*parts: Any) -> str:
    """What replies are filed under. A change here, or in `model_key`, makes every user pay for them again."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


class MessageKeys:
    """Gives `digest(messages)` for a conversation as it grows, without reading its earlier messages again."""

    def __init__(self) -> None:
        self._messages: list[dict[str, Any]] = []
        self._hash = hashlib.sha256(b"[[")

    def of(self, messages: list[dict[str, Any]]) -> str:
        if messages[: len(self._messages)] != self._messages:
            self._messages, self._hash = [], hashlib.sha256(b"[[")
        if added := messages[len(self._messages) :]:
            separator = ", " if self._messages else ""
            self._hash.update((separator + json.dumps(added, default=str)[1:-1]).encode())
            self._messages = messages
        whole = self._hash.copy()
        whole.update(b"]]")
        return whole.hexdigest()[:32]


def model_key(model: Model) -> str:
    route = ["function", model.label] if callable(model.name) else model.backend.identity()
    parameters = json.dumps(without_secrets(model.parameters), sort_keys=True, default=_as_data)
    return digest(route, json.loads(parameters, parse_int=float))  # So that a temperature of 0 is one of 0.0.


def _as_data(parameter: Any) -> Any:
    if isinstance(parameter, type) and issubclass(parameter, pydantic.BaseModel):  # As in response_format.
        return parameter.model_json_schema()
    if hasattr(parameter, "tolist"):  # One of numpy's.
        return parameter.tolist()
    if type(parameter).__repr__ is object.__repr__ or callable(parameter):  # Its repr is an address in memory.
        return getattr(parameter, "__qualname__", type(parameter).__qualname__)
    return repr(parameter)


def as_completion(reply: dict[str, Any]) -> Completion:
    return Completion(**{name: reply[name] for name in _COMPLETION_FIELDS if name in reply})


def _assumed_cost(model: Model, request: Request) -> float:
    written = model.parameters.get("max_tokens") or TOKENS_OF_AN_UNSEEN_REPLY
    return model.cost(count_request(request), written)


def is_asked_again(model: Model) -> bool:
    """A function is code, and may have been edited since the last run."""
    return callable(model.name) and not model.reuse


class ReplyCache:
    """This one stores nothing and allows every request. A study's and a Dask worker's do both."""

    def __init__(self, max_cost: float | None = None, last_earlier_reply: int | None = None) -> None:
        self.max_cost = max_cost
        self.last_earlier_reply = last_earlier_reply  # Replies up to this number are from earlier runs.
        self.throttles: dict[Model, Throttle] = {}
        self.grading: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._judges: dict[Any, Model] = {}

    async def load(self, conversation: str) -> Replies:
        return {}

    @contextlib.asynccontextmanager
    async def sending(self, model: Model, request: Request) -> AsyncIterator[None]:
        """Held while a request is under way. It raises Stopped to forbid one."""
        yield

    async def record(self, charge: Charge) -> None:
        """Learn of a request as it ends."""

    def usable(self, replies: Replies, model: Model) -> Replies:
        """Those that this run may take. An overflow cost nothing, and the window may have grown since."""
        replies = {request: reply for request, reply in replies.items() if reply["status"] != "context_overflow"}
        if not is_asked_again(model):
            return replies
        own = {
            request: reply
            for request, reply in replies.items()
            if reply.get("number", math.inf) > (self.last_earlier_reply or 0)
        }
        if len(own) < len(replies) and model.reuse is None and any(model.price or ()):
            raise ModelError(
                f"{model.label} is a function with a price, and the study file has replies from it. Give "
                "cn.Model(..., reuse=True) to take those, or reuse=False to ask it again and pay."
            )
        return own

    async def send(self, model: Model, request: Request, sample: str, timeout: float) -> Completion:
        """With retries. The caller records the reply; a try that ends without one is recorded here."""

        async def try_once() -> Completion:
            async with self.sending(model, request):
                try:
                    return await model.complete(request, draw=int(sample[:7], 16), timeout=timeout)
                except (ProviderFault, ModelError, asyncio.CancelledError) as fault:
                    if paid := getattr(fault, "paid", 0.0):
                        await self.record(Charge(paid))
                    if isinstance(fault, TimedOut | asyncio.CancelledError):  # The provider may yet finish and bill it.
                        await self.record(Charge(_assumed_cost(model, request)))
                    raise

        if model not in self.throttles:
            self.throttles[model] = Throttle(model.backend.concurrency)
        return await self.throttles[model].send(try_once)

    async def keep(self, conversation: str, request: str, completion: Completion, step: int, **more: Any) -> None:
        """Record a reply. An overflow is counted and not stored, since `usable` would never take it."""
        reply = {"step": step, **vars(completion), **more}
        is_kept = completion.status != "context_overflow"
        await self.record(Charge(completion.cost, conversation, request, reply if is_kept else None))

    async def judge(self, given: Any) -> Model:
        """A judge's model, ready to be asked. `given` is what `cn.Model` takes."""
        if given not in self._judges:
            model = as_model(given)
            await in_thread(lambda: model.prepare(native=False))
            try:
                require_price(model, self.max_cost)
            except ValueError as error:
                raise ModelError(str(error)) from None
            self._judges.setdefault(given, model)
        return self._judges[given]


def ask_model(model: Model, messages: list[dict[str, Any]], *, repeat: int = 0) -> Completion:
    """With a study's retries, but outside any study: the reply is not stored."""
    return wait_for(ReplyCache().send(model, {"messages": messages}, digest(repeat), SECONDS_WITHOUT_A_STUDY))


class StudyReplyCache(ReplyCache):
    """That of a run. It lasts over all of the run's plans."""

    _writer: StoreWriter

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self.budget, self.progress = Budget(), progress
        self.start: int | None = None  # The row of the file that counts the cost of the plan under way.
        self.is_stopped = False
        progress.throttles = self.throttles
        self._cost_before = 0.0  # Of the run's earlier plans.
        self._reserved: list[float] = []  # What each request under way may cost.
        self._dearest: float | None = None  # Of the requests so far.
        self._one_ended = asyncio.Event()

    def use(self, writer: StoreWriter, max_cost: float | None) -> None:
        """The file is open only while a plan runs, or a request is made."""
        self._writer, self.max_cost = writer, max_cost
        if self.last_earlier_reply is None:
            self.last_earlier_reply = writer.store.last_reply()

    def count_under(self, start: int) -> None:
        self.start, self._cost_before = start, self.progress.cost

    async def ask_once(
        self, model: Model, messages: list[dict[str, Any]], seed: int, repeat: int, timeout: float
    ) -> Completion:
        """A request outside any trial, such as a writer's."""
        sample = digest(seed, repeat)
        conversation, request = digest(model_key(model), sample, messages), digest(messages)
        if stored := self.usable(await self.load(conversation), model).get(request):
            return as_completion(stored)
        completion = await self.send(model, {"messages": messages}, sample, timeout)
        await self.keep(conversation, request, completion, step=0)
        return completion

    async def load(self, conversation: str) -> Replies:
        return await self._writer.do(self._writer.store.replies, conversation)

    def may_send(self) -> bool:
        """Ask only for a request that is wanted, since a refusal is the reason that the run gives for stopping."""
        if refusal := self.budget.refusal(self.max_cost):
            self.progress.stop(refusal)
        return not refusal and not self.is_stopped

    @contextlib.asynccontextmanager
    async def sending(self, model: Model, request: Request) -> AsyncIterator[None]:
        """Near the cap a request waits for those under way, since they may use up what is left."""
        while self._reserved and self.budget.refusal(self.max_cost, reserved=sum(self._reserved)):
            self._one_ended.clear()
            await self._one_ended.wait()
        if not self.may_send():
            raise Stopped
        may_cost = 0.0 if self.max_cost is None else self._dearest or _assumed_cost(model, request)
        self._reserved.append(may_cost)
        try:
            yield
        finally:
            self._reserved.remove(may_cost)
            self._one_ended.set()

    async def record(self, charge: Charge) -> None:
        self.budget.add(charge.cost)
        self._dearest = max(self._dearest or 0, charge.cost)
        self.progress.requests += 1
        if math.isnan(charge.cost):
            self.progress.unpriced = True
        else:
            self.progress.cost += charge.cost
        await self._writer.do(self._write, charge, self.progress.cost - self._cost_before)

    def _write(self, charge: Charge, total: float) -> None:
        if charge.reply is not None:
            self._writer.store.add_reply(charge.conversation, charge.request, charge.reply)
        if charge.cost > 0 and self.start is not None:
            self._writer.store.update_start(self.start, cost=total)
