"""The one way to ask a model: take a stored reply, or else send the request, count it and store its reply."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hashlib
import itertools
import json
import math
import uuid
import weakref
from collections.abc import Callable
from typing import Any

import pydantic

from corral_nb.agent.formats.base import Request
from corral_nb.background import in_thread, wait_for
from corral_nb.credentials import without_secrets
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ModelError, ProviderFault, TimedOut
from corral_nb.models.model import Model, as_model
from corral_nb.models.throttle import Throttle
from corral_nb.models.tokens import count_request
from corral_nb.store.store import Ending, Replies, Store
from corral_nb.store.writer import StoreWriter
from corral_nb.study.ledger import Hold, Ledger, Settlement, Stopped, require_price
from corral_nb.study.progress import Progress

TOKENS_OF_AN_UNSEEN_REPLY = 1000  # Assumed if the model has no max_tokens.
SECONDS_WITHOUT_A_STUDY = 120
SECONDS_AFTER_A_REFUSAL = 3.0
_COMPLETION_FIELDS = [part.name for part in dataclasses.fields(Completion)]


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


def _estimate_of(model: Model, request: Request) -> float:
    if not (price_of_one := model.cost(1, 1)) > 0:  # Free or unknown, so its tokens need not be counted.
        return price_of_one
    limit = model.parameters.get("max_tokens") or model.parameters.get("max_completion_tokens")
    return model.cost(count_request(request), limit or TOKENS_OF_AN_UNSEEN_REPLY)


def is_asked_again(model: Model) -> bool:
    """A function is code, and may have been edited since the last run."""
    return callable(model.name) and not model.reuse


class ReplyCache:
    """This one keeps a ledger and stores nothing. A study's and a Dask worker's store the replies too."""

    def __init__(self, max_cost: float | None = None, last_earlier_reply: int | None = None) -> None:
        self.ledger = Ledger(max_cost)
        self.is_stopped = False
        self.last_earlier_reply = last_earlier_reply  # Replies up to this number are from earlier runs.
        self.throttles: dict[Model, Throttle] = {}
        self.grading: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._judges: dict[Any, Model] = {}
        self._refusing: set[Model] = set()  # No request to these can work.
        self._one_ended = asyncio.Event()
        self._name, self._tickets = uuid.uuid4().hex, itertools.count()  # Workers' caches post to one ledger.

    async def load(self, conversation: str) -> Replies:
        return {}

    async def store(self, conversation: str, request: str, reply: dict[str, Any]) -> None:
        """Keep a reply for later runs."""

    def may_send(self) -> bool:
        return not (self.ledger.refusal or self.is_stopped or self._refusing)

    async def admit(self, hold: Hold) -> None:
        """Enter a request, or raise Stopped. Near the cap it waits for those under way."""
        while self.ledger.must_wait:
            await self._until_one_ends()
        if not self.may_send():
            raise Stopped(self.ledger.refusal or "it was stopped")
        await self.post(hold)

    async def post(self, entry: Hold | Settlement) -> None:
        self.ledger.post(entry)
        if isinstance(entry, Settlement):
            self._one_ended.set()

    async def _until_one_ends(self) -> None:
        self._one_ended.clear()
        await self._one_ended.wait()

    def usable(self, replies: Replies, model: Model, is_lost: Callable[[Completion], bool] | None = None) -> Replies:
        """Those that this run may take. A server's limits may have grown since an overflow, or a reply that it cut off.

        `is_lost` says whether such a cut-off reply left its trial without a score. Without it, each one is taken.
        """

        def met_a_limit(reply: dict[str, Any]) -> bool:
            if is_lost and reply.get("cut_off") and reply["status"] == "ok":
                return model.is_cut_off_by_server(as_completion(reply)) and is_lost(as_completion(reply))
            return reply["status"] == "context_overflow"

        replies = {request: reply for request, reply in replies.items() if not met_a_limit(reply)}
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
        """With retries, each of which is entered in the ledger."""
        if model not in self.throttles:
            self.throttles[model] = Throttle(model.backend.concurrency)
        try:
            return await self.throttles[model].send(
                lambda: self._send_once(model, request, sample, timeout), lambda: self.is_stopped
            )
        except ModelError:  # It ends the run. Only their own answers can tell whether the other requests are billed.
            self._refusing.add(model)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SECONDS_AFTER_A_REFUSAL):
                    while self.ledger.under_way:
                        await self._until_one_ends()
            raise

    async def _send_once(self, model: Model, request: Request, sample: str, timeout: float) -> Completion:
        ticket = f"{self._name} {next(self._tickets)}"
        refused = Settlement(ticket, 0.0, was_refused=True)
        try:
            await self.admit(Hold(ticket, model.label, _estimate_of(model, request)))
        except asyncio.CancelledError:
            if ticket in self.ledger.under_way:  # It was entered, and never sent.
                await self.post(refused)
            raise
        ending = Settlement(ticket, None)  # The provider may yet finish it, and bill it.
        try:
            completion = await model.complete(request, draw=int(sample[:7], 16), timeout=timeout)
            ending = Settlement(ticket, completion.cost)
            return completion
        except (ProviderFault, ModelError) as fault:
            if not isinstance(fault, TimedOut):
                ending = Settlement(ticket, fault.paid) if fault.paid else refused
            raise
        except asyncio.CancelledError as cancel:
            if paid := getattr(cancel, "paid", 0.0):  # It was answered, and a test of the server was under way.
                ending = Settlement(ticket, paid + _estimate_of(model, request))
            elif model in self._refusing:
                ending = refused
            raise
        finally:
            await self.post(ending)

    async def keep(self, conversation: str, request: str, completion: Completion, step: int, **more: Any) -> None:
        """An overflow is not stored, since `usable` would never take it."""
        if completion.status != "context_overflow":
            await self.store(conversation, request, {"step": step, **vars(completion), **more})

    async def judge(self, given: Any) -> Model:
        """A judge's model, ready to be asked. `given` is what `cn.Model` takes."""
        if given not in self._judges:
            model = as_model(given)
            await in_thread(lambda: model.prepare(native=False))
            try:
                require_price(model, self.ledger.cap)
            except ValueError as error:
                raise ModelError(str(error)) from None
            self._judges.setdefault(given, model)
        return self._judges[given]


class Writer:
    """A model that is asked outside any study, with a study's retries and under a cap. Its replies are not stored."""

    def __init__(self, model: Any, max_cost: float | None) -> None:
        if not (max_cost is None or max_cost >= 0):
            raise ValueError(f"max_cost must be at least 0, not {max_cost}.")
        self.model, self._cache = as_model(model), ReplyCache(max_cost)
        self.label = self.model.label

    def prepare(self) -> None:
        self.model.prepare(native=False)
        require_price(self.model, self._cache.ledger.cap)

    def ask(self, prompt: str, *, repeat: int = 0) -> Completion:
        """At the cap it raises Stopped, with the reason."""
        request = {"messages": [{"role": "user", "content": prompt}]}
        return wait_for(self._cache.send(self.model, request, digest(repeat), SECONDS_WITHOUT_A_STUDY))


class StudyReplyCache(ReplyCache):
    """That of a run. It lasts over all of the run's plans, and keeps its ledger in the study file."""

    _writer: StoreWriter
    answered: set[str]  # The conversations that have a reply.

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self.progress, progress.throttles = progress, self.throttles
        self.on_reply: Callable[[str], None] = lambda conversation: None
        self.renews_cap = True  # Whether running work again that has met its cap grants it the cap anew.
        self._work: str | None = None
        self._spent_before = self._in_file = 0.0

    def use(self, writer: StoreWriter, work: str, max_cost: float | None) -> None:
        """The file is open only while a plan runs, or a request is made. The first plan names the `work`."""
        self._writer, self.ledger.cap, self.answered = writer, max_cost, writer.store.conversations()
        if self.last_earlier_reply is None:
            self.last_earlier_reply = writer.store.last_reply()
        if self._work is None:
            spent, ending = writer.store.spending(work)
            self._work = work
            is_anew = ending == "finished" or (ending == "capped" and self.renews_cap)
            self.ledger.spent = self._spent_before = self._in_file = 0.0 if is_anew else spent

    def end(self, store: Store, ending: Ending) -> None:
        """Call it inside a transaction."""
        assert self._work
        store.set_spending(self._work, self.ledger.spent, ending)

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
        if conversation not in self.answered:  # Spares a new trial its wait for the disk.
            return {}
        return await self._writer.do(self._writer.store.replies, conversation)

    async def store(self, conversation: str, request: str, reply: dict[str, Any]) -> None:
        self.answered.add(conversation)
        self.on_reply(conversation)
        await self._writer.do(self._writer.store.add_reply, conversation, request, reply)

    def may_send(self) -> bool:
        """Ask only for a request that is wanted, since a refusal is the reason that the run gives for stopping."""
        if refusal := self.ledger.refusal:
            self.progress.stop(refusal)
        return super().may_send()

    async def post(self, entry: Hold | Settlement) -> None:
        """A hold is on the disk before its request leaves, so that a killed process leaves it counted."""
        await super().post(entry)
        ledger, progress = self.ledger, self.progress
        progress.cost, progress.requests = ledger.spent - self._spent_before, ledger.requests
        progress.unpriced = ledger.lacks_a_price
        if (at_most := ledger.at_most) != self._in_file:
            self._in_file = at_most
            written = self._writer.soon(self._writer.store.set_spending, self._work, at_most)
            if isinstance(entry, Hold):
                await written
