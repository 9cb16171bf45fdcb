"""From a study's conditions to the key of each trial, and the order in which they run."""

from __future__ import annotations

import json
import random
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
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
        for condition, task, repeat in self._order():
            yield Slot(condition, task, repeat, digest(*self._stem(condition, task), repeat))

    def _order(self) -> Iterator[tuple[int, int, int]]:
        suite, count, repeats = self.suite, len(self.conditions), range(self.study.repeats)
        tasks = list(range(len(suite.tasks)))
        if suite.tasks_in_order:
            yield from ((each, task, repeat) for repeat, each, task in product(repeats, range(count), tasks))
            return
        random.Random(self.study.seed).shuffle(tasks)
        # A local model wants one prefix many times running. A server with one trial a task wants different tasks.
        is_local = any(model.backend.shares_prefixes for model in self.study.models)
        size = BLOCK_OF_TASKS if is_local or suite.one_trial_per_task else 1
        per_model = count // len(self.study.models)
        for start in range(0, len(tasks), size):
            pairs = list(product(tasks[start : start + size], repeats))
            if suite.one_trial_per_task:
                pairs.sort(key=lambda pair: pair[1])
            for first, (task, repeat) in product(range(per_model), pairs):
                # Models take turns, so that all are busy at once.
                yield from ((each, task, repeat) for each in range(first, count, per_model))

    def trials(self) -> Iterator[Slot]:
        """One slot for each key."""

        @lru_cache(BLOCK_OF_TASKS)
        def distinct(task: int) -> set[int]:
            return set({self._stem(each, task): each for each in reversed(range(len(self.conditions)))}.values())

        return (slot for slot in self.slots() if slot.condition in distinct(slot.task))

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
