"""How far a run has come, and showing that on a tqdm bar."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from typing import Any

from corral_nb.models.model import Model
from corral_nb.models.throttle import Throttle
from corral_nb.results.formatting import counted, dollars


@dataclass
class Progress:
    """How far a run has come.

    Attributes:
        total: The trials that it has to do, replays too. It falls as levels stop early.
        done: Those that have ended.
        unscored: Those of them that have no score.
        cost: The dollars that this run has spent.
        stopped_because: Why it stopped early, if it did.
    """

    total: int = 0
    done: int = 0
    unscored: int = 0
    cost: float = 0.0
    unpriced: bool = False  # Whether `cost` lacks some request.
    started: float = field(default_factory=time.monotonic)
    stopped_because: str | None = None
    cure: str = ""  # What to do about that.
    doing: str = ""  # Which of its plans is under way, if it has several.
    requests: int = 0  # Those that may be billed: the ones that were answered, timed out or were abandoned.
    replayed_calls: int = 0  # The tool calls that its replays repeat.
    failed_replays: list[str] = field(default_factory=list)  # The outage of each. They keep their stored scores.
    agent_errors: list[str] = field(default_factory=list, repr=False)  # Each traceback of the user's own agent.
    throttles: dict[Model, Throttle] = field(default_factory=dict, repr=False)

    @property
    def waiting(self) -> dict[str, str]:
        """Why each model that is being waited for is, by its label."""
        return {model.label: why for model, throttle in list(self.throttles.items()) if (why := throttle.waiting)}

    @property
    def seconds_left(self) -> float:
        if not self.done:
            return math.nan
        return (time.monotonic() - self.started) / self.done * (self.total - self.done)

    def stop(self, reason: str, cure: str = "Run again to go on.") -> None:
        """The first reason stands."""
        if not self.stopped_because:
            self.stopped_because, self.cure = reason, cure

    def draw(self, bar: Any) -> None:
        """On a tqdm bar, and only what has changed: an update of nothing would spoil its rate."""
        if bar.disable:
            return
        bar.total = self.total
        waits = [f"{label}: {why}" for label, why in self.waiting.items()]
        postfix = "; ".join(filter(None, [self.doing, *waits, dollars(self.cost) if self.cost else ""]))
        if postfix != (bar.postfix or ""):
            bar.set_postfix_str(postfix)
        if self.done != bar.n:
            bar.update(self.done - bar.n)

    def failure_notes(self) -> list[str]:
        notes = []
        if self.stopped_because:
            notes.append(f"The run stopped early: {self.stopped_because}. {self.cure}")
        if causes := self.failed_replays:
            trials = counted(len(causes), "stored trial")
            notes.append(f"{trials} could not be replayed, so the earlier scores stand unchecked. {causes[0]}")
        if errors := self.agent_errors:
            notes.append(f"The agent failed in {counted(len(errors), 'trial')}, which score 0. The first:\n{errors[0]}")
        return notes
