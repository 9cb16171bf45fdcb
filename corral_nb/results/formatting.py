"""Numbers and lists as the verdict, the tables and the methods write them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from corral_nb.store.records import Condition

MOST_NAMED = 8


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str], *, most: int = MOST_NAMED) -> str:
    items = list(names)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def named(condition: Condition, axes: Sequence[str]) -> str:
    return " / ".join(getattr(condition, axis) for axis in axes)


def number(value: float, *, places: int = 2, signed: bool = False) -> str:
    """Empty if unknown. What rounds to 0 has no sign."""
    if math.isnan(value):
        return ""
    value = round(float(value), places) + 0.0  # numpy rounds some halves the other way.
    return f"{value:+,.{places}f}" if signed and value else f"{value:,.{places}f}"


def dollars(cost: float) -> str:
    return "cost unknown" if math.isnan(cost) else f"${cost:,.{4 if 0 < cost < 0.01 else 2}f}"


def interval(low: float, high: float, *, places: int = 2, signed: bool = True) -> str:
    if math.isnan(low):
        return ""
    return f"({number(low, places=places, signed=signed)} to {number(high, places=places, signed=signed)})"
