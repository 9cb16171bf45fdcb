"""A study: a suite, crossed with models, formats and levels."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corral_nb.agent.formats.registry import get_format
from corral_nb.background import wait_for
from corral_nb.models.model import Model, as_model
from corral_nb.results.formatting import counted
from corral_nb.store.store import Store
from corral_nb.study.asking import Answer, ask
from corral_nb.study.bar import follow, show_progress
from corral_nb.study.estimate import VERSION_1_NOTE, Estimate, caveats, estimate
from corral_nb.study.keys import judges_of
from corral_nb.study.meter import Progress
from corral_nb.study.plan import Plan
from corral_nb.study.record import describe
from corral_nb.study.run import Run
from corral_nb.study.settings import Settings
from corral_nb.suites.load import load_suite
from corral_nb.suites.suite import Suite, require_count
from corral_nb.tools.levels import Level, ToolVerbosity, as_variant
from corral_nb.tools.tool import require_unique

if TYPE_CHECKING:
    from corral_nb.results.results import Results


class Study:
    """Every model, in every format, at every level, on every task.

    Args:
        suite: A suite, or what `load_suite` takes.
        models: `Model`s, names or functions.
        levels: Levels and variants; by default all nine levels.
        formats: Any of native, json, react and xml.
        repeats: Trials of each task in each condition.
        path: The study file. No reply in it is bought again. None keeps the study in memory.
        max_steps: Requests allowed in a trial.
        timeout: Seconds allowed for each request and each tool call; for a setup or a scorer, at least 60.
        concurrency: Trials at once for each model; by default 8, or 1 for `local` and functions.
        max_cost: Dollars after which a run sends no further request.
        seed: Sets the order of tasks. Another seed draws every trial anew.
        executor: A `dask.distributed.Client` to run the trials on.
        early_stop: The difference in score too small to matter. Each level then stops, at a planned look, once it is
            shown to be better than the first level, worse, or within this much of it.
    """

    def __init__(
        self,
        suite: Suite | str,
        models: Any,
        *,
        levels: Iterable[Level] | Level | None = None,
        formats: Iterable[str] | str = ("json",),
        repeats: int = 3,
        path: str | os.PathLike[str] | None = "study.db",
        max_steps: int = 10,
        timeout: float = 120,
        concurrency: int | None = None,
        max_cost: float | None = None,
        seed: int = 0,
        executor: Any = None,
        early_stop: float | None = None,
    ) -> None:
        if isinstance(suite, list | tuple):
            raise TypeError(
                "A study takes one suite, not a list. Run a study for each suite, each with its own path, and join "
                'them: cn.load_results(["a.db", "b.db"]).'
            )
        self.suite = suite if isinstance(suite, Suite) else load_suite(suite)
        self.models = [as_model(model) for model in _as_list("models", models)]
        self.levels = [as_variant(level) for level in _as_list("levels", ToolVerbosity if levels is None else levels)]
        self.formats = [get_format(name).name for name in _as_list("formats", formats)]
        for name, count in {"repeats": repeats, "max_steps": max_steps, "concurrency": concurrency}.items():
            if count is not None or name != "concurrency":
                require_count(name, count)
        if not timeout > 0 or not (max_cost is None or max_cost >= 0):
            raise ValueError(f"timeout must be above 0 and max_cost at least 0, not {timeout} and {max_cost}.")
        self.repeats, self.path, self.max_steps, self.timeout = int(repeats), path, int(max_steps), timeout
        self.concurrency, self.max_cost, self.seed, self.executor = concurrency, max_cost, int(seed), executor
        require_unique("model label", [model.label for model in self.models])
        require_unique("level or variant name", [level.name for level in self.levels])
        require_unique("format", self.formats)
        for level in self.levels:
            self.suite.check_variant(level)
        self.early_stop = early_stop
        if early_stop is not None:
            self._check_early_stop(early_stop)
        self._memory = Store(None)
        self._runs: list[Run] = []

    def _check_early_stop(self, margin: float) -> None:
        from corral_nb.results.looks import plan_looks

        if self.suite.tasks_in_order:
            raise ValueError("early_stop needs tasks in a random order, and these run in a chain. Leave it out.")
        plan_looks(len(self.suite.tasks), len(self.levels) - 1, margin)

    def replace(self, **changes: Any) -> Study:
        """The same study with other arguments. It shares the trials, also those in memory."""
        arguments = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        study = Study(**{**arguments, **changes})
        study._memory, study._runs = self._memory, self._runs
        return study

    def _open(self) -> contextlib.closing[Store]:
        """The study's store for reading; an empty one if nothing has run."""
        file = None if self.path is None else Path(self.path).expanduser()
        if file is None:
            return contextlib.closing(self._memory)
        return contextlib.closing(Store(file if file.exists() and file.stat().st_size else None))

    def _settings(self) -> Settings:
        return Settings(**{each.name: getattr(self, each.name) for each in dataclasses.fields(Settings)})

    def _open_to_write(self) -> Store:
        if self.path is None and not all(run.done for run in self._runs):
            raise RuntimeError("Another run is writing this study. Wait for it, or cancel it.")
        return self._memory if self.path is None else Store(self.path, write=True)

    def estimate(self) -> Estimate:
        """The trials still to run and to replay, their cost, and the smallest effect that the design can detect."""
        with self._open() as store:
            return estimate(Plan(self._settings()), store)

    @property
    def results(self) -> Results:
        """What the study file holds of this very study, without running it."""
        from corral_nb.results.results import read_results

        plan = Plan(self._settings())
        with self._open() as store:
            number = store.find_plan(plan.digest())
            return read_results(store, number, None if number else describe(plan))

    def start(self) -> Run:
        """Check the study, then run it in the background. A first use of `local` downloads the model here."""
        self.suite.check_runnable()
        with self._open() as earlier:  # A file that is no study is refused before any download.
            is_version_1 = earlier.version == 1
        for model in self.models:
            model.prepare(native="native" in self.formats)
        for judge in judges_of(self.suite.scorer):  # Before the plan, whose keys hold a local judge's weights.
            as_model(judge.model).prepare(native=False)
        self._warn_of_lint()
        plan = Plan(self._settings())
        _check_prices(plan.snapshot.every_model, self.max_cost)
        for caveat in [*caveats(plan), *_twins(plan)]:
            warnings.warn(caveat, stacklevel=2)
        if is_version_1:
            warnings.warn(f"{VERSION_1_NOTE} This run upgrades it, and its earlier plans stay whole.", stacklevel=2)
        store = self._open_to_write()
        try:
            self._runs[:] = [Run(plan, store)]
        except BaseException:
            store.close()
            raise
        return self._runs[0]

    def run(self) -> Results:
        """Run the trials that are not in the study file yet, with a progress bar, and return the results."""
        from tqdm.auto import tqdm

        run = self.start()
        progress = run.progress
        with tqdm(total=progress.total, desc=self.suite.name, unit="trial", disable=not progress.total) as bar:
            follow(run, lambda: _show(progress, bar))
        results = run.wait()
        if progress.stopped_because:
            warnings.warn(f"The run stopped early: {progress.stopped_because}. Run again to go on.", stacklevel=2)
        if progress.unscored:
            from corral_nb.reporting.notes import unscored_note

            warnings.warn(unscored_note(results), stacklevel=2)
        return results

    def _warn_of_lint(self) -> None:
        """Of every mistake, and of a routine note only where it bears on this study."""
        tagged = {level.level for level in self.levels if not level.has_changes} - {"minimal", "full"}
        matters = {"flat-levels": len(tagged) > 1, "long-description": "native" in self.formats}
        findings = [each for each in self.suite.lint() if each.severity == "mistake" or matters.get(each.code)]
        if findings:
            findings.sort(key=lambda each: each.severity != "mistake")
            count = counted(len(findings), "finding")
            warnings.warn(f"cn.lint(suite) has {count} for this study. The first: {findings[0]}", stacklevel=3)

    def __repr__(self) -> str:
        conditions = len(self.models) * len(self.formats) * len(self.levels)
        return f"<Study of {self.suite.name}: {conditions} conditions x {len(self.suite.tasks)} tasks x {self.repeats}>"


def ask_once(study: Study, model: Any, messages: list[dict[str, Any]], *, repeat: int = 0) -> Answer:
    """Ask a model under a study's seed, timeout and max_cost. The reply is kept in its file, and bought only once."""
    settings = dataclasses.replace(study._settings(), models=[as_model(model)])
    settings.models[0].prepare(native=False)
    _check_prices(settings.models, settings.max_cost)
    return wait_for(ask(settings, study._open_to_write(), messages, repeat))


def _check_prices(models: Iterable[Model], max_cost: float | None) -> None:
    for model in models:
        if max_cost is not None and math.isnan(model.cost(1, 1)):
            raise ValueError(
                f"max_cost cannot be kept, since the price of {model.label} is unknown. Give it as "
                "cn.Model(..., price=(input, output)), in dollars for a million tokens."
            )


def _twins(plan: Plan) -> Iterator[str]:
    """A gateway may choose the model by a key, which no trial's key can hold."""
    first: dict[str, Model] = {}
    for model, key in plan.snapshot.models.items():
        if first.setdefault(key, model) is not model:
            yield (
                f"{first[key].label} and {model.label} differ at most in their credentials, so they share their "
                "trials. If a key chooses the model, give each another name or a header of its own."
            )


def _show(progress: Progress, bar: Any) -> None:
    bar.total = progress.total  # It falls as levels stop.
    show_progress(bar, progress.done, progress.cost, [f"{label}: {why}" for label, why in progress.waiting.items()])


def _as_list(name: str, given: Any) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not items:
        raise ValueError(f"{name} is empty. Give at least one.")
    return items
