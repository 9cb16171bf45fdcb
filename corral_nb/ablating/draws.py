"""Which units each trial shows. The test in `effects.py` repeats this way of drawing, so change both or neither."""

from __future__ import annotations

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, NDArray

BLOCK = 10  # Draws come in blocks of this many.
HALF, DENSE = 5, 8  # In so many of a block a unit is shown: as a rule, and where several may be needed together.


def panels_of(
    expected: Mapping[str, frozenset[str] | None], earlier: Iterable[Mapping[str, str]] = ()
) -> dict[str, str]:
    """For each task, the name of its panel. A panel's tasks share their draws, which lets a model cache the prompt.

    Two tasks of one tool would learn less from one draw than from two, so they are never in one panel, and a task with
    several or unknown tools has its own.

    Args:
        expected: The tools that each task's target calls, or None.
        earlier: Panels whose draws were paid for. A task keeps the first of its own that is free.
    """
    names = {task: f"task {task}" for task, tools in expected.items() if tools is None or len(tools) > 1}
    taken: defaultdict[frozenset[str] | None, set[str]] = defaultdict(set)
    for panels in earlier:
        for task, name in panels.items():
            if task in expected and task not in names and name not in taken[expected[task]]:
                names[task] = name
                taken[expected[task]].add(name)
    numbers: defaultdict[frozenset[str] | None, count[int]] = defaultdict(lambda: count(1))
    for task, tools in expected.items():
        if task not in names:
            names[task] = next(name for number in numbers[tools] if (name := f"panel {number}") not in taken[tools])
    return {task: names[task] for task in expected}


def draw_units(seed: int, panel: str, tools: Sequence[str], draws: int, times: ArrayLike = HALF) -> NDArray[np.bool_]:
    """Whether each unit is shown, as draws x units in whole blocks.

    A block depends on nothing that follows it, so more draws keep the earlier ones.

    Args:
        tools: Each unit's tool, in runs.
        times: In how many draws of a block each unit is shown.
    """
    blocks = [
        np.hstack([_ranks([seed, panel, block, tool], units) for tool, units in Counter(tools).items()])
        for block in range(-(-draws // BLOCK))
    ]
    return np.vstack(blocks) < np.asarray(times)


def _ranks(key: list[int | str], units: int) -> NDArray[np.int_]:
    # A hash, since numpy does not promise a seed's numbers from one version to the next, and replies were paid for.
    noise = hashlib.shake_256(json.dumps(key).encode()).digest(8 * units * BLOCK)
    return np.frombuffer(noise, "<u8").reshape(units, BLOCK).argsort(axis=1).T
