"""The one scheduler: does what a plan's trials need, within the limits, and stores each as it ends."""

from __future__ import annotations

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from corral_nb.models.throttle import Throttle
from corral_nb.store.records import SCORED, Trial
from corral_nb.store.store import Store
from corral_nb.study.clerk import Clerk
from corral_nb.study.meter import Meter, Progress
from corral_nb.study.plan import Need, Plan, Slot
from corral_nb.study.replay import Stopped, Work, carry_out
from corral_nb.study.stages import stages, wanted

GIVE_UP_AFTER = 50  # Trials of one model in a row without a score,
GIVE_UP_TASKS = 5  # if they span this many tasks: one task that always fails says nothing of the others.


@dataclass
class _Streak:
    """A model's trials in a row without a score."""

    tasks: list[int] = field(default_factory=list)
    gave_up: bool = False


@dataclass
class _Lane:
    """The conditions of one model. Each has a lane of its own, so that a slow model holds up no other."""

    conditions: list[int]
    room: asyncio.Semaphore
    untried: _Streak = field(default_factory=_Streak)
    retried: _Streak = field(default_factory=_Streak)  # Apart, so that trials that always fail block no new one.
    to_do: int = 0  # Its trials that have no score, as far as they are wanted.


class Scheduler:
    def __init__(self, plan: Plan, store: Store, clerk: Clerk) -> None:
        self._plan, self._store, self._clerk, self._settings = plan, store, clerk, plan.settings
        self._held = store.inventory()
        self.progress = Progress(total=0)
        self.meter = Meter(store, clerk, self.progress, self._settings.max_cost, plan.snapshot)
        self._cluster = None
        if self._settings.executor is not None:
            from corral_nb.study.cluster import Cluster

            self._cluster = Cluster(self._settings.executor, plan.suite, self.meter)
        self._lanes = list(self._make_lanes())
        for lane in self._lanes:
            self._count_to_do(lane)
        self.progress.throttles = self.meter.throttles
        self._room_in_suite = asyncio.Semaphore(plan.suite.max_concurrency or 1 << 30)
        self._turns: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _make_lanes(self) -> Iterator[_Lane]:
        plan, models = self._plan, self._plan.snapshot.models
        if plan.suite.tasks_in_order:
            yield _Lane(list(range(len(plan.arms))), asyncio.Semaphore(1))
            return
        by_key = {key: model for model, key in models.items()}  # One model under two labels has one set of trials.
        for key, model in by_key.items():
            limit = self._settings.concurrency or (
                self._cluster.threads if self._cluster else model.backend.concurrency
            )
            self.meter.throttles |= dict.fromkeys((each for each in models if models[each] == key), Throttle(limit))
            if plan.suite.max_concurrency:  # Leave each other model a place.
                limit = min(limit, max(1, plan.suite.max_concurrency - len(by_key) + 1))
            conditions = [index for index, arm in enumerate(plan.arms) if models[arm.model] == key]
            yield _Lane(conditions, asyncio.Semaphore(limit))

    async def run(self) -> None:
        try:
            cluster = self._cluster or contextlib.nullcontext()
            async with self._plan.suite.running(), cluster, asyncio.TaskGroup() as group:
                for lane in self._lanes:
                    group.create_task(self._run_lane(lane))
        except ExceptionGroup as errors:
            error: BaseException = errors
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise error from None

    def _count_to_do(self, lane: _Lane) -> None:
        slots = wanted(self._plan, lane.conditions, self._held)
        to_do = sum(slot.keys.trial not in self._held.scored for slot in slots)
        self.progress.total += to_do - lane.to_do
        lane.to_do = to_do

    async def _run_lane(self, lane: _Lane) -> None:
        going = None
        for stage in stages(self._plan, lane.conditions, self._held):
            if going not in (None, stage.conditions):  # A level has stopped.
                self._count_to_do(lane)
            going = stage.conditions
            await self._run_slots(lane, self._plan.trials(*stage))

    async def _run_slots(self, lane: _Lane, slots: Iterable[Slot]) -> None:
        async with asyncio.TaskGroup() as group:
            for index, slot in enumerate(self._untried_first(slots)):
                if index % 1000 == 0:
                    await asyncio.sleep(0)  # Skipping finished trials must not starve the loop.
                if (need := self._plan.need(slot, self._held)) is Need.NOTHING:
                    continue
                await lane.room.acquire()
                if self._may_start(lane, slot, need):
                    group.create_task(self._run_slot(lane, slot, need))
                else:
                    lane.room.release()

    def _may_start(self, lane: _Lane, slot: Slot, need: Need) -> bool:
        if lane.untried.gave_up or self._streak(lane, slot).gave_up or self.meter.code_was_edited():
            return False
        return need is not Need.TRIAL or self.meter.may_buy()  # What costs nothing goes on at the cap.

    def _streak(self, lane: _Lane, slot: Slot) -> _Streak:
        return lane.retried if slot.keys.trial in self._held.unscored else lane.untried

    def _untried_first(self, slots: Iterable[Slot]) -> Iterator[Slot]:
        """Then those that failed before, the longest ago first, so that each gets its turn."""
        failed = []
        for slot in slots:
            if slot.keys.trial in self._held.unscored and not self._plan.suite.tasks_in_order:
                failed.append(slot)
            else:
                yield slot
        yield from sorted(failed, key=lambda slot: self._held.unscored[slot.keys.trial])

    async def _run_slot(self, lane: _Lane, slot: Slot, need: Need) -> None:
        # Drawing an attempt again until the scorer copes would inflate the score.
        scorer_failed = self._held.unscored.get(slot.keys.trial, (0, ""))[1] == "scorer_error"
        turn = self._plan.suite.turn_of(self._plan.suite.tasks[slot.task])
        one_at_a_time = contextlib.nullcontext() if turn is None else self._turns[turn]
        try:
            async with one_at_a_time, self._room_in_suite:
                trial = await self._carry_out(slot, need, may_buy=not scorer_failed)
            if self.meter.code_was_edited():
                return
            if trial.status in SCORED or not scorer_failed:
                preamble = self._plan.offer(slot).preamble_json
                number = await self._clerk.do(self._store.add_trial, slot.keys, trial, preamble)
                self._note_in(self._streak(lane, slot), slot, trial)
                self._held.add(number, slot.keys.trial, trial.status, trial.score)
            self.progress.done += 1
            if trial.status in SCORED:
                lane.to_do -= 1
            else:
                self.progress.unscored += 1
        except Stopped:
            pass
        finally:
            lane.room.release()

    async def _carry_out(self, slot: Slot, need: Need, may_buy: bool) -> Trial:
        plan, keys, attempt = self._plan, slot.keys, None
        if need is Need.SCORING:
            attempt = await self._clerk.do(self._store.trial, self._held.attempts[keys.conversation, keys.code])
        model, judges = plan.arms[slot.condition].model, plan.snapshot.judges
        work = Work(plan.job(slot), model, keys.conversation, plan.draw(slot), judges, attempt, may_buy)
        return await self._cluster.carry_out(work) if self._cluster else await carry_out(work, self.meter)

    def _note_in(self, streak: _Streak, slot: Slot, trial: Trial) -> None:
        if trial.status in SCORED:
            streak.tasks.clear()
            return
        streak.tasks.append(slot.task)
        if len(streak.tasks) >= GIVE_UP_AFTER and len(set(streak.tasks)) >= min(GIVE_UP_TASKS, len(self._plan.order)):
            streak.gave_up = True
            label = self._plan.arms[slot.condition].model.label
            self.progress.stop(f"{GIVE_UP_AFTER} trials in a row got no score ({label})")
