"""Pair calls with expected calls, in any order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def all_matched(given: Sequence[Any], expected: Sequence[Any], fits: Callable[[Any, Any], bool]) -> bool:
    """Whether a one-to-one pairing exists. Taking the first fit for each can miss one, so this backtracks."""
    partner: dict[int, int] = {}

    def place(index: int, tried: set[int]) -> bool:
        for slot, wanted in enumerate(expected):
            if slot not in tried and fits(given[index], wanted):
                tried.add(slot)
                if slot not in partner or place(partner[slot], tried):
                    partner[slot] = index
                    return True
        return False

    return len(given) == len(expected) and all(place(index, set()) for index in range(len(given)))
