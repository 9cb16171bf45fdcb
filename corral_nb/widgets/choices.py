"""The launcher's choices, and the study that they describe."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from corral_nb.agent.formats.registry import FORMATS
from corral_nb.models.model import Model
from corral_nb.reporting.many_variants import MANY_VARIANTS
from corral_nb.store.records import Design
from corral_nb.study.study import Study
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import ToolVerbosity, Variant
from corral_nb.widgets.model_form import ModelForm, read_dollars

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

    def replace(self, old_name: str, name: str, value: T) -> None:
        """The new one takes the old one's place."""
        options = {}
        for known_name, known in self.options.items():
            options.update({name: value} if known_name == old_name else {known_name: known})
        self.options = options
        self.ticked.discard(old_name)
        self.add(name, value)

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
        self._given_models = {model.label: model for model in base.models}
        self.models = Options(self._given_models, {})
        self.forms: dict[str, ModelForm] = {}  # By label: the models that were added or priced here.
        self.formats = Options(_by_name(base.formats), {} if base.agent else _by_name(FORMATS))
        self.levels = Options(
            {level.name: level for level in base.levels}, {level.value: Variant(level) for level in ToolVerbosity}
        )
        self.typed = {
            "tasks": str(len(base.suite.tasks)),
            "repeats": str(base.repeats),
            "cap": "" if base.max_cost is None else str(base.max_cost),
        }
        self._cap_of_base = self.typed["cap"]
        self.early_stop = base.early_stop
        self._given_levels, self._ticks_of_base = set(self.levels.options), self.ticks()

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
            max_cost=self.cap,
            early_stop=self.early_stop,
        )

    @property
    def cap(self) -> float | None:
        text = self.typed["cap"].strip("$ ")
        return read_dollars("cost cap", text) if text else None

    @property
    def has_own_cap(self) -> bool:
        return self.typed["cap"] != self._cap_of_base

    @property
    def folded_levels(self) -> list[str]:
        """The variants, if there are too many to list."""
        variants = [name for name in self.levels.options if name not in list(ToolVerbosity)]
        return variants if len(variants) >= MANY_VARIANTS else []

    @property
    def added_levels(self) -> list[str]:
        """The variants that are not the cell's."""
        return [name for name in self.levels.options if name not in self._given_levels]

    def add_levels(self, levels: Sequence[Variant], replacing: Sequence[Variant]) -> None:
        for level in levels:
            if self.levels.options.get(level.name, level) not in (level, *replacing):
                raise ValueError(f"There is a {level.name!r} already. Give this one another name.")
        for level in replacing:
            self.levels.remove(level.name)
        for level in levels:
            self.levels.add(level.name, level)

    def form_of(self, label: str) -> ModelForm:
        """An empty label stands for a new model."""
        if not label:
            return ModelForm()
        return self.forms.get(label) or ModelForm.of(self.models.options[label])

    def save_model(self, label: str, form: ModelForm) -> None:
        """Add a model, or change the one with this label."""
        is_from_python = bool(label) and not self.form_of(label).name
        if is_from_python:
            form = dataclasses.replace(form, name="")
        model = self._model_from(label, form) if is_from_python else form.model(self._free_label(label, form.model()))
        self.models.replace(label, model.label, model)
        self.forms.pop(label, None)
        self.forms[model.label] = form

    def _free_label(self, old_label: str, model: Model) -> str:
        """One name at a second address is another model, and its label tells them apart."""
        others = {label: other for label, other in self.models.options.items() if label != old_label}
        for label, other in others.items():
            if (other.name, other.api_base) == (model.name, model.api_base):
                raise ValueError(f"There is a {label!r} already. Change it with its ✎, or remove it first.")
        if model.label in others or old_label.startswith(f"{model.label} at "):
            return f"{model.label} at {(model.api_base or 'its provider').rpartition('://')[2]}"
        return model.label

    def _model_from(self, label: str, form: ModelForm) -> Model:
        if form.name:
            return form.model(label)
        given = self._given_models.setdefault(label, self.models.options[label])
        return given.replace(**changes) if (changes := form.changes_to(given)) else given

    def origin_of(self, model: Model) -> tuple[Model, dict[str, Any]]:
        """The model from Python that it was made of, with the changes; or else itself, with none."""
        form = self.forms.get(model.label)
        if form is None or form.name:
            return model, {}
        return self._given_models[model.label], form.changes_to(self._given_models[model.label])

    def remove_model(self, label: str) -> None:
        self.models.remove(label)
        self.forms.pop(label, None)

    def find_keys(self) -> None:
        """Read each ticked model's key anew, since its variable may have been set only after a restart."""
        for label, form in self.forms.items():
            if form.key_variable and label in self.models.ticked:
                if form.lacks_key:
                    raise ValueError(
                        f"Set the environment variable {form.key_variable}, which holds the key of {label}."
                    )
                self.models.add(label, form.model(label))

    def toggle_early_stop(self) -> None:
        self.early_stop = (self.base.early_stop or EARLY_STOP) if self.early_stop is None else None

    def note(self) -> dict[str, Any]:
        """What `restore` needs beyond a plan's design, as JSON data. A cap that the cell gave stays the cell's."""
        return {
            "cap": self.typed["cap"] if self.has_own_cap else None,
            "forms": {label: dataclasses.asdict(form) for label, form in self.forms.items()},
        }

    def ticks(self) -> dict[str, Any]:
        """What is chosen, but for the cap, as JSON data."""
        return {
            "models": [model.label for model in self.models.chosen],
            "forms": {label: form for label, form in self.note()["forms"].items() if label in self.models.ticked},
            "formats": self.formats.chosen,
            "levels": [level.arguments() for level in self.levels.chosen],
            "tasks": self.typed["tasks"].strip(),
            "repeats": self.typed["repeats"].strip(),
            "early_stop": self.early_stop,
        }

    def record(self) -> dict[str, Any]:
        """All that was done here, for the study file. `take_back` and `tick` read it."""
        return {
            **self.note(),
            "cap_of_cell": self._cap_of_base,
            "variants": [self.levels.options[name].arguments() for name in self.added_levels],
            "ticks": None if self.ticks() == self._ticks_of_base else self.ticks(),
        }

    def take_back(self, record: dict[str, Any]) -> None:
        """What was typed comes back unasked: models and variants without a tick, and a cap below the cell's."""
        for label, fields in record["forms"].items():
            if fields["name"] and label not in self.models.options:
                self._use_forms({label: fields})
        for arguments in record["variants"]:
            if arguments["name"] not in self.levels.options and not arguments.get("extra"):
                self.levels.options[arguments["name"]] = Variant(**arguments)
        if record["cap_of_cell"] == self._cap_of_base:  # Else the cell has been given another since.
            self.lower_cap(record["cap"])

    def lower_cap(self, typed: str | None) -> None:
        with contextlib.suppress(ValueError):  # It is empty, or no amount.
            if read_dollars("cost cap", typed or "") < (math.inf if self.base.max_cost is None else self.base.max_cost):
                self.typed["cap"] = str(typed)

    def restore(self, design: Design) -> None:
        """Choose as an earlier plan did."""
        note = design.note or self.note()
        if note["cap"] is not None:
            self.typed["cap"] = note["cap"]
        labels, formats, levels = (list(dict.fromkeys(names)) for names in zip(*design.conditions, strict=True))
        for label in labels:
            if label not in self.models.options and not note["forms"].get(label, {}).get("name"):
                self.models.options[label] = Model.from_record(design.models[label])
        ticks = {"models": labels, "forms": note["forms"], "formats": formats, "early_stop": design.early_stop}
        size = {"tasks": str(len(design.tasks)), "repeats": str(design.repeats)}
        self.tick({**ticks, **size, "levels": [design.levels[name] for name in levels]})

    def tick(self, ticks: dict[str, Any]) -> None:
        """Choose what `ticks` gave, less the models that only another cell had."""
        self._use_forms(ticks["forms"])
        known = self.models.options
        self.models.choose({label: known[label] for label in ticks["models"] if label in known} or self._given_models)
        self.formats.choose(_by_name(ticks["formats"]))
        self.levels.choose({arguments["name"]: self._level_from(arguments) for arguments in ticks["levels"]})
        self.typed |= {"tasks": ticks["tasks"], "repeats": ticks["repeats"]}
        self.early_stop = ticks["early_stop"]

    def _use_forms(self, forms: dict[str, dict[str, str]]) -> None:
        for label, fields in forms.items():
            if fields["name"] or label in self.models.options:
                self.forms[label] = form = ModelForm(**fields)
                self.models.options[label] = self._model_from(label, form)

    def _level_from(self, arguments: dict[str, Any]) -> Variant:
        """The file lacks the bodies of a variant's extra tools, so only the cell can give such a variant."""
        known = self.levels.options.get(arguments["name"])
        if known and known.arguments() == arguments:
            return known
        if arguments.get("extra"):
            raise ValueError(
                f"The variant {arguments['name']!r} has tools of its own, which a study file cannot rebuild."
            )
        return Variant(**arguments)

    def _suite(self) -> Suite:
        suite = self.base.suite
        count = self._count("tasks", len(suite.tasks))
        return suite if count == len(suite.tasks) else suite.sample(count)

    def _count(self, name: str, most: int) -> int:
        text = self.typed[name].strip()
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise ValueError(f"The number of {name} is a whole number from 1 to {most:,}, not {text!r}.")
        return int(text)


def _by_name(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}
