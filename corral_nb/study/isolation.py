"""Find trials that disturb each other, by executing them. A score that another trial decided must never be kept."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import inspect
import weakref
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from corral_nb.agent.loop import Job, score_again
from corral_nb.store.records import Trial
from corral_nb.study.conversation import Results, Step, differences
from corral_nb.study.replay import CarryOut, Execution, rehearse
from corral_nb.study.reply_cache import ReplyCache
from corral_nb.suites.session import Observation, ScorerFault
from corral_nb.suites.volatile_ids import Difference, without_timestamps

TRIALS_TO_REHEARSE = 4
# How often a sign must repeat, so that a tool or a scorer that draws at random raises no alarm.
REHEARSALS = 4
EMPTY_ATTEMPTS = 30


class Disturbed(RuntimeError):
    pass


class OverlapCheck:
    """Executes a run's first few trials that overlapped once more, while no other trial runs."""

    def __init__(self, carry_out: CarryOut) -> None:
        self._carry_out = carry_out
        self._running = self._started = 0
        self._waiting: list[Job] = []  # Each has the trial to check as its stored one.
        self.is_done = False
        self._open = asyncio.Event()
        self._open.set()

    @contextlib.asynccontextmanager
    async def admit(self) -> AsyncIterator[list[Job]]:
        """Wraps a trial. If it is worth checking, add its job to the list that this gives."""
        while not self._open.is_set():
            await self._open.wait()
        had_company, finished = self._running > 0, list[Job]()
        self._running += 1
        self._started = number = self._started + 1
        try:
            yield finished
        finally:
            self._running -= 1
        if finished and not self.is_done and (had_company or self._started > number):
            self._waiting += finished
            self._open.clear()
        if self._waiting and not self._running:
            jobs, self._waiting, self.is_done = self._waiting[:TRIALS_TO_REHEARSE], [], True
            await self._check(jobs)
            self._open.set()

    async def _check(self, jobs: list[Job]) -> None:
        alone = [await self._carry_out(rehearse, job) for job in jobs]
        if all(_is_as_stored(job, execution) for job, execution in zip(jobs, alone, strict=True)):
            return
        signs: set[str | None] = set()
        for _ in range(REHEARSALS - 1):
            for job, first in zip(jobs, alone, strict=True):
                second = await self._carry_out(rehearse, job)
                if not _agree(first, second):  # They vary by themselves, so nothing can be told.
                    return
                signs.add(_what_differs(job, first, second))
        if culprits := sorted(filter(None, signs)):
            raise Disturbed(
                f"Trials of {jobs[0].suite.name} disturb each other: {culprits[0]} gave another result when a trial "
                "ran alone than beside others, so no score of this run is kept. Give each trial its own state, "
                "as hidden arguments from a setup, or give the suite max_concurrency=1."
            )


def _timeless(results: Results) -> Results:
    return [Observation(without_timestamps(result.text), result.error) for result in results]


def _differences(first: Execution, second: Execution) -> list[tuple[str, Difference]]:
    found: list[tuple[str, Difference]] = []
    for one, other in zip(first.steps, second.steps, strict=False):
        step = Step(one.sources, _timeless(one.stored), _timeless(one.fresh))
        found += zip(one.sources, differences(step, _timeless(other.fresh)), strict=False)
    return found


def _is_as_stored(job: Job, execution: Execution) -> bool:
    return _what_differs(job, execution, execution) is None


def _agree(first: Execution, second: Execution) -> bool:
    is_noisy = any(difference is Difference.NOISE for _, difference in _differences(first, second))
    return bool(first.trial and second.trial and first.trial.score == second.trial.score and not is_noisy)


def _what_differs(job: Job, first: Execution, second: Execution) -> str | None:
    for tool, difference in _differences(first, second):
        if difference is Difference.CHANGE:
            return tool
    assert job.stored
    return None if first.trial and first.trial.score == job.stored.score else "the scorer"


# What each scorer that raised an alarm first gave, by task. Its state is still there when the cell is run again.
_before_alarm: weakref.WeakKeyDictionary[Any, dict[str, float]] = weakref.WeakKeyDictionary()


class LeftoverCheck:
    """With no setup, an attempt that does nothing must not come to score more as other trials run."""

    def __init__(self, scorer: Any, carry_out: CarryOut) -> None:
        self._carry_out, self._scorer = carry_out, scorer
        self._first = dict(_before_alarm.get(scorer, {})) if inspect.isfunction(scorer) else {}
        self._started: Counter[str] = Counter()
        self._is_random = False

    @contextlib.asynccontextmanager
    async def around(self, job: Job) -> AsyncIterator[None]:
        task = job.task.id
        self._started[task] = number = self._started[task] + 1
        await self._try(job)
        yield
        if self._started[task] > number:  # One that started meanwhile could not see this trial's traces beforehand.
            await self._try(job)

    async def _try(self, job: Job) -> None:
        if self._is_random or (score := await self._score_nothing(job)) is None:
            return
        first = self._first.setdefault(job.task.id, score)
        if score <= first:
            return
        for _ in range(EMPTY_ATTEMPTS):
            if await self._score_nothing(job) != score:
                self._is_random = True
                return
        if inspect.isfunction(self._scorer):
            _before_alarm[self._scorer] = self._first
        raise Disturbed(
            f"Trials of {job.suite.name} disturb each other: on the task {job.task.id}, an attempt that does nothing "
            f"now scores {score:g}, where it scored {first:g}. The scorer reads what another trial left, so no score "
            "of this run is kept. Give the suite a setup that makes each trial's state, or that resets it."
        )

    async def _score_nothing(self, job: Job) -> float | None:
        trial = (await self._carry_out(_score_empty_attempt, dataclasses.replace(job, stored=None))).trial
        return trial.score if trial and trial.status == "ok" else None


async def _score_empty_attempt(job: Job, cache: ReplyCache) -> Execution:
    async def refuse(*_: Any) -> None:
        raise ScorerFault("An empty attempt is not worth a judge's request.")

    return Execution(await score_again(job, Trial(prompt=job.task.messages, ended=True), refuse))
