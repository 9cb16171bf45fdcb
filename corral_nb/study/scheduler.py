"""The one scheduler: does what a plan's trials need, within the limits, and stores each as it ends."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from corral_nb.agent.loop import Job
from corral_nb.models.throttle import Throttle
from corral_nb.store.records import SCORED, Trial
from corral_nb.study.history import History, Need
from corral_nb.study.isolation import Disturbed, LeftoverCheck, OverlapCheck
from corral_nb.study.plan import Plan, Slot
from corral_nb.study.plan_writer import PlanWriter
from corral_nb.study.progress import Progress
from corral_nb.study.replay import Action, Execution, execute, execute_again, execute_and_pay, rescore
from corral_nb.study.reply_cache import RunState, StudyReplyCache, is_asked_again
from corral_nb.study.store_writer import StoreWriter

GIVE_UP_AFTER = 50  # Trials of one model in a row without a score,
GIVE_UP_TASKS = 5  # if they span this many tasks: one task that always fails says nothing of the others.
SECONDS_BETWEEN_EXECUTIONS = 1.0  # So that a clock has moved on.
NEW, FAILED, STORED = "new", "failed", "stored"  # What earlier runs made of a trial. They run in this order.


@dataclass
class _Lane:
    """The conditions of one model. Each has a lane of its own, so that a slow model holds up no other."""

    conditions: list[int]
    room: asyncio.Semaphore
    total: int = 0
    # The tasks of its latest trials without a score. By kind, so that trials that always fail block no new one.
    streaks: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    given_up: set[str] = field(default_factory=set)


class Scheduler:
    def __init__(self, plan: Plan, writer: StoreWriter, state: RunState) -> None:
        self._plan, self._writer, self._state, self._settings = plan, writer, state, plan.settings
        self._history, self.progress = History(plan, writer.store), Progress()
        self.cache = StudyReplyCache(writer, state, self.progress, self._settings.max_cost)
        self._scores: dict[str, float] = {}  # By key, of the trials that have ended in this run.
        self._noisy_tool: str | None = None
        self._cluster = None
        if self._settings.executor is not None:
            from corral_nb.study.cluster import Cluster

            self._cluster = Cluster(self._settings.executor, plan.suite, self.cache)
        self._room_in_suite = asyncio.Semaphore(plan.suite.max_concurrency or 1 << 30)
        self._turns: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._overlaps = OverlapCheck(self._carry_out)
        self._leftovers = LeftoverCheck(plan.suite.scorer, self._carry_out) if plan.suite.may_read_leftovers else None
        self._lanes = list(self._make_lanes())
        for lane in self._lanes:
            self.progress.replayed_calls += self._count_trials(lane)
        with writer.store.transaction():
            self.plan_writer = PlanWriter(plan, self._history, writer.store, state.note)
        self.cache.start = self.plan_writer.start

    def _make_lanes(self) -> Iterator[_Lane]:
        plan, keys = self._plan, self._plan.model_keys
        if plan.suite.tasks_in_order:
            yield _Lane(list(range(len(plan.conditions))), asyncio.Semaphore(1))
            return
        by_key = {key: model for model, key in keys.items()}  # One model under two labels has one set of trials.
        for key, model in by_key.items():
            usual = self._cluster.threads if self._cluster else model.backend.concurrency
            limit = self._settings.concurrency or usual
            self.cache.throttles |= dict.fromkeys([twin for twin in keys if keys[twin] == key], Throttle(limit))
            if plan.suite.max_concurrency:  # Leave each other model a place.
                limit = min(limit, max(1, plan.suite.max_concurrency - len(by_key) + 1))
            conditions = [index for index, condition in enumerate(plan.conditions) if keys[condition.model] == key]
            yield _Lane(conditions, asyncio.Semaphore(limit))

    def _count_trials(self, lane: _Lane) -> int:
        """Bring the total up to date, and return the tool calls that the lane's replays repeat."""
        total = calls = 0
        for slot in self._plan.wanted(lane.conditions, self._score_of):
            total += 1
            if (stored := self._history.attempt(slot)) and self._need(slot) is Need.REPLAY:
                calls += stored.calls
        self.progress.total += total - lane.total
        lane.total = total
        return calls if self._plan.suite.mode == "agent" else 0

    def _score_of(self, slot: Slot) -> float | None:
        return self._scores.get(slot.key)

    def _need(self, slot: Slot) -> Need:
        return Need.NOTHING if self._is_own(slot) else self._history.need(slot)

    def _is_own(self, slot: Slot) -> bool:
        """Whether an earlier start that counts as this run has scored it."""
        return slot.key in self._state.scored and not self._plan.suite.tasks_in_order

    async def run(self) -> None:
        try:
            await self._run_lanes()
        except Disturbed:
            self._state.scored.clear()
            await self._writer.do(self.plan_writer.discard)
            raise
        if self._noisy_tool:
            raise RuntimeError(
                f"The stored trials cannot be checked: {self._noisy_tool} gave two different results for the same "
                "call, as a live service or a random draw does. The missing trials are finished. Give the study "
                "replay=False to keep the stored ones, or replay=True to ask the model anew wherever a result differs."
            )

    async def _run_lanes(self) -> None:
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

    async def _run_lane(self, lane: _Lane) -> None:
        going = None
        for conditions, tasks in self._plan.stages(lane.conditions, self._score_of):
            if going not in (None, conditions):  # A level has stopped.
                self._count_trials(lane)
            going = conditions
            async with asyncio.TaskGroup() as group:
                for index, slot in enumerate(self._new_first(self._plan.slots(conditions, tasks))):
                    if index % 1000 == 0:
                        await asyncio.sleep(0)  # Skipping trials must not starve the loop.
                    await lane.room.acquire()
                    if self._may_start(lane, slot):
                        group.create_task(self._run_slot(lane, slot))
                    else:
                        lane.room.release()

    def _kind(self, slot: Slot) -> str:
        if self._history.attempt(slot):
            return STORED
        return FAILED if slot.key in self._history.failures else NEW

    def _new_first(self, slots: Iterable[Slot]) -> Iterator[Slot]:
        """Then those that failed before, the longest ago first so that each gets its turn, and then the stored ones."""
        later: dict[str, list[Slot]] = {FAILED: [], STORED: []}
        for slot in slots:
            kind = self._kind(slot)
            if kind == NEW or self._plan.suite.tasks_in_order or self._is_own(slot):
                yield slot
            else:
                later[kind].append(slot)
        yield from sorted(later[FAILED], key=lambda slot: self._history.failures[slot.key])
        yield from later[STORED]

    def _may_start(self, lane: _Lane, slot: Slot) -> bool:
        kind = self._kind(slot)
        if self._is_own(slot):
            return True
        if self.cache.is_stopped or kind in lane.given_up or (kind == FAILED and NEW in lane.given_up):
            return False
        if self._noisy_tool and self._need(slot) is Need.REPLAY:
            self._take_stored_score(slot)
            return False
        return (
            slot.key in self._history.answered or kind == STORED or self.cache.may_send()
        )  # Replays go on at the cap.

    def _take_stored_score(self, slot: Slot) -> None:
        """For the planned looks, where this run has no score of its own to give."""
        if stored := self._history.attempt(slot):
            self._scores[slot.key] = math.nan if stored.score is None else stored.score

    async def _run_slot(self, lane: _Lane, slot: Slot) -> None:
        try:
            row, need = self._history.attempt(slot), self._need(slot)
            number = self._state.scored[slot.key] if self._is_own(slot) else row and row.number
            stored = await self._writer.do(self._writer.store.trial, number) if number else None
            if need in (Need.NOTHING, Need.SCORING) and stored and not _fits(stored, self._settings.max_steps):
                need = Need.REPLAY
            job = self._plan.job(slot, stored)
            if need is Need.NOTHING:
                execution = Execution(stored)
            elif need is Need.SCORING:
                execution = await self._in_turn(rescore, job)
            else:
                execution = await self._execute(lane, job)
            is_as_stored = bool(stored and execution.trial and execution.trial.came_out_as(stored))
            if row and row.server != self._plan.server and self._plan.server and not self._is_own(slot):
                is_as_stored = False  # A row of its own says that it holds for this version of the server.
            is_executed = need in (Need.TRIAL, Need.REPLAY) or (
                self._is_own(slot) and self._settings.replay is not False
            )
            await self._keep(lane, slot, execution, number if is_as_stored else None, is_executed)
        finally:
            lane.room.release()

    async def _execute(self, lane: _Lane, job: Job) -> Execution:
        if is_asked_again(job.model):
            job = dataclasses.replace(job, stored=None)
        if self._settings.replay:
            return await self._in_turn(execute_and_pay, job)
        first = await self._in_turn(execute, job)
        if not first.is_unconfirmed:
            return first
        await self._wait_a_second(lane)
        if self._noisy_tool and job.stored:
            return Execution()
        return await self._in_turn(execute_again, job, first.steps)

    async def _wait_a_second(self, lane: _Lane) -> None:
        if self._plan.suite.tasks_in_order:
            return await asyncio.sleep(SECONDS_BETWEEN_EXECUTIONS)
        lane.room.release()  # Others go on meanwhile.
        await asyncio.sleep(SECONDS_BETWEEN_EXECUTIONS)
        await lane.room.acquire()

    async def _in_turn(self, action: Action, job: Job, *arguments: Any) -> Execution:
        """Within the suite's limits, and watched for trials that disturb each other."""
        turn = job.suite.turn_of(job.task)
        one_at_a_time = contextlib.nullcontext() if turn is None else self._turns[turn]
        leftovers = (
            self._leftovers.around(job) if self._leftovers and action is not rescore else contextlib.nullcontext()
        )
        async with one_at_a_time, self._room_in_suite, self._overlaps.admit() as to_check, leftovers:
            execution = await self._carry_out(action, job, *arguments)
            # A worker gets its own copy of the tools' state, and may well answer otherwise than the next worker.
            is_local = action is not rescore and not self._cluster
            if is_local and execution.trial and _is_worth_checking(job, execution.trial):
                to_check.append(dataclasses.replace(job, stored=execution.trial))
        return execution

    async def _carry_out(self, action: Action, job: Job, *arguments: Any) -> Execution:
        if self._cluster:
            return await self._cluster.carry_out(action, job, *arguments)
        return await action(job, self.cache, *arguments)

    async def _keep(self, lane: _Lane, slot: Slot, execution: Execution, number: int | None, is_executed: bool) -> None:
        self._noisy_tool = self._noisy_tool or execution.noisy_tool
        if (trial := execution.trial) is None:
            if execution.diverged:
                await self._writer.do(self.plan_writer.outdate, slot)
            elif self._noisy_tool:
                self._take_stored_score(slot)
            return
        add = partial(self.plan_writer.add, is_executed=is_executed, diverged=execution.diverged)
        number = await self._writer.do(add, slot, trial, number)
        self._note_streak(lane, slot, trial)
        self.progress.done += 1
        if number is None:
            self._take_stored_score(slot)
            self.progress.failed_replays.append(trial.error or "")
            return
        self._scores[slot.key] = trial.score
        if trial.status in SCORED:
            self._state.scored[slot.key] = number
        else:
            self.progress.unscored += 1

    def _note_streak(self, lane: _Lane, slot: Slot, trial: Trial) -> None:
        kind = self._kind(slot)
        streak = lane.streaks[kind]
        if trial.status in SCORED or (kind == STORED and trial.status == "scorer_error"):  # Scoring again is free.
            streak.clear()
            return
        streak.append(slot.task)
        if len(streak) >= GIVE_UP_AFTER and len(set(streak)) >= min(GIVE_UP_TASKS, len(self._plan.order)):
            lane.given_up.add(kind)
            label = self._plan.conditions[slot.condition].model.label
            self.progress.stop(f"{GIVE_UP_AFTER} trials in a row got no score ({label})")


def _fits(stored: Trial, max_steps: int) -> bool:
    """Whether the agent would have ended in the same way under today's limit, and its calls were executed."""
    ran_out = not stored.ended and stored.status in ("max_steps", "scorer_error")
    return len(stored.steps) == max_steps if ran_out else len(stored.steps) <= max_steps


def _is_worth_checking(job: Job, trial: Trial) -> bool:
    """A server keeps its trials apart itself, and one that came out as stored was not disturbed."""
    if job.suite.mode != "agent" or job.suite.runs_on_server or trial.status not in ("ok", "max_steps"):
        return False
    return any(step["calls"] for step in trial.steps) and not (job.stored and trial.came_out_as(job.stored))
