"""The one scheduler: finds what a plan's trials need, has them executed in order, and stores each as it ends."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from corral_nb.agent.loop import Job
from corral_nb.background import background_loop, submit
from corral_nb.models.throttle import Throttle
from corral_nb.store.records import SCORED, Trial
from corral_nb.store.writer import StoreWriter
from corral_nb.study.broken_tools import BrokenToolGuard
from corral_nb.study.executors import executor_for
from corral_nb.study.isolation import LeftoverGuard, OverlapGuard, TurnGuard
from corral_nb.study.plan import Plan, Slot
from corral_nb.study.plan_writer import PlanWriter
from corral_nb.study.prompt_cache import PrefixQueue
from corral_nb.study.reply_cache import StudyReplyCache, is_asked_again
from corral_nb.study.stored_trials import Need, StoredTrials
from corral_nb.study.trial import Execution, Guard, Noisy, Spoiled, as_stored, watched_by

GIVE_UP_AFTER = 50  # Trials of one model in a row without a score,
GIVE_UP_TASKS = 5  # if they span this many tasks: one task that always fails says nothing of the others.
NEW, FAILED, STORED = "new", "failed", "stored"  # What earlier runs made of a trial. They run in this order.


@dataclass
class _Lane:
    """The conditions of one model. Each has a lane of its own, so that a slow model holds up no other."""

    conditions: list[int]
    room: asyncio.Semaphore
    model_key: str = ""
    total: int = 0
    # The tasks of its latest trials without a score. By kind, so that trials that always fail block no new one.
    streaks: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    given_up: set[str] = field(default_factory=set)
    prefixes: PrefixQueue = field(default_factory=PrefixQueue)


class Scheduler:
    """`scored` has, by key, the number of each trial that the run has scored, in this plan or an earlier one."""

    ended: concurrent.futures.Future[None]

    def __init__(
        self, plan: Plan, writer: StoreWriter, cache: StudyReplyCache, scored: dict[str, int], note: Any
    ) -> None:
        self._plan, self._writer, self._scored, self._settings = plan, writer, scored, plan.settings
        self.store, self.cache, self.progress = writer.store, cache, cache.progress
        self._earlier = StoredTrials(plan, writer.store)
        self._task: asyncio.Task[None] | None = None
        self._is_cancelled = False
        self._scores: dict[str, float] = {}  # By key, of the trials that have ended in this run.
        self._noise: Noisy | None = None  # Once one is known, no further stored trial is replayed.
        self._executor = executor_for(self._settings.executor, plan.suite, cache)
        self._lanes = list(self._make_lanes())
        replayed_calls = sum(self._count_trials(lane) for lane in self._lanes)
        self.progress.replayed_calls += replayed_calls
        turns = TurnGuard(plan.suite)
        self._guards = list(self._make_guards(turns, repeats_calls=replayed_calls > 0))
        self._run_trial = watched_by(self._guards, self._executor.run_trial)
        self._run_in_turn = watched_by([turns], self._executor.run_trial)
        cache.on_reply = self._release_prefix
        with writer.store.transaction():
            self.plan_writer = PlanWriter(plan, self._earlier, writer.store, note)

    def start(self) -> None:
        """On the background loop. At its end the writer is closed."""
        self.ended = submit(self._run_and_close())

    def cancel(self) -> None:
        """From any thread."""

        def cancel() -> None:
            if self._task and not self._task.cancelling():
                self._task.cancel()

        self._is_cancelled = True
        background_loop().call_soon_threadsafe(cancel)

    async def _run_and_close(self) -> None:
        try:
            if not self._is_cancelled:
                self._task = asyncio.ensure_future(self._run())
                with contextlib.suppress(asyncio.CancelledError):
                    await self._task
        finally:
            try:
                await self._writer.do(self.plan_writer.end)
            finally:
                await self._writer.close()

    def _make_guards(self, turns: TurnGuard, *, repeats_calls: bool) -> Iterator[Guard]:
        """The outermost first."""
        suite, agent = self._plan.suite, self._settings.agent
        yield from agent.guards(suite, self._step_aside)
        if repeats_calls and agent.leaves_calls_to_us and suite.schedule.are_independent and not self._settings.replay:
            yield BrokenToolGuard(self._stored_jobs, self._stop)
        yield turns
        calls_meet = suite.executes_calls and agent.leaves_calls_to_us and self._executor.shares_memory
        if calls_meet and not suite.keeps_trials_apart:
            yield OverlapGuard(self._executor.run_trial)
        if suite.may_read_leftovers:
            yield LeftoverGuard(suite.scorer, self._executor.run_trial)

    async def _stored_jobs(self) -> AsyncIterator[Job]:
        """Those whose stored trial made calls."""
        for slot in self._plan.slots(range(len(self._plan.conditions)), self._plan.order):
            if (row := self._earlier.attempt(slot)) and row.calls:
                yield self._plan.job(slot, await self._writer.do(self.store.trial, row.number))

    def _stop(self, reason: str, cure: str) -> None:
        self.progress.stop(reason, cure)
        self.cache.is_stopped = True

    def _release_prefix(self, key: str) -> None:
        for lane in self._lanes:
            lane.prefixes.release(key)

    async def _step_aside(self, job: Job, seconds: float) -> None:
        if not self._plan.suite.schedule.are_independent:
            return await asyncio.sleep(seconds)
        lane = next(lane for lane in self._lanes if lane.model_key == self._plan.model_keys[job.model])
        lane.room.release()
        await asyncio.sleep(seconds)
        await lane.room.acquire()

    def _make_lanes(self) -> Iterator[_Lane]:
        plan, keys = self._plan, self._plan.model_keys
        if not plan.suite.schedule.are_independent:
            yield _Lane(list(range(len(plan.conditions))), asyncio.Semaphore(1))
            return
        by_key = {key: model for model, key in keys.items()}  # One model under two labels has one set of trials.
        for key, model in by_key.items():
            limit = self._settings.concurrency or self._executor.threads or model.backend.concurrency
            self.cache.throttles |= dict.fromkeys([twin for twin in keys if keys[twin] == key], Throttle(limit))
            if plan.suite.max_concurrency:  # Leave each other model a place.
                limit = min(limit, max(1, plan.suite.max_concurrency - len(by_key) + 1))
            conditions = [index for index, condition in enumerate(plan.conditions) if keys[condition.model] == key]
            yield _Lane(conditions, asyncio.Semaphore(limit), key)

    def _count_trials(self, lane: _Lane) -> int:
        """Bring the total up to date, and return the tool calls that the lane's replays repeat."""
        total = calls = 0
        for slot in self._plan.wanted(lane.conditions, self._score_of):
            total += 1
            if (stored := self._earlier.attempt(slot)) and self._is_replayed(slot):
                calls += stored.calls
        self.progress.total += total - lane.total
        lane.total = total
        return calls if self._plan.suite.executes_calls else 0

    def _score_of(self, slot: Slot) -> float | None:
        return self._scores.get(slot.key)

    def _is_replayed(self, slot: Slot) -> bool:
        return self._earlier.need(slot) is Need.REPLAY and not self._is_own(slot)

    def _is_own(self, slot: Slot) -> bool:
        """Whether an earlier plan of this run has scored it."""
        return slot.key in self._scored and self._plan.suite.schedule.are_independent

    async def _run(self) -> None:
        try:
            await self._run_lanes()
            for guard in self._guards:
                guard.end()
        except Spoiled:
            self._scored.clear()
            await self._writer.do(self.plan_writer.discard)
            raise
        if noise := self._noise:
            raise RuntimeError(
                f"The stored trials cannot be checked: {noise}. The missing trials are finished. Give the study "
                "replay=False to keep the stored ones, or replay=True to ask the model anew wherever something differs."
            )

    async def _run_lanes(self) -> None:
        try:
            async with self._plan.suite.running(), self._executor.running(), asyncio.TaskGroup() as group:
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
            await self._run_stage(lane, self._new_first(self._plan.slots(conditions, tasks)))

    async def _run_stage(self, lane: _Lane, slots: Iterable[Slot]) -> None:
        queue = lane.prefixes.in_order(slots, self._prefix_to_wait_for)
        async with asyncio.TaskGroup() as group, contextlib.aclosing(queue):
            for index in itertools.count():
                if index % 1000 == 0:
                    await asyncio.sleep(0)  # Skipping trials must not starve the loop.
                await lane.room.acquire()  # First, since which trial is best depends on the replies until then.
                if (slot := await anext(queue, None)) is None:
                    return lane.room.release()
                if self._may_start(lane, slot):
                    group.create_task(self._run_slot(lane, slot))
                else:
                    self._leave(lane, slot)

    def _leave(self, lane: _Lane, slot: Slot) -> None:
        lane.prefixes.release(slot.key)
        lane.room.release()

    def _prefix_to_wait_for(self, slot: Slot) -> str | None:
        preamble = self._plan.preamble_of(slot)
        may_wait = preamble.is_cacheable and self._plan.suite.schedule.are_independent
        return preamble.digest if may_wait and self._kind(slot) != STORED and not self._is_own(slot) else None

    def _kind(self, slot: Slot) -> str:
        if self._earlier.attempt(slot):
            return STORED
        return FAILED if slot.key in self._earlier.failures else NEW

    def _new_first(self, slots: Iterable[Slot]) -> Iterator[Slot]:
        """Then those that failed before, the longest ago first so that each gets its turn, and then the stored ones."""
        later: dict[str, list[Slot]] = {FAILED: [], STORED: []}
        for slot in slots:
            kind = self._kind(slot)
            if kind == NEW or not self._plan.suite.schedule.are_independent or self._is_own(slot):
                yield slot
            else:
                later[kind].append(slot)
        yield from sorted(later[FAILED], key=lambda slot: self._earlier.failures[slot.key])
        yield from later[STORED]

    def _may_start(self, lane: _Lane, slot: Slot) -> bool:
        kind = self._kind(slot)
        if self._is_own(slot):
            return True
        if self.cache.is_stopped or kind in lane.given_up or (kind == FAILED and NEW in lane.given_up):
            return False
        if self._noise and self._is_replayed(slot):
            self._take_stored_score(slot)
            return False
        is_replay = slot.key in self.cache.answered or kind == STORED  # Those go on at the cap.
        return is_replay or self.cache.may_send()

    def _take_stored_score(self, slot: Slot) -> None:
        """For the planned looks, where this run has no score of its own to give."""
        if stored := self._earlier.attempt(slot):
            self._scores[slot.key] = math.nan if stored.score is None else stored.score

    async def _run_slot(self, lane: _Lane, slot: Slot) -> None:
        try:
            if self._is_own(slot):
                number = self._scored[slot.key]
                execution = Execution(await self._writer.do(self._writer.store.trial, number))
                await self._keep(lane, slot, execution, number, is_executed=self._settings.replay is not False)
            else:
                await self._do_what_it_needs(lane, slot)
        finally:
            self._leave(lane, slot)

    async def _do_what_it_needs(self, lane: _Lane, slot: Slot) -> None:
        row, need = self._earlier.attempt(slot), self._earlier.need(slot)
        stored = await self._writer.do(self._writer.store.trial, row.number) if row else None
        job = self._plan.job(slot, stored)
        is_executed = not (stored and need in (Need.NOTHING, Need.SCORING) and self._fits(stored, job))
        if is_executed:
            job = dataclasses.replace(job, stored=None) if is_asked_again(job.model) else job
            execution = await self._run_trial(job, self._settings.agent.act)
        elif stored and need is Need.NOTHING:
            execution = Execution(stored)
        else:
            execution = await self._run_in_turn(job, as_stored)
        if isinstance(execution.cut_short_by, Noisy):
            self._noise = self._noise or execution.cut_short_by
        number = None
        if row and stored and not execution.cut_short_by and execution.trial.came_out_as(stored):
            # Under a suite's new version it needs a new row, which says that it holds for that version.
            number = row.number if self._plan.origin in (None, row.origin) else None
        await self._keep(lane, slot, execution, number, is_executed=is_executed)

    async def _keep(
        self, lane: _Lane, slot: Slot, execution: Execution, number: int | None, *, is_executed: bool
    ) -> None:
        """`number` is that of a stored trial that came out the same."""
        trial = execution.trial
        if execution.cut_short_by:
            if execution.diverged:
                await self._writer.do(self.plan_writer.outdate, slot)
            elif self._noise:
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
        if trial.status == "agent_error":
            self.progress.agent_errors.append(trial.error or "")
        if trial.status in SCORED:
            self._scored[slot.key] = number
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

    def _fits(self, stored: Trial, job: Job) -> bool:
        """Whether the agent would have ended in the same way in today's mode, and under today's limit."""
        was_first_reply = stored.ended and stored.steps and (stored.steps[-1]["calls"] or stored.steps[-1]["error"])
        if job.suite.mode == "first_reply":
            goes_on = [
                job.suite.is_looking_up(job.task, stored.steps[: index + 1]) for index in range(len(stored.steps))
            ]
            if goes_on and (not all(goes_on[:-1]) or goes_on[-1] == stored.ended):
                return False
        elif was_first_reply and self._settings.agent.leaves_calls_to_us:
            return False
        max_steps = self._settings.max_steps
        ran_out = not stored.ended and stored.status in ("max_steps", "scorer_error")
        return len(stored.steps) == max_steps if ran_out else len(stored.steps) <= max_steps
