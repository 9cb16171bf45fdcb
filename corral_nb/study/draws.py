"""A level that shows each task a variant of its own, as an ablation needs."""

from __future__ import annotations

from collections.abc import Mapping

from corral_nb.suites.task import Task
from corral_nb.tools.levels import Variant


class Draw(Variant):
    """`variants` maps each task's id to what it is shown.

    `number` is part of each reply's key, so two draws are two samples even where they read alike.
    """

    def __init__(self, name: str, number: int, variants: Mapping[str, Variant]) -> None:
        super().__init__(next(iter(variants.values())).level, name=name)
        self.number, self.variants = number, dict(variants)


def shown_to(task: Task, level: Variant) -> Variant:
    return level.variants[task.id] if isinstance(level, Draw) else level
