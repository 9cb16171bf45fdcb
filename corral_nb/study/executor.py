"""Execute a run's trials within the suite's limits, here or on Dask, and watch that they do not disturb each other."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable
from typing import Any

from corral_nb.agent.loop import Job
from corral_nb.store.records import Trial
from corral_nb.study.isolation import LeftoverCheck, OverlapCheck
from corral_nb.study.reach import ReachCheck
from corral_nb.study.replay import (
    Action,
    Execution,
    execute,
    execute_again,
    execute_and_pay,
    execute_own_agent,
    rescore,
)
from corral_nb.study.reply_cache import StudyReplyCache, is_asked_again
from corral_nb.study.settings import Settings

SECONDS_BETWEEN_EXECUTIONS = 1.0  # So that a clock has moved on.


class Executor:
    def __init__(self, settings: Settings, cache: StudyReplyCache) -> None:
        self._suite, self._replay, self._cache = settings.suite, settings.replay, cache
        self.noise: str | None = None  # Once one is known, no stored trial pays for a change.
        self.cluster = None
        if settings.executor is not None:
            from corral_nb.integrations.dask import Cluster

            self.cluster = Cluster(settings.executor, self._suite, cache)
        self._room = asyncio.Semaphore(self._suite.max_concurrency or 1 << 30)
        self._turns: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._overlaps = OverlapCheck(self._carry_out)
        self._leftovers = LeftoverCheck(self._suite.scorer, self._carry_out)
        self._reach = ReachCheck(self._suite)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._suite.running(), self.cluster or contextlib.nullcontext():
            yield
        self._reach.end()

    async def rescore(self, job: Job) -> Execution:
        async with self._room:
            return await self._carry_out(rescore, job)

    async def execute(self, job: Job, place: asyncio.Semaphore) -> Execution:
        """Once, or twice if a result differs from the stored one. The caller holds a `place` in its lane."""
        if is_asked_again(job.model):
            job = dataclasses.replace(job, stored=None)
        if job.agent:
            execution = await self._in_turn(execute_own_agent, job, bool(self._replay))
            self._reach.note(execution)
        elif self._replay:
            execution = await self._in_turn(execute_and_pay, job)
        else:
            execution = await self._execute_and_confirm(job, place)
            if execution.noise and any(step.has_new_error for step in execution.steps):  # It may fail once by chance.
                execution = await self._execute_and_confirm(job, place)
        self.noise = self.noise or execution.noise
        return execution

    async def _execute_and_confirm(self, job: Job, place: asyncio.Semaphore) -> Execution:
        first = await self._in_turn(execute, job)
        if not first.is_unconfirmed:
            return first
        if self._suite.tasks_in_order:
            await asyncio.sleep(SECONDS_BETWEEN_EXECUTIONS)
        else:
            place.release()  # Others go on meanwhile.
            await asyncio.sleep(SECONDS_BETWEEN_EXECUTIONS)
            await place.acquire()
        if self.noise and job.stored:
            return Execution()
        second = await self._in_turn(execute_again, job, first.steps)
        second.steps += first.steps
        return second

    async def _in_turn(self, action: Action, job: Job, *arguments: Any) -> Execution:
        turn = self._suite.turn_of(job.task)
        one_at_a_time = contextlib.nullcontext() if turn is None else self._turns[turn]
        leftovers = self._leftovers.around(job) if self._suite.may_read_leftovers else contextlib.nullcontext()
        async with one_at_a_time, self._room, self._overlaps.admit() as to_check, leftovers:
            execution = await self._carry_out(action, job, *arguments)
            if execution.trial and self._may_be_disturbed(job, execution.trial):
                to_check.append(dataclasses.replace(job, stored=execution.trial))
        return execution

    async def _carry_out(self, action: Action, job: Job, *arguments: Any) -> Execution:
        if self.cluster:
            return await self.cluster.carry_out(action, job, *arguments)
        return await action(job, self._cache, *arguments)

    def _may_be_disturbed(self, job: Job, trial: Trial) -> bool:
        """A server keeps its trials apart itself, and each job on a worker has its own copy of a notebook's globals."""
        if self._overlaps.is_done or self.cluster or self._suite.runs_on_server or self._suite.mode != "agent":
            return False
        if job.agent:  # It runs once for each trial.
            return False
        has_calls = trial.status in ("ok", "max_steps") and any(step["calls"] for step in trial.steps)
        return has_calls and not (job.stored and trial.came_out_as(job.stored))
