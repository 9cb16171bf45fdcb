"""Put a run's trials in its plan. Once a stored trial no longer holds, the run becomes a new plan."""

from __future__ import annotations

import json
from typing import Any

from corral_nb.store.records import SCORED, Trial
from corral_nb.store.store import Place, Store, TrialRow
from corral_nb.study.plan import Plan, Slot
from corral_nb.study.record import describe
from corral_nb.study.scorer_digest import scorer_digests, unchanged
from corral_nb.study.stored_trials import StoredTrials


class PlanWriter:
    """Every method writes, and must be called inside one of the store's transactions."""

    def __init__(self, plan: Plan, earlier: StoredTrials, store: Store, note: Any) -> None:
        self._plan, self._store = plan, store
        self.number = earlier.plan_number or store.add_plan(plan.digest, describe(plan))
        self._earlier = earlier.in_plan  # What the plan held before this run. Empty once the run has its own.
        self._own: list[tuple[Slot, int]] = []  # This run's trials, with their numbers.
        self._written: list[int] = []
        self._taken: set[int] = set()  # The positions of those that it took without executing their tools,
        # and of all that the plan has a score for without this run having executed them.
        self._unreplayed = {position for position, row in self._earlier.items() if row.status in SCORED}
        self._has_scored = False
        self._scorer = scorer_digests(plan.suite.scorer)
        self.start = store.add_start(self.number, len(self._unreplayed), note)

    def add(self, slot: Slot, trial: Trial, number: int | None, *, is_executed: bool, diverged: bool) -> int | None:
        """Return the trial's number, or None if the plan keeps its stored score instead.

        `number` is given if the file has this very trial already.
        """
        positions = [self._plan.position(condition, slot.task, slot.repeat) for condition in slot.conditions]
        earlier = self._earlier.get(positions[0])
        had_score = earlier is not None and earlier.status in SCORED
        if number is None:
            preamble, origin = self._plan.preamble_of(slot).json, self._plan.origin
            number = self._store.add_trial(slot.key, trial, preamble, origin, diverged=diverged)
            self._written.append(number)
        self._own.append((slot, number))
        if earlier and had_score and not diverged and _is_outage(trial, earlier):
            return None
        if earlier is None or earlier.number != number:
            if had_score:
                self.start_new_plan()
            self._store.put_in_plan(self.number, self._places(slot, number))
        if is_executed:
            self._unreplayed.difference_update(positions)
        elif trial.status in SCORED:
            self._unreplayed.update(positions)
            self._taken.update(positions)
        if trial.status in SCORED and not self._has_scored:
            self._has_scored = True
            self._store.update_start(self.start, scored=1)
        return number

    def outdate(self, slot: Slot) -> None:
        """Learn that a stored trial no longer holds, though the run could not finish a new one."""
        earlier = self._earlier.get(self._plan.position(slot.condition, slot.task, slot.repeat))
        if earlier is not None and earlier.status in SCORED:
            self.start_new_plan()
            self._store.update_start(self.start, scored=1)  # So that readers are not shown the outdated plan.

    def start_new_plan(self) -> None:
        """It takes this run's trials with it, so that neither plan mixes two versions of the tools."""
        self._leave_plan()
        self.number, self._earlier = self._store.add_plan(self._plan.digest, describe(self._plan)), {}
        self._store.put_in_plan(self.number, self._own_places())
        self._unreplayed = set(self._taken)
        self._store.update_start(self.start, plan=self.number, unreplayed=len(self._unreplayed))

    def discard(self) -> None:
        """Keep no trial of this run, and show no earlier score as today's. The replies stay."""
        self._leave_plan()
        self._store.remove_trials(self._written)
        self._own, self._written, self._taken, self._unreplayed = [], [], set(), set()
        if self._earlier:
            self.start_new_plan()
        self._store.update_start(self.start, scored=0)

    def end(self) -> None:
        if not (self._earlier and self._unreplayed):  # Else some of its scores are an earlier scorer's.
            self._store.update_start(self.start, scorer=json.dumps(unchanged(self._scorer, self._plan.suite.scorer)))
        self._store.update_start(self.start, unreplayed=len(self._unreplayed))

    def _leave_plan(self) -> None:
        """Leave the plan as it was before this run."""
        places = self._own_places()
        self._store.take_from_plan(self.number, [place.position for place in places])
        held = [place for place in places if place.position in self._earlier]
        self._store.put_in_plan(
            self.number, [place._replace(trial=self._earlier[place.position].number) for place in held]
        )

    def _own_places(self) -> list[Place]:
        return [place for slot, number in self._own for place in self._places(slot, number)]

    def _places(self, slot: Slot, number: int) -> list[Place]:
        task, repeat = slot.task, slot.repeat
        return [
            Place(self._plan.position(condition, task, repeat), condition, task, repeat, number)
            for condition in slot.conditions
        ]


def _is_outage(trial: Trial, earlier: TrialRow) -> bool:
    """Whether a replay failed for a cause that says nothing of the stored trial. Only an overflow is asked again."""
    return trial.status == "setup_error" or (trial.status == "provider_error" and earlier.status == "context_overflow")
