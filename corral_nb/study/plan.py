"""From a study's conditions to the key of each trial, and the order in which they run."""

from __future__ import annotations

import json
import random
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from corral_nb.agent.formats import get_format
from corral_nb.agent.formats.base import Request
from corral_nb.agent.loop import Job
from corral_nb.agent.models.model import Model
from corral_nb.study.fingerprint import code_print, data_print, digest
from corral_nb.tools.levels import Variant
from corral_nb.tools.tool import Tool

if TYPE_CHECKING:
    from corral_nb.study.study import Study

BLOCK_OF_TASKS = 8


class Condition(NamedTuple):
    model: Model
    format: str
    level: Variant


class Slot(NamedTuple):
    """A place in the plan. Levels that render alike have different slots with one key."""

    condition: int
    task: int
    repeat: int
    key: str


@dataclass(frozen=True)
class Offer:
    """A set of tools in one format at one level."""

    tools: Sequence[Tool]
    preamble: Request
    preamble_json: str
    digest: str


class Plan:
    """Holds a digest for each task and condition, and makes keys as they are needed, so its size stays small."""

    def __init__(self, study: Study) -> None:
        self.study, self.suite = study, study.suite
        self.conditions = [Condition(*each) for each in product(study.models, study.formats, study.levels)]
        self._offers: dict[Any, Offer] = {}
        self._code: dict[Tool, str] = {}
        suite = self.suite
        # A server's code cannot be seen, so without a version nothing says that old trials still hold.
        version = uuid.uuid4().hex if suite.is_remote and suite.version is None else suite.version
        code = suite.name if suite.is_remote else [code_print(suite.scorer), code_print(suite.setup)]
        shared = digest(code, str(version), suite.mode, study.max_steps, float(study.timeout), study.seed)
        self._models = {
            model: digest(shared, data_print(model.backend.identity()), data_print(model.parameters))
            for model in study.models
        }
        self._tasks = [digest(data_print([task.id, task.messages, task.target, task.metadata])) for task in suite.tasks]
        tools = {level.name: [tuple(suite.tools_at(task, level)) for task in suite.tasks] for level in study.levels}
        self._offer_of = [[self._offer(each, given) for given in tools[each.level.name]] for each in self.conditions]

    def _offer(self, condition: Condition, tools: tuple[Tool, ...]) -> Offer:
        name = (tools, condition.format, condition.level.name)
        if name not in self._offers:
            format = get_format(condition.format)
            preamble = format.preamble(tools, condition.level)
            text = json.dumps(preamble)
            runs_here = self.suite.mode == "agent" and not self.suite.is_remote
            for tool in set(tools) - set(self._code):
                self._code[tool] = digest(code_print(tool) if runs_here else None, sorted(tool.verbatim))
            code = [self._code[tool] for tool in tools]
            self._offers[name] = Offer(tools, preamble, text, digest(text, format.name, format.revision, code))
        return self._offers[name]

    def offer(self, slot: Slot) -> Offer:
        return self._offer_of[slot.condition][slot.task]

    def job(self, slot: Slot) -> Job:
        offer, study = self.offer(slot), self.study
        format = get_format(self.conditions[slot.condition].format)
        task = self.suite.tasks[slot.task]
        return Job(self.suite, task, offer.tools, format, offer.preamble, study.max_steps, study.timeout)

    def _stem(self, condition: int, task: int) -> tuple[str, str, str]:
        model = self._models[self.conditions[condition].model]
        return model, self._offer_of[condition][task].digest, self._tasks[task]

    def slots(self) -> Iterator[Slot]:
        """Every slot. Tasks go in seeded blocks, each across all conditions, so an early stop is still paired."""
        order = list(range(len(self._tasks)))
        if not self.suite.tasks_in_order:
            random.Random(self.study.seed).shuffle(order)
        models = self.study.models
        reuses_prefixes = any(model.backend.shares_prefixes for model in models) and not self.suite.one_trial_per_task
        size = BLOCK_OF_TASKS if reuses_prefixes or self.suite.one_trial_per_task else 1
        size = len(order) if self.suite.tasks_in_order else size
        per_model, repeats = len(self.conditions) // len(models), range(self.study.repeats)
        # Models take turns, so that all are busy at once, unless each must have a whole round to itself.
        groups = [range(first, len(self.conditions), per_model) for first in range(per_model)]
        groups = (
            [range(each, each + 1) for each in range(len(self.conditions))] if self.suite.tasks_in_order else groups
        )
        for start in range(0, len(order), size):
            block = order[start : start + size]
            pairs = (
                list(product(block, repeats)) if reuses_prefixes else [pair[::-1] for pair in product(repeats, block)]
            )
            for group, (task, repeat) in product(groups, pairs):
                for condition in group:
                    yield Slot(condition, task, repeat, digest(*self._stem(condition, task), repeat))

    def trials(self) -> Iterator[Slot]:
        """One slot for each key."""
        first: dict[int, dict[Any, int]] = {}
        for slot in self.slots():
            if slot.task not in first:
                if len(first) > max(BLOCK_OF_TASKS, self.suite.tasks_in_order * len(self._tasks)):
                    del first[next(iter(first))]
                numbers = reversed(range(len(self.conditions)))
                first[slot.task] = {self._stem(condition, slot.task): condition for condition in numbers}
            if first[slot.task][self._stem(slot.condition, slot.task)] == slot.condition:
                yield slot

    def design(self) -> dict[str, Any]:
        """What results need to know of the study, without its code."""
        return {
            "suite": self.suite.name,
            "conditions": [[each.model.label, each.format, each.level.name] for each in self.conditions],
            "tasks": [task.id for task in self.suite.tasks],
            "repeats": self.study.repeats,
            "temperatures": {model.label: model.temperature for model in self.study.models},
        }

    def digest(self) -> str:
        offers = [digest([offer.digest for offer in row]) for row in self._offer_of]
        return digest(self.design(), list(self._models.values()), self._tasks, offers)
