"""What a run has bought, and whether it may buy more."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field

from corral_nb.models.model import Model
from corral_nb.models.throttle import Throttle
from corral_nb.store.store import Replies, Store
from corral_nb.study.clerk import Clerk
from corral_nb.study.keys import Snapshot
from corral_nb.study.replay import Desk, Purchase, Stopped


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
    requests: int = 0  # Replies bought.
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

    def stop(self, reason: str) -> None:
        """The first reason stands."""
        self.stopped_because = self.stopped_because or reason


class Meter(Desk):
    def __init__(
        self, store: Store, clerk: Clerk, progress: Progress, max_cost: float | None, snapshot: Snapshot
    ) -> None:
        super().__init__()
        self._store, self._clerk, self._progress, self.max_cost = store, clerk, progress, max_cost
        self._snapshot, self._edited = snapshot, False

    def code_was_edited(self) -> bool:
        """A cell may be run while a study goes. What ends after that could be of either version, so it is not kept."""
        if not self._edited and (name := self._snapshot.edited()):
            self._edited = True
            self._progress.stop(f"{name} was changed while it ran")
        return self._edited

    async def replies(self, conversation: str) -> Replies:
        return await self._clerk.do(self._store.replies, conversation)

    def may_buy(self) -> bool:
        """Ask only for a request that is wanted, since a refusal is the reason that the run gives for stopping."""
        if self.max_cost is None:
            return True
        if self._progress.unpriced:
            self._progress.stop("a reply came without token counts or a price, so max_cost cannot be kept")
            return False
        if self._progress.cost >= self.max_cost:
            self._progress.stop(f"it reached max_cost (${self.max_cost:g})")
            return False
        return True

    async def allow(self) -> None:
        if self.code_was_edited() or not self.may_buy():
            raise Stopped

    async def record(self, purchase: Purchase) -> None:
        self._progress.requests += 1
        if math.isnan(purchase.cost):
            self._progress.unpriced = True
        else:
            self._progress.cost += purchase.cost
        if purchase.reply is not None and not (self._snapshot.has_function_models and self.code_was_edited()):
            await self._clerk.do(self._store.add_reply, purchase.conversation, purchase.request, purchase.reply)
