"""How a suite's trials may be scheduled."""

from __future__ import annotations

import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import ClassVar

BLOCK_OF_TASKS = 8


@dataclass(frozen=True)
class Schedule:
    """In a random order, and side by side. A suite that needs another order gives a subclass."""

    # Whether a trial means the same whichever others ran. If not, none is shared, skipped or put off.
    are_independent: ClassVar[bool] = True
    turns: Mapping[str, Hashable] = field(default_factory=dict)  # By task id. Trials of one turn run one at a time.

    def group_order(self, groups: list[list[int]], seed: int) -> list[list[int]]:
        groups = list(groups)
        random.Random(seed).shuffle(groups)
        return groups

    def trial_order(
        self, conditions: Sequence[int], tasks: Sequence[int], repeats: int, shuffler: random.Random, *, in_blocks: bool
    ) -> Iterator[tuple[int, int, int]]:
        """Each (condition, task, repeat). Tasks go in blocks, each across all conditions, so a stop leaves them paired.

        Conditions take a new order in each block, so that state left over from a trial cannot favour one.
        """
        size = BLOCK_OF_TASKS if in_blocks or self.turns else 1  # Trials that take turns need other tasks beside them.
        for start in range(0, len(tasks), size):
            for condition in shuffler.sample(conditions, len(conditions)):
                for repeat, task in product(range(repeats), tasks[start : start + size]):
                    yield condition, task, repeat
