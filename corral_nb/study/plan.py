"""From a study's settings to each trial's keys and job."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from corral_nb.agent.formats.base import Request
from corral_nb.agent.formats.registry import get_format
from corral_nb.agent.loop import Job, preamble_of
from corral_nb.store.store import Inventory, Keys
from corral_nb.study.draws import Draw, shown_to
from corral_nb.study.fingerprint import digest
from corral_nb.study.keys import Snapshot
from corral_nb.study.order import BLOCK_OF_TASKS, task_order, trial_order
from corral_nb.study.settings import Arm, Settings
from corral_nb.tools.levels import Variant
from corral_nb.tools.tool import Tool

if TYPE_CHECKING:
    from corral_nb.results.looks import Looks


class Slot(NamedTuple):
    """A place in the plan. Levels that render alike have different slots with the same keys."""

    condition: int
    task: int
    repeat: int
    keys: Keys


class Need(Enum):
    """What a slot needs, given what the study file holds."""

    NOTHING = auto()
    SCORING = auto()
    REPLAY = auto()
    TRIAL = auto()


@dataclass(frozen=True)
class Offer:
    """A set of tools in one format at one level."""

    tools: tuple[Tool, ...]
    preamble: Request
    preamble_json: str
    digest: str
    code: str


class Plan:
    """Holds a digest for each task and condition, and makes keys as they are needed, so its size stays small."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.suite, self.arms = settings, settings.suite, settings.arms
        self.snapshot, self.order = Snapshot(settings), task_order(settings)
        tasks = self.suite.tasks
        self._prompts = [digest(settings.seed, task.id, task.messages) for task in tasks]
        self.tools = {each.name: [tuple(self.suite.tools_at(task, each)) for task in tasks] for each in settings.levels}
        self._made: dict[tuple[tuple[Tool, ...], str, int], Offer] = {}
        self._offers = [
            [
                self._offer(arm, shown_to(task, arm.level), tools)
                for task, tools in zip(tasks, self.tools[arm.level.name], strict=True)
            ]
            for arm in self.arms
        ]

    def _offer(self, arm: Arm, level: Variant, tools: tuple[Tool, ...]) -> Offer:
        if (name := (tools, arm.format, id(level))) not in self._made:
            preamble = preamble_of(self.suite, get_format(arm.format), tools, level)
            text = json.dumps(preamble)
            self._made[name] = Offer(tools, preamble, text, digest(text), self.snapshot.code(tools))
        return self._made[name]

    @cached_property
    def baselines(self) -> dict[int, int]:
        """For each condition that reads otherwise than its model's and format's first level, that condition."""
        levels = len(self.settings.levels)
        firsts = {each: each - each % levels for each in range(len(self.arms))}
        return {each: first for each, first in firsts.items() if self._readings[each] != self._readings[first]}

    @cached_property
    def _readings(self) -> list[str]:
        return [digest([(offer.digest, offer.code) for offer in row]) for row in self._offers]

    @cached_property
    def looks(self) -> Looks | None:
        if self.settings.early_stop is None:
            return None
        from corral_nb.results.looks import plan_looks

        if not self.baselines:
            raise ValueError("early_stop compares each level with the first, and these all read alike. Leave it out.")
        comparisons = len({(first, self._readings[each]) for each, first in self.baselines.items()})
        lines = len(set(self.baselines.values()))
        return plan_looks(len(self.order), comparisons, self.settings.early_stop, baselines=lines)

    def offer(self, slot: Slot) -> Offer:
        return self._offers[slot.condition][slot.task]

    def job(self, slot: Slot) -> Job:
        offer, settings = self.offer(slot), self.settings
        format, task = get_format(self.arms[slot.condition].format), self.suite.tasks[slot.task]
        return Job(self.suite, task, offer.tools, format, offer.preamble, settings.max_steps, settings.timeout)

    def draw(self, slot: Slot) -> str:
        """What tells one repeat of a task from another. It is the same in all conditions."""
        return digest(self.settings.seed, self.suite.tasks[slot.task].id, self._sample(slot.condition, slot.repeat))

    def _sample(self, condition: int, repeat: int) -> int | str:
        level = self.arms[condition].level
        return f"draw {level.number}, repeat {repeat}" if isinstance(level, Draw) else repeat

    def _stem(self, condition: int, task: int) -> tuple[str, str, str]:
        offer = self._offers[condition][task]
        return self.snapshot.models[self.arms[condition].model], offer.digest, offer.code

    def slot(self, condition: int, task: int, repeat: int) -> Slot:
        model, preamble, code = self._stem(condition, task)
        conversation = digest(model, preamble, self._prompts[task], self._sample(condition, repeat))
        trial = digest(conversation, code, self.snapshot.scoring[task])
        return Slot(condition, task, repeat, Keys(conversation, code, trial))

    def rows(self) -> Iterator[tuple[int, int, int, str]]:
        """Every slot, as the study file lists it."""
        for task, condition, repeat in product(self.order, range(len(self.arms)), range(self.settings.repeats)):
            yield condition, task, repeat, self.slot(condition, task, repeat).keys.trial

    def trials(self, conditions: Sequence[int], tasks: Sequence[int]) -> Iterator[Slot]:
        """One slot for each key, in the order in which they run."""

        if isinstance(self.settings.levels[0], Draw):  # Tasks that read alike go together, for a model's prefix cache.
            return (
                self.slot(condition, task, 0)
                for condition in conditions
                for task in sorted(tasks, key=lambda task: self._offers[condition][task].digest)
            )

        @lru_cache(BLOCK_OF_TASKS)
        def distinct(task: int) -> set[int]:
            return set({self._stem(each, task): each for each in reversed(conditions)}.values())

        places = trial_order(self.settings, conditions, tasks)
        return (self.slot(condition, task, repeat) for condition, task, repeat in places if condition in distinct(task))

    def need(self, slot: Slot, held: Inventory) -> Need:
        keys = slot.keys
        if keys.trial in held.scored:
            return Need.NOTHING
        if (keys.conversation, keys.code) in held.attempts and self.snapshot.can_rescore(self.offer(slot).tools):
            return Need.SCORING
        return Need.REPLAY if keys.conversation in held.conversations else Need.TRIAL

    def digest(self) -> str:
        """The same for two plans that have the same trials under the same names, at the same prices."""
        settings, snapshot = self.settings, self.snapshot
        models = [(model.label, model.price, key) for model, key in snapshot.models.items()]
        levels = [level.arguments() for level in settings.levels]
        shape = self.suite.name, models, settings.formats, levels, settings.repeats, self.looks
        return digest(shape, self._prompts, snapshot.scoring, self._readings)
