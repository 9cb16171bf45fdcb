"""The one scheduler: runs a plan's unfinished trials within the limits, and stores each as it ends."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from corral_nb.agent.formats.base import Request
from corral_nb.agent.loop import Job, run_trial, score_again
from corral_nb.agent.models.backend import Completion
from corral_nb.agent.models.model import Model
from corral_nb.agent.models.throttle import Throttle
from corral_nb.store import SCORED, Store, Trial
from corral_nb.study.plan import Plan, Slot

GIVE_UP_AFTER = 50  # Trials of one model in a row without a score.


class Stopped(Exception):
    """The run is winding down, so this trial sends no further request and is not stored."""


@dataclass
class Progress:
    """`total` counts the trials that this run has to do, and `cost` the dollars that it has spent."""

    total: int
    done: int = 0
    unscored: int = 0
    cost: float = 0.0
    unpriced: bool = False  # Whether `cost` lacks some request.
    started: float = field(default_factory=time.monotonic)
    stopped_because: str | None = None

    @property
    def seconds_left(self) -> float:
        if not self.done:
            return math.nan
        return (time.monotonic() - self.started) / self.done * (self.total - self.done)


class Meter:
    """Watches the requests of a trial. This one allows them all."""

    async def allow(self) -> None:
        """Raise Stopped to forbid the next request."""

    async def charge(self, cost: float) -> None:
        """Learn what a request cost."""


async def run_job(job: Job, model: Model, key: str, throttle: Throttle, meter: Meter) -> Trial:
    """One trial, here or on a worker."""

    async def attempt(request: Request) -> Completion:
        await meter.allow()
        completion = await model.complete(request, draw=int(key[:7], 16), timeout=job.timeout)
        await meter.charge(completion.cost)
        return completion

    return await run_trial(job, lambda request: throttle.send(lambda: attempt(request)))


class Scheduler(Meter):
    def __init__(self, plan: Plan, store: Store, progress: Progress) -> None:
        self.plan, self.store, self.progress, self.study = plan, store, progress, plan.study
        self.cluster = None
        if self.study.executor is not None:
            from corral_nb.study.cluster import Cluster

            self.cluster = Cluster(self.study.executor, self)
        limits = {model: self.study.concurrency or self._default_limit(model) for model in self.study.models}
        self._throttles = {model: Throttle(limit) for model, limit in limits.items()}
        self._room = {model: asyncio.Semaphore(limit) for model, limit in limits.items()}
        self._room_in_suite = asyncio.Semaphore(plan.suite.max_concurrency or sum(limits.values()))
        self._task_locks: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._unscored_streak: Counter[Model] = Counter()

    def _default_limit(self, model: Model) -> int:
        return self.cluster.threads if self.cluster else model.backend.concurrency

    async def allow(self) -> None:
        if self.study.max_cost is not None and self.progress.cost >= self.study.max_cost:
            self.stop_at_cap()
        if self.progress.stopped_because:
            raise Stopped

    async def charge(self, cost: float) -> None:
        if not math.isnan(cost):
            self.progress.cost += cost
            return
        self.progress.unpriced = True
        if self.study.max_cost is not None:
            self._stop("a reply came without token counts, so max_cost cannot be kept")

    def stop_at_cap(self) -> None:
        self._stop(f"it reached max_cost (${self.study.max_cost:g})")

    def _stop(self, reason: str) -> None:
        self.progress.stopped_because = self.progress.stopped_because or reason

    async def run(self) -> None:
        try:
            async with self.cluster or contextlib.nullcontext(), asyncio.TaskGroup() as group:
                with contextlib.suppress(Stopped):
                    await self._dispatch(group)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _dispatch(self, group: asyncio.TaskGroup) -> None:
        for index, slot in enumerate(self.plan.trials()):
            if index % 1000 == 0:
                await asyncio.sleep(0)  # Skipping finished trials must not starve the loop.
            if (status := self.store.status(slot.key)) in SCORED:
                continue
            model = self.plan.conditions[slot.condition].model
            await self._room[model].acquire()
            await self._room_in_suite.acquire()
            await self.allow()
            group.create_task(self._run_slot(slot, model, status))

    async def _run_slot(self, slot: Slot, model: Model, status: str | None) -> None:
        job = self.plan.job(slot)
        try:
            async with self._task_locks[slot.task] if job.suite.one_trial_per_task else contextlib.nullcontext():
                if status == "scorer_error":
                    trial = await score_again(job, self.store.trial(slot.key)[0])
                elif self.cluster:
                    trial = await self.cluster.run(job, model, slot.key)
                else:
                    trial = await run_job(job, model, slot.key, self._throttles[model], self)
            if not status == trial.status == "scorer_error":
                self.store.add(slot.key, trial, self.plan.offer(slot).preamble_json)
                self._unscored_streak[model] = 0 if trial.status in SCORED else self._unscored_streak[model] + 1
            self.progress.done += 1
            self.progress.unscored += trial.status not in SCORED
            if self._unscored_streak[model] >= GIVE_UP_AFTER:
                self._stop(f"{GIVE_UP_AFTER} trials in a row got no score")
        except Stopped:
            pass
        finally:
            self._room[model].release()
            self._room_in_suite.release()
