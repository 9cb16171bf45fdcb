"""A study's arguments, as they stood when it was planned."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from corral_nb.models.model import Model
from corral_nb.store.records import Condition, Kind
from corral_nb.store.writer import StudyFile
from corral_nb.study.agents import Agent
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import Variant


class LiveCondition(NamedTuple):
    """A condition as objects. The study file and the results know it by their names."""

    model: Model
    format: str
    level: Variant

    @property
    def names(self) -> Condition:
        return Condition(self.model.label, self.format, self.level.name)


def repeats_are_copies(models: Iterable[Model]) -> bool:
    return all(model.temperature == 0 for model in models)


@dataclass(frozen=True)
class Settings:
    suite: Suite
    models: list[Model]
    levels: list[Variant]
    formats: list[str]
    repeats: int
    max_steps: int
    timeout: float
    concurrency: int | None
    max_cost: float | None
    seed: int
    executor: Any
    early_stop: float | None
    replay: bool | None
    agent: Agent
    file: StudyFile
    kind: Kind
    method: dict[str, Any]

    @property
    def conditions(self) -> list[LiveCondition]:
        return [LiveCondition(*parts) for parts in product(self.models, self.formats, self.levels)]
