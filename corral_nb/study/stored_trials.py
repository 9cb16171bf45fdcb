"""What the study file already holds of a plan, and so what each of its trials needs."""

from __future__ import annotations

from enum import Enum, auto

from corral_nb.store.records import SCORED
from corral_nb.store.store import Store, TrialRow
from corral_nb.study.plan import Plan, Slot
from corral_nb.study.reply_cache import is_asked_again


class Need(Enum):
    TRIAL = auto()  # The model is asked.
    REPLAY = auto()  # The tools and the scorer are executed on stored replies.
    SCORING = auto()  # The stored attempt is scored again.
    NOTHING = auto()  # The stored trial is taken as it is.


class StoredTrials:
    def __init__(self, plan: Plan, store: Store) -> None:
        self._plan = plan
        self.plan_number = store.find_plan(plan.digest)  # 0 if it has never been started.
        self.in_plan = store.plan_trials(self.plan_number)  # By position.
        self.attempts: dict[str, TrialRow] = {}  # By key: the latest trial in which the agent came to an end.
        self.failures: dict[str, int] = {}  # By key: the number of the latest trial that an outage ended.
        for key, row in store.trials_by_conversation():
            if plan.maker and row.origin != plan.maker:  # Another agent's. Only its replies are shared.
                continue
            if _is_attempt(row):
                self.attempts[key] = row
            else:
                self.failures[key] = row.number

    def attempt(self, slot: Slot) -> TrialRow | None:
        """The plan's own if it has one, since another plan may have run other tools on the same replies."""
        own = self.in_plan.get(self._plan.position(slot.condition, slot.task, slot.repeat))
        return own if own and _is_attempt(own) else self.attempts.get(slot.key)

    def score(self, slot: Slot) -> float | None:
        """As the plan has it: NaN for a trial with no score, and None if it has no trial."""
        row = self.in_plan.get(self._plan.position(slot.condition, slot.task, slot.repeat))
        return row and (float("nan") if row.score is None else row.score)

    def need(self, slot: Slot) -> Need:
        plan, stored = self._plan, self.attempt(slot)
        if stored is None or (stored.status == "context_overflow" and not stored.calls):
            return Need.TRIAL
        if plan.suite.trusts_stored_trials and stored.origin == plan.origin and stored.status in SCORED:
            return Need.NOTHING
        if is_asked_again(plan.conditions[slot.condition].model):
            return Need.TRIAL
        if plan.settings.replay is not False or not plan.suite.executes_calls:
            return Need.REPLAY
        if not plan.suite.has_state(plan.tools_of(slot)):
            return Need.SCORING
        return Need.NOTHING if stored.status in SCORED else Need.REPLAY  # Only a replay can give its scorer the state.


def _is_attempt(row: TrialRow) -> bool:
    return row.status in SCORED or row.status == "scorer_error"
