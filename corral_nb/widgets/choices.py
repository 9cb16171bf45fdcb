"""The launcher's choices, and the study that they describe."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from corral_nb.agent.formats.registry import FORMATS
from corral_nb.models.model import Model
from corral_nb.store.records import Design
from corral_nb.study.study import Study
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import ToolVerbosity, Variant

T = TypeVar("T")
EARLY_STOP = 0.1


class Options(Generic[T]):
    """Named values to tick. Their order is the study's, since its first is the baseline."""

    def __init__(self, given: Mapping[str, T], usual: Mapping[str, T]) -> None:
        self.options = dict(usual)
        self.choose(given)

    def choose(self, given: Mapping[str, T]) -> None:
        self.ticked = set(given)
        self.options = {**self.options, **given}
        if [name for name in self.options if name in given] != list(given):
            self.options = {**given, **self.options}

    def add(self, name: str, value: T) -> None:
        self.options[name] = value
        self.ticked.add(name)

    def remove(self, name: str) -> None:
        self.options.pop(name, None)
        self.ticked.discard(name)

    def toggle(self, name: str) -> None:
        self.ticked ^= {name}

    @property
    def chosen(self) -> list[T]:
        return [value for name, value in self.options.items() if name in self.ticked]


class Choices:
    """Numbers are kept as they were typed, and are read when the study is made."""

    def __init__(self, base: Study) -> None:
        self.base = base
        self.models = Options({model.label: model for model in base.models}, {})
        self.formats = Options(_by_name(base.formats), _by_name(FORMATS))
        self.levels = Options(
            {level.name: level for level in base.levels}, {level.value: Variant(level) for level in ToolVerbosity}
        )
        self.typed = {
            "tasks": str(len(base.suite.tasks)),
            "repeats": str(base.repeats),
            "cap": "" if base.max_cost is None else str(base.max_cost),
        }
        self.early_stop = base.early_stop

    @property
    def study(self) -> Study:
        ticks = {"model": self.models.ticked, "format": self.formats.ticked, "level": self.levels.ticked}
        for name, ticked in ticks.items():
            if not ticked:
                raise ValueError(f"Choose at least one {name}.")
        return self.base.replace(
            suite=self._suite(),
            models=self.models.chosen,
            formats=self.formats.chosen,
            levels=self.levels.chosen,
            repeats=self._count("repeats", 10**6),
            max_cost=self._cap(),
            early_stop=self.early_stop,
        )

    @property
    def cap_text(self) -> str:
        """Empty if there is no cap."""
        return self.typed["cap"].strip("$ ")

    def add_levels(self, levels: Sequence[Variant], replacing: Sequence[Variant]) -> None:
        for level in levels:
            if self.levels.options.get(level.name, level) not in (level, *replacing):
                raise ValueError(f"There is a {level.name!r} already. Give this one another name.")
        for level in replacing:
            self.levels.remove(level.name)
        for level in levels:
            self.levels.add(level.name, level)

    def add_model(self, name: str, address: str, key_variable: str) -> None:
        """The key is named and never typed, since what a widget holds is saved with the notebook."""
        name, address, key_variable = name.strip(), address.strip(), key_variable.strip().lstrip("$")
        if not name:
            raise ValueError(
                "Give the model's name, such as local or openai/gpt-4o, or the name that its server knows."
            )
        options: dict[str, Any] = {}
        if address:
            options["api_base"] = address if "://" in address else f"http://{address}"
            name = f"endpoint/{name.removeprefix('endpoint/')}"
        if key_variable:
            if key_variable not in os.environ:
                raise ValueError("No environment variable has that name. Give the name of one that holds the key.")
            options["api_key"] = os.environ[key_variable]
        model = Model(name, **options)
        known = self.models.options.get(model.label)
        if known and (known in self.base.models or known.api_base != model.api_base):
            raise ValueError(f"There is a {model.label!r} already. Add this one in Python, with a label of its own.")
        self.models.add(model.label, model)

    def toggle_early_stop(self) -> None:
        self.early_stop = (self.base.early_stop or EARLY_STOP) if self.early_stop is None else None

    def restore(self, design: Design) -> None:
        """Choose as an earlier plan did."""
        labels, formats, levels = zip(*design.conditions, strict=True)
        known = self.models.options
        self.models.choose({each: known.get(each) or Model.from_record(design.models[each]) for each in labels})
        self.formats.choose(_by_name(formats))
        self.levels.choose({name: Variant(**design.levels[name]) for name in levels})
        self.typed |= {"tasks": str(len(design.tasks)), "repeats": str(design.repeats)}
        self.early_stop = design.early_stop

    def _suite(self) -> Suite:
        suite = self.base.suite
        count = self._count("tasks", len(suite.tasks))
        return suite if count == len(suite.tasks) else suite.sample(count)

    def _count(self, name: str, most: int) -> int:
        text = self.typed[name].strip()
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise ValueError(f"The number of {name} is a whole number from 1 to {most:,}, not {text!r}.")
        return int(text)

    def _cap(self) -> float | None:
        if not (text := self.cap_text):
            return None
        try:
            cap = float(text)
        except ValueError:
            cap = math.nan
        if not 0 <= cap < math.inf:
            raise ValueError(f"The cost cap {text!r} is no amount of dollars. Write one such as 2.50.")
        return cap


def _by_name(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}
