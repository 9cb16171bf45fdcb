"""The one budget: what has been spent, and whether another request may be sent."""

from __future__ import annotations

import math
from dataclasses import dataclass

from corral_nb.models.model import Model


class Stopped(Exception):
    """This trial may send no further request, and is not stored. The replies that it has are."""


@dataclass
class Budget:
    spent: float = 0.0  # Dollars.
    is_unknown: bool = False  # Whether `spent` lacks some request.

    def add(self, cost: float) -> None:
        if math.isnan(cost):
            self.is_unknown = True
        else:
            self.spent += cost

    def refusal(self, max_cost: float | None, *, reserved: float = 0.0) -> str | None:
        """Why no further request may be sent, if so."""
        if max_cost is None:
            return None
        if self.is_unknown:
            return "a reply came without token counts or a price, so max_cost cannot be kept"
        return f"it reached max_cost (${max_cost:g})" if self.spent + reserved >= max_cost else None


def require_price(model: Model, max_cost: float | None) -> None:
    if max_cost is not None and math.isnan(model.cost(1, 1)):
        raise ValueError(
            f"max_cost cannot be kept, since the price of {model.label} is unknown. Give it as "
            "cn.Model(..., price=(input, output)), in dollars for a million tokens."
        )
