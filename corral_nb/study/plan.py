"""From a study's settings to each trial's key and job."""

from __future__ import annotations

import json
import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from corral_nb.agent.formats.base import Request
from corral_nb.agent.formats.registry import get_format
from corral_nb.agent.loop import Job, preamble_of
from corral_nb.credentials import Secrets, hiding, redact, refuse_secret
from corral_nb.models.model import Model
from corral_nb.store.records import TaskRecord, Trial
from corral_nb.study.reply_cache import digest, model_key
from corral_nb.study.settings import Settings
from corral_nb.study.task_records import scorer_settings, task_records
from corral_nb.suites.judge import Judge
from corral_nb.suites.schedule import BLOCK_OF_TASKS
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import Variant
from corral_nb.tools.tool import Tool
from corral_nb.tools.toolset import ToolSet

if TYPE_CHECKING:
    from corral_nb.results.early_stopping import Looks

SHORTEST_CACHED_PREFIX = 4000  # Characters. Providers cache no prefix of less than 1,024 tokens.


class Slot(NamedTuple):
    """A trial's place in the plan. Conditions that send the same request share the trial."""

    conditions: Sequence[int]
    task: int
    repeat: int
    key: str

    @property
    def condition(self) -> int:
        return self.conditions[0]


class Preamble(NamedTuple):
    """What the first request starts with, for a set of tools in one format at one level."""

    request: Request
    json: str
    digest: str
    toolset: ToolSet | None  # If the level hides, renames or adds tools.
    system: str | None  # The level's, if it is not the suite's.

    @property
    def is_cacheable(self) -> bool:
        return len(self.json) >= SHORTEST_CACHED_PREFIX


ScoreOf = Callable[[Slot], float | None]  # NaN for a trial with no score, and None for one that has not ended.


class Plan:
    """Holds a digest for each task and condition, and makes keys as they are needed, so its size stays small."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.suite, self.conditions = settings, settings.suite, settings.conditions
        tasks = self.suite.tasks
        self.tools = {
            level.name: [tuple(self.suite.tools_at(task, level)) for task in tasks] for level in settings.levels
        }
        self.secrets = self._find_secrets()
        with hiding(self.secrets):
            self.task_records = task_records(self.suite)
        self.groups = self.suite.schedule.group_order(_groups(self.task_records), settings.seed)
        self.order = [task for group in self.groups for task in group]
        self.model_keys = {model: model_key(model) for model in settings.models}
        self.maker = settings.agent.maker(self.suite)
        self.origin = self.maker  # Kept with each trial, where one key may have trials of several makers or versions.
        if self.suite.trusts_stored_trials:
            self.origin = digest(self.suite.name, str(self.suite.version), settings.max_steps)
        self._prompts = [
            digest(settings.seed, task.id, task.messages, *settings.agent.key) for task in self.task_records
        ]
        self._rendered: dict[tuple[tuple[Tool, ...], str, int], Preamble] = {}
        self.preambles = [  # By condition, then by task.
            [
                self._render(tools, condition.format, condition.level.for_task(task.id))
                for task, tools in zip(tasks, self.tools[condition.level.name], strict=True)
            ]
            for condition in self.conditions
        ]
        self._sharing = lru_cache(BLOCK_OF_TASKS)(self._find_sharing)

    def renew_model_keys(self) -> None:
        """A local model's key holds its weights, once they are fetched."""
        if (keys := {model: model_key(model) for model in self.settings.models}) != self.model_keys:
            self.model_keys = keys
            self._sharing.cache_clear()
            for made_from_keys in ("digest", "work"):
                vars(self).pop(made_from_keys, None)

    def _find_secrets(self) -> Secrets:
        """Those of the study's models, tools and servers. Each tool has hidden its own, but knows no other's."""
        scorer = self.suite.scorer
        judges = [scorer.model] if isinstance(scorer, Judge) and isinstance(scorer.model, Model) else []
        tools = {
            tool
            for level in self.settings.levels
            for offer in set(self.tools[level.name])
            for tool in (ToolSet(offer, level).real if level.changes_the_set else offer)
        }
        owners: list[Suite | Model | Tool] = [self.suite, *self.settings.models, *judges, *tools]
        secrets = Secrets(secret for owner in owners for secret in owner.secrets)
        with hiding(secrets):
            for tool in tools:
                refuse_secret([tool.docstring, tool.parameters], f"The documentation of {tool.name}")
        return secrets

    def _render(self, tools: tuple[Tool, ...], format: str, level: Variant) -> Preamble:
        if (name := (tools, format, id(level))) not in self._rendered:
            with hiding(self.secrets):
                request = self.settings.agent.preamble(preamble_of(self.suite, get_format(format), tools, level))
            text = json.dumps(request)
            toolset = ToolSet(tools, level) if level.changes_the_set else None
            # The same text may stand for other tools under new names.
            new_names = toolset.new_names() if toolset else []
            system = None if level.system == (self.suite.system or "") else level.system
            # A user's own agent is handed the system message, which is then no part of the preamble.
            handed_over = [] if system is None or request["messages"] else [{"system": redact(system)}]
            self._rendered[name] = Preamble(request, text, digest(text, *new_names, *handed_over), toolset, system)
        return self._rendered[name]

    @cached_property
    def _readings(self) -> list[str]:
        """For each condition, a digest of all that its tasks are shown."""
        return [digest([preamble.digest for preamble in row]) for row in self.preambles]

    @cached_property
    def baselines(self) -> dict[int, int]:
        """For each condition that reads otherwise than its model's and format's first level, that condition."""
        baselines = {}
        for condition, reading in enumerate(self._readings):
            first = condition - condition % len(self.settings.levels)
            if reading != self._readings[first]:
                baselines[condition] = first
        return baselines

    @cached_property
    def looks(self) -> Looks | None:
        if self.settings.early_stop is None:
            return None
        from corral_nb.results.early_stopping import plan_looks

        if not self.baselines:
            raise ValueError("early_stop compares each level with the first, and these all read alike. Leave it out.")
        comparisons = len({(first, self._readings[level]) for level, first in self.baselines.items()})
        lines = len(set(self.baselines.values()))
        return plan_looks(len(self.groups), comparisons, self.settings.early_stop, baselines=lines)

    @cached_property
    def digest(self) -> str:
        """The same for two plans that the file would describe alike. Only a run can tell if their code differs."""
        settings, suite = self.settings, self.suite
        models = [(model.label, model.price, key) for model, key in self.model_keys.items()]
        levels = [level.arguments() for level in settings.levels]
        shape = (
            models,
            settings.formats,
            levels,
            settings.repeats,
            self.looks,
            settings.max_steps,
            float(settings.timeout),
        )
        tasks = [(task.target, task.metadata, task.group) for task in self.task_records]
        scoring = suite.scorer_name, scorer_settings(suite), tasks
        agent = [self.maker] if self.maker else []
        kind = [] if settings.kind in ("study", "ablation") else [settings.kind]  # Draws tell an ablation apart.
        what = suite.name, suite.mode, suite.version, shape, scoring, self._prompts, self._readings
        lookups = [{"lookups": suite.lookups}] if suite.lookups else []
        return digest(*what, *agent, *kind, *lookups)

    @cached_property
    def work(self) -> str:
        """What a cap belongs to: these trials, at whatever price, under whatever labels and limits."""
        trials = sorted(self.model_keys.values()), self._prompts, self._readings, self.settings.repeats
        return digest(self.settings.kind, self.suite.name, trials)

    def spending(self) -> tuple[float, bool]:
        """The dollars spent on the work that starts with this plan, and whether it was then finished."""
        with self.settings.file.open() as store:
            dollars, ending = store.spending(self.work)
        return dollars, ending == "finished"

    def position(self, condition: int, task: int, repeat: int) -> int:
        return (task * len(self.conditions) + condition) * self.settings.repeats + repeat

    def preamble_of(self, slot: Slot) -> Preamble:
        return self.preambles[slot.condition][slot.task]

    def tools_of(self, slot: Slot) -> tuple[Tool, ...]:
        """The real ones, hidden and extra ones too."""
        toolset = self.preamble_of(slot).toolset
        return toolset.real if toolset else self.tools[self.conditions[slot.condition].level.name][slot.task]

    def sample_of(self, slot: Slot) -> str:
        return digest(
            self.settings.seed, self.suite.tasks[slot.task].id, self._repeat_name(slot.condition, slot.repeat)
        )

    def job(self, slot: Slot, stored: Trial | None) -> Job:
        condition = self.conditions[slot.condition]
        return Job(
            suite=self.suite,
            task=self.suite.tasks[slot.task],
            tools=self.tools_of(slot),
            model=condition.model,
            format=get_format(condition.format),
            preamble=self.preamble_of(slot).request,
            max_steps=self.settings.max_steps,
            timeout=self.settings.timeout,
            key=slot.key,
            sample=self.sample_of(slot),
            toolset=self.preamble_of(slot).toolset,
            system=self.preamble_of(slot).system,
            stored=stored,
            secrets=self.secrets,
        )

    def _repeat_name(self, condition: int, repeat: int) -> int | str:
        return self.conditions[condition].level.repeat_name(repeat)

    def _key(self, condition: int, task: int, repeat: int) -> str:
        model, preamble = self.model_keys[self.conditions[condition].model], self.preambles[condition][task]
        return digest(model, preamble.digest, self._prompts[task], self._repeat_name(condition, repeat))

    def _find_sharing(self, task: int) -> list[list[int]]:
        """For each condition, all that send the same request for this task."""
        if not self.suite.schedule.are_independent:
            return [[condition] for condition in range(len(self.conditions))]
        by_request: dict[tuple[str, str, int | str], list[int]] = {}
        groups = []
        for index, condition in enumerate(self.conditions):
            request = self.model_keys[condition.model], self.preambles[index][task].digest, self._repeat_name(index, 0)
            group = by_request.setdefault(request, [])
            group.append(index)
            groups.append(group)
        return groups

    def slot(self, condition: int, task: int, repeat: int) -> Slot:
        return Slot(self._sharing(task)[condition], task, repeat, self._key(condition, task, repeat))

    def slots(self, conditions: Sequence[int], tasks: Sequence[int]) -> Iterator[Slot]:
        """One for each trial, in the order in which they run."""
        if all(level.for_task(self.suite.tasks[0].id) is not level for level in self.settings.levels):
            yield from self._slots_of_draws(conditions, tasks)
            return
        wanted = set(conditions)
        shuffler = random.Random(f"conditions {self.settings.seed} {tasks[:1]}")
        in_blocks = any(map(self._gains_by_blocks, conditions))
        order = self.suite.schedule.trial_order(conditions, tasks, self.settings.repeats, shuffler, in_blocks=in_blocks)
        for condition, task, repeat in order:
            first_wanted = next(other for other in self._sharing(task)[condition] if other in wanted)
            if condition == first_wanted:
                yield self.slot(condition, task, repeat)

    def _gains_by_blocks(self, condition: int) -> bool:
        """Whether its requests are cheaper one after another, before a cache has dropped their prefix."""
        return self.conditions[condition].model.backend.shares_prefixes or self.preambles[condition][0].is_cacheable

    def _slots_of_draws(self, conditions: Sequence[int], tasks: Sequence[int]) -> Iterator[Slot]:
        """Draw by draw. No two share a trial. Tasks that read alike go together, for a model's prefix cache."""
        for condition in conditions:
            preambles = self.preambles[condition]
            by_prefix = sorted(sorted(tasks), key=lambda task: preambles[task].digest)
            for task in by_prefix:
                yield Slot([condition], task, 0, self._key(condition, task, 0))

    def stages(self, conditions: Sequence[int], score_of: ScoreOf) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
        """The conditions and tasks up to each planned look. The scores when a stage is asked for decide who is in it.

        A decision rests on the scores in the plan's order alone, so neither a kill nor the order of replies moves it.
        """
        if self.looks is None:
            yield conditions, self.order
            return
        baselines = {level: first for level, first in self.baselines.items() if level in conditions}
        means: dict[int, list[float]] = {condition: [] for condition in conditions}
        for start, end in pairwise([0, *self.looks.counts]):
            going = sorted(self.looks.going_on(baselines, means))
            yield going, [task for group in self.groups[start:end] for task in group]
            for condition in going:
                if len(means[condition]) == start:
                    means[condition] += self._means(condition, self.groups[start:end], score_of)

    def wanted(self, conditions: Sequence[int], score_of: ScoreOf) -> Iterator[Slot]:
        """Each trial that a run may yet need, or has needed."""
        for stage in self.stages(conditions, score_of):
            yield from self.slots(*stage)

    def _means(self, condition: int, groups: Sequence[Sequence[int]], score_of: ScoreOf) -> Iterator[float]:
        """Each group's mean of its tasks' mean scores, up to the first group with a trial that has not ended."""
        for group in groups:
            task_means = []
            for task in group:
                scores = [score_of(self.slot(condition, task, repeat)) for repeat in range(self.settings.repeats)]
                if None in scores:
                    return
                task_means.append(_mean(scores))
            yield _mean(task_means)


def _groups(tasks: Sequence[TaskRecord]) -> list[list[int]]:
    """The indexes of each group's tasks. A planned look covers whole groups."""
    members: dict[str | int, list[int]] = {}
    for index, task in enumerate(tasks):
        members.setdefault(index if task.group is None else task.group, []).append(index)
    return list(members.values())


def _mean(scores: Sequence[float | None]) -> float:
    known = [score for score in scores if score is not None and not math.isnan(score)]
    return math.fsum(known) / len(known) if known else math.nan
