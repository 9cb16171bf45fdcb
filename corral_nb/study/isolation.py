"""Guards that keep trials apart. A score that another trial decided must never be kept."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import inspect
import weakref
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

from corral_nb.agent.loop import Job
from corral_nb.store.records import Trial
from corral_nb.study.reply_cache import ReplyCache
from corral_nb.study.trial import Act, Execution, Guard, RunTrial, Spoiled, rehearse
from corral_nb.suites.repeated_calls import Results, Step
from corral_nb.suites.session import Observation, Session
from corral_nb.suites.suite import Suite
from corral_nb.suites.volatile_ids import Difference, without_timestamps

TRIALS_TO_REHEARSE = 4
# How often a sign must repeat, so that a tool or a scorer that draws at random raises no alarm.
REHEARSALS = 4
EMPTY_ATTEMPTS = 30


class TurnGuard(Guard):
    """Holds trials to the limits that their suite states."""

    def __init__(self, suite: Suite) -> None:
        self._turn_of = suite.schedule.turns
        self._turns: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._room = asyncio.Semaphore(suite.max_concurrency) if suite.max_concurrency else contextlib.nullcontext()

    async def watch(self, job: Job, act: Act, run: RunTrial) -> Execution:
        turn = self._turn_of.get(job.task.id)
        async with contextlib.nullcontext() if turn is None else self._turns[turn], self._room:
            return await run(job, act)


class OverlapGuard(Guard):
    """Repeats the calls of a run's first few trials that overlapped, while no other trial runs."""

    def __init__(self, run_unwatched: RunTrial) -> None:
        self._run_unwatched = run_unwatched
        self._running = self._started = 0
        self._waiting: list[Job] = []  # Each has the trial to check as its stored one.
        self._is_done = False
        self._open = asyncio.Event()
        self._open.set()

    async def watch(self, job: Job, act: Act, run: RunTrial) -> Execution:
        while not self._open.is_set():
            await self._open.wait()
        had_company = self._running > 0
        self._running += 1
        self._started = number = self._started + 1
        try:
            execution = await run(job, act)
        finally:
            self._running -= 1
        has_overlapped = had_company or self._started > number
        if has_overlapped and not self._is_done and _has_new_calls(job, execution):
            self._waiting.append(dataclasses.replace(job, stored=execution.trial))
            self._open.clear()
        if self._waiting and not self._running:
            jobs, self._waiting, self._is_done = self._waiting[:TRIALS_TO_REHEARSE], [], True
            await self._check(jobs)
            self._open.set()
        return execution

    async def _check(self, jobs: list[Job]) -> None:
        alone = [await self._run_unwatched(job, rehearse) for job in jobs]
        if all(_is_as_stored(job, execution) for job, execution in zip(jobs, alone, strict=True)):
            return
        signs: set[str | None] = set()
        for _ in range(REHEARSALS - 1):
            for job, first in zip(jobs, alone, strict=True):
                second = await self._run_unwatched(job, rehearse)
                if not _agree(first, second):  # They vary by themselves, so nothing can be told.
                    return
                signs.add(_what_differs(job, first, second))
        if culprits := sorted(filter(None, signs)):
            raise Spoiled(
                f"Trials of {jobs[0].suite.name} disturb each other: {culprits[0]} gave another result when a trial "
                "ran alone than beside others, so no score of this run is kept. Give each trial its own state, "
                "as hidden arguments from a setup, or give the suite max_concurrency=1."
            )


def _has_new_calls(job: Job, execution: Execution) -> bool:
    trial = execution.trial
    has_calls = trial.status in ("ok", "max_steps") and any(step["calls"] for step in trial.steps)
    return has_calls and not execution.cut_short_by and not (job.stored and trial.came_out_as(job.stored))


def _timeless(results: Results) -> Results:
    return [Observation(without_timestamps(result.text), result.error) for result in results]


def _differences(first: Execution, second: Execution) -> list[tuple[str, Difference]]:
    found: list[tuple[str, Difference]] = []
    for one, other in zip(first.seen, second.seen, strict=False):
        step = Step(one.sources, _timeless(one.stored), _timeless(one.fresh))
        found += zip(one.sources, step.differences(_timeless(other.fresh)), strict=False)
    return found


def _is_as_stored(job: Job, execution: Execution) -> bool:
    return _what_differs(job, execution, execution) is None


def _agree(first: Execution, second: Execution) -> bool:
    is_noisy = any(difference is Difference.NOISE for _, difference in _differences(first, second))
    return first.trial.score == second.trial.score and not is_noisy


def _what_differs(job: Job, first: Execution, second: Execution) -> str | None:
    for tool, difference in _differences(first, second):
        if difference is Difference.CHANGE:
            return tool
    assert job.stored
    return None if first.trial.score == job.stored.score else "the scorer"


# What each scorer that raised an alarm first gave, by task. Its state is still there when the cell is run again.
_before_alarm: weakref.WeakKeyDictionary[Any, dict[str, float]] = weakref.WeakKeyDictionary()


class LeftoverGuard(Guard):
    """With no setup, an attempt that does nothing must not come to score more as other trials run."""

    def __init__(self, scorer: Any, run_unwatched: RunTrial) -> None:
        self._run_unwatched, self._scorer = run_unwatched, scorer
        self._first = dict(_before_alarm.get(scorer, {})) if inspect.isfunction(scorer) else {}
        self._started: Counter[str] = Counter()
        self._is_random = False

    async def watch(self, job: Job, act: Act, run: RunTrial) -> Execution:
        task = job.task.id
        self._started[task] = number = self._started[task] + 1
        await self._try(job)
        execution = await run(job, act)
        if self._started[task] > number:  # One that started meanwhile could not see this trial's traces beforehand.
            await self._try(job)
        return execution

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
        raise Spoiled(
            f"Trials of {job.suite.name} disturb each other: on the task {job.task.id}, an attempt that does nothing "
            f"now scores {score:g}, where it scored {first:g}. The scorer reads what another trial left, so no score "
            "of this run is kept. Give the suite a setup that makes each trial's state, or that resets it."
        )

    async def _score_nothing(self, job: Job) -> float | None:
        trial = (await self._run_unwatched(job, _do_nothing)).trial
        return trial.score if trial.status == "ok" else None


async def _do_nothing(job: Job, session: Session, cache: ReplyCache, execution: Execution) -> None:
    execution.trial = Trial(prompt=job.task.messages, ended=True)
    session.may_consult = False  # An empty attempt is not worth a judge's request.
