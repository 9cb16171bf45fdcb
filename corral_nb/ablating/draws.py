"""Which units each trial shows. The test in `effects.py` repeats this way of drawing, so change both or neither."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

BLOCK = 10  # Draws come in blocks of this many, and each unit is shown in half of a block.


def panels_of(expected: Mapping[str, frozenset[str] | None]) -> list[str]:
    """For each task, the name of its panel. A panel's tasks share their draws, which lets a model cache the prompt.

    `expected` has the tools that each task's target calls, or None. Two tasks of one tool would learn less from one
    draw than from two, so they are never in one panel, and a task with several or unknown tools has its own.
    """
    seen: Counter[frozenset[str]] = Counter()
    names = []
    for task_id, tools in expected.items():
        if tools is None or len(tools) > 1:
            names.append(f"task {task_id}")
        else:
            seen[tools] += 1
            names.append(f"panel {seen[tools]}")
    return names


def draw_units(seed: int, panel: str, tools: Sequence[str], draws: int) -> NDArray[np.bool_]:
    """Whether each unit is shown, as draws x units in whole blocks. `tools` has each unit's tool, in runs.

    A block depends on nothing that follows it, so more draws keep the earlier ones.
    """
    blocks = [
        np.hstack([_half_of_a_block([seed, panel, block, tool], units) for tool, units in Counter(tools).items()])
        for block in range(-(-draws // BLOCK))
    ]
    return np.vstack(blocks)


def _half_of_a_block(key: list[int | str], units: int) -> NDArray[np.bool_]:
    # A hash, since numpy does not promise a seed's numbers from one version to the next, and replies were paid for.
    noise = hashlib.shake_256(json.dumps(key).encode()).digest(8 * units * BLOCK)
    ranks = np.frombuffer(noise, "<u8").reshape(units, BLOCK).argsort(axis=1)
    return (ranks < BLOCK // 2).T
