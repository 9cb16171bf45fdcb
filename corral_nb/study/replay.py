"""Carry out one trial, here or on a worker: take stored replies while the requests match, and buy the rest."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from corral_nb.agent.formats.base import Request
from corral_nb.agent.loop import Job, run_trial, score_again
from corral_nb.background import in_thread
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ModelError, ProviderFault
from corral_nb.models.model import Model, as_model
from corral_nb.models.throttle import Throttle
from corral_nb.store.records import Trial
from corral_nb.store.store import Replies
from corral_nb.study.fingerprint import Fingerprints, digest
from corral_nb.study.keys import model_key
from corral_nb.suites.session import ScorerFault


class Stopped(Exception):
    """This trial may send no further request, and is not stored. The replies that it has are."""


class Purchase(NamedTuple):
    conversation: str
    request: str
    reply: dict[str, Any] | None  # None if it is not to be kept.
    cost: float


class Desk:
    """Where a trial gets stored replies, and leave to buy more. This one has none, and allows all."""

    def __init__(self) -> None:
        self.throttles: dict[Model, Throttle] = {}
        self.grading: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def replies(self, conversation: str) -> Replies:
        return {}

    async def allow(self) -> None:
        """Raise Stopped to forbid the next request."""

    async def record(self, purchase: Purchase) -> None:
        """Learn of a reply as it arrives."""

    async def buy(self, model: Model, request: Request, draw: str, timeout: float) -> Completion:
        async def attempt() -> Completion:
            await self.allow()
            return await model.complete(request, draw=int(draw[:7], 16), timeout=timeout)

        if model not in self.throttles:
            self.throttles[model] = Throttle(model.backend.concurrency)
        return await self.throttles[model].send(attempt)


@dataclass(frozen=True)
class Work:
    job: Job
    model: Model
    conversation: str
    draw: str  # Grades are kept under it, so that conditions which made the same attempt get the same grade.
    judges: Sequence[tuple[Any, Model, str]] = ()  # As the scorer names each, as a model, and its key.
    attempt: Trial | None = None  # A stored one, to score without executing anything.
    may_buy: bool = True


async def carry_out(work: Work, desk: Desk) -> Trial:
    grader = Grader(desk, work.draw, work.job.timeout, work.judges)
    if work.attempt:
        trial = await score_again(work.job, work.attempt, grader.consult)
    else:
        stored = await desk.replies(name := work.conversation)
        conversation = Conversation(desk, name, stored, work.model, work.draw, work.job.timeout, work.may_buy)
        trial = await run_trial(work.job, conversation.ask, grader.consult)
        trial.diverged = conversation.diverged
    if grader.interruption:  # It came up through the user's scorer, which may have caught it.
        raise grader.interruption
    return trial


async def carry_out_alone(work: Work, desk: Desk) -> Trial:
    """Where no scheduler holds the suite open."""
    async with work.job.suite.running():
        return await carry_out(work, desk)


@dataclass
class Conversation:
    desk: Desk
    name: str
    stored: Replies
    model: Model
    draw: str
    timeout: float
    may_buy: bool = True
    steps: int = 0
    diverged: bool = False

    async def ask(self, request: Request) -> Completion:
        key, step = digest(request["messages"]), self.steps  # The conversation's name fixes the tools.
        self.steps += 1
        if key in self.stored:
            return _restore(self.stored[key])
        if not self.may_buy:
            raise ScorerFault("The replay differs from the attempt that the scorer failed on.")
        self.diverged |= any(reply["step"] >= step for reply in self.stored.values())
        completion = await self.desk.buy(self.model, request, self.draw, self.timeout)
        await self.desk.record(Purchase(self.name, key, {"step": step, **vars(completion)}, completion.cost))
        return completion


def _restore(reply: dict[str, Any]) -> Completion:
    return Completion(**{name: value for name, value in reply.items() if name != "step"})


class Grader:
    """A scorer's metered, cached way to ask a model."""

    def __init__(self, desk: Desk, draw: str, timeout: float, judges: Sequence[tuple[Any, Model, str]] = ()) -> None:
        self._desk, self._draw, self._timeout, self._judges = desk, draw, timeout, judges
        self.interruption: Exception | None = None

    async def consult(self, given: Any, messages: list[dict[str, Any]], read: Callable[[str], Any]) -> Any:
        try:
            model, identity = await self._find(given)
            key = digest(identity, messages)
            async with self._desk.grading.setdefault(self._draw + key, asyncio.Lock()):
                if stored := (await self._desk.replies(self._draw)).get(key):
                    return _read(_restore(stored), read)
                return await self._buy(model, messages, key, read)
        except ProviderFault as error:
            raise ScorerFault(f"The judge gave no grade: {error}") from None
        except (Stopped, ModelError, OSError) as error:
            self.interruption = error
            raise

    async def _find(self, given: Any) -> tuple[Model, str]:
        for named, model, identity in self._judges:
            if named is given:
                return model, identity
        model = as_model(given)  # The scorer made this judge as it ran.
        await in_thread(lambda: model.prepare(native=False))
        return model, model_key(model, Fingerprints().of)

    async def _buy(self, model: Model, messages: list[dict[str, Any]], key: str, read: Callable[[str], Any]) -> Any:
        completion, kept = await self._desk.buy(model, {"messages": messages}, self._draw, self._timeout), None
        try:
            grade, kept = _read(completion, read), {"step": 0, **vars(completion)}
        finally:  # A grade that cannot be read is paid for, but not kept.
            await self._desk.record(Purchase(self._draw, key, kept, completion.cost))
        return grade


def _read(completion: Completion, read: Callable[[str], Any]) -> Any:
    if completion.cut_off:
        raise ScorerFault("The judge's reply was cut off at the length limit. Raise its max_tokens.")
    if completion.status != "ok":
        raise ScorerFault(f"The judge gave no grade ({completion.status}). {completion.detail}")
    try:
        return read(completion.message.get("content") or "")
    except ValueError as error:
        raise ScorerFault(str(error)) from None
