"""The one ledger. Every request is entered before it is sent and when it ends, and the cap goes by it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from corral_nb.models.model import Model
from corral_nb.results.formatting import dollars


class Stopped(Exception):
    """This trial may send no further request, and is not stored. The replies that it has are."""


class Hold(NamedTuple):
    """A request that is about to be sent. It counts at its estimate until it is settled, if it ever is."""

    ticket: str
    model: str
    estimate: float


class Settlement(NamedTuple):
    """How a request ended. If nobody knows what it cost, as after a timeout, its hold stands."""

    ticket: str
    cost: float | None
    was_refused: bool = False


@dataclass
class Ledger:
    """In dollars, for one piece of work."""

    cap: float | None = None
    spent: float = 0.0  # With what the work's earlier runs spent.
    requests: int = 0  # Of this run, less those that were refused.
    lacks_a_price: bool = False
    under_way: dict[str, Hold] = field(default_factory=dict)
    _dearest: dict[str, float] = field(default_factory=dict)  # By model, of its answered requests.

    def post(self, entry: Hold | Settlement) -> None:
        if isinstance(entry, Hold):
            # A model that has reasoned at length may do so again.
            estimate = max(entry.estimate, self._dearest.get(entry.model, 0.0))
            self.under_way[entry.ticket] = entry._replace(estimate=estimate)
            return
        hold = self.under_way.pop(entry.ticket)
        cost = hold.estimate if entry.cost is None else entry.cost
        self.requests += not entry.was_refused
        if math.isnan(cost):
            self.lacks_a_price = True
            return
        self.spent += cost
        if entry.cost:
            self._dearest[hold.model] = max(self._dearest.get(hold.model, 0.0), cost)

    @property
    def at_most(self) -> float:
        """What would stand if the process ended now."""
        return self.spent + sum(hold.estimate for hold in self.under_way.values() if not math.isnan(hold.estimate))

    @property
    def refusal(self) -> str | None:
        """Why no further request may be sent, if so."""
        if self.cap is None:
            return None
        if self.lacks_a_price:
            return "a reply came without a price, so max_cost cannot be kept"
        if self.spent < self.cap:
            return None
        return f"it reached max_cost (${self.cap:g}), with {dollars(self.spent)} spent"

    @property
    def must_wait(self) -> bool:
        """Whether the requests under way may use up what is left."""
        if self.cap is None or not self.under_way:
            return False
        likely = sum(self._dearest.get(hold.model, hold.estimate) for hold in self.under_way.values())
        return self.spent + likely >= self.cap


def require_price(model: Model, max_cost: float | None) -> None:
    if max_cost is not None and math.isnan(model.cost(1, 1)):
        raise ValueError(
            f"max_cost cannot be kept, since the price of {model.label} is unknown. Give it as "
            "cn.Model(..., price=(input, output)), in dollars for a million tokens."
        )
