"""A study: a suite, crossed with models, formats and levels."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corral_nb.agent.formats.registry import get_format
from corral_nb.background import wait_for
from corral_nb.models.model import Model, as_model
from corral_nb.progress_bars import progress_bar
from corral_nb.results.formatting import counted, listed
from corral_nb.store.store import Store
from corral_nb.study.asking import Answer, ask_and_store
from corral_nb.study.budget import Budget, require_price
from corral_nb.study.estimate import VERSION_1_NOTE, Estimate, caveats, estimate
from corral_nb.study.keys import model_key
from corral_nb.study.plan import Plan
from corral_nb.study.progress import Progress, show_progress
from corral_nb.study.record import describe
from corral_nb.study.reply_cache import RunState
from corral_nb.study.run import Run
from corral_nb.study.settings import Settings
from corral_nb.suites.judge import judges_of
from corral_nb.suites.load import load_suite
from corral_nb.suites.suite import Suite, require_count, require_one_argument
from corral_nb.tools.levels import Level, ToolVerbosity, as_variant
from corral_nb.tools.tool import require_unique

if TYPE_CHECKING:
    from corral_nb.reporting.results import Results

MOST_TRIALS = 5_000_000


class Study:
    """Every model, in every format, at every level, on every task.

    Args:
        suite: A suite, or what `load_suite` takes.
        models: `Model`s, names or functions.
        levels: Levels and variants; by default all nine levels.
        formats: Any of native, json, react and xml; by default json, or native with `agent`.
        repeats: Trials of each task in each condition.
        path: The study file. No request whose reply it holds is sent again. None keeps the study in memory.
        max_steps: Requests allowed in a trial.
        timeout: Seconds allowed for each request and each tool call; for a setup or a scorer, at least 60.
        concurrency: Trials at once for each model; by default 8, or 1 for `local` and functions.
        max_cost: Dollars after which a run sends no further request.
        seed: Sets the order of tasks. Another seed draws every trial anew.
        executor: A `dask.distributed.Client` to run the trials on.
        early_stop: The difference in score too small to matter. Each level then stops, at a planned look, once it is
            shown to be better than the first level, worse, or within this much of it.
        replay: Each run executes the tools and the scorer again on the stored replies, and stops before paying if a
            tool's results vary by themselves. False executes no tool for a stored trial. True pays for any change.
        agent: Your own agent, in place of our loop: a function, sync or async, that takes a trial and returns its
            answer. The trial has `prompt`, `messages`, `state`, and the `base_url` and `api_key` for its client.
    """

    def __init__(
        self,
        suite: Suite | str,
        models: Any,
        *,
        levels: Iterable[Level] | Level | None = None,
        formats: Iterable[str] | str | None = None,
        repeats: int = 3,
        path: str | os.PathLike[str] | None = "study.db",
        max_steps: int = 10,
        timeout: float = 120,
        concurrency: int | None = None,
        max_cost: float | None = None,
        seed: int = 0,
        executor: Any = None,
        early_stop: float | None = None,
        replay: bool | None = None,
        agent: Callable[..., Any] | None = None,
    ) -> None:
        if isinstance(suite, list | tuple):
            raise TypeError(
                "A study takes one suite, not a list. Run a study for each suite, each with its own path, and join "
                'them: cn.load_results(["a.db", "b.db"]).'
            )
        self.suite = suite if isinstance(suite, Suite) else load_suite(suite)
        self.models = [as_model(model) for model in _as_list("models", models)]
        self.levels = [as_variant(level) for level in _as_list("levels", ToolVerbosity if levels is None else levels)]
        if formats is None:
            formats = "json" if agent is None else "native"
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
        if not isinstance(replay, bool | None):
            raise TypeError(f"replay is True, False or None, not {replay!r}.")
        self.replay, self.agent = replay, agent
        if agent is not None:
            self._check_agent()
        if (trials := self._count_conditions() * len(self.suite.tasks) * self.repeats) > MOST_TRIALS:
            raise ValueError(
                f"This study has {trials:,} trials, and one can have at most {MOST_TRIALS:,}. "
                "Give it fewer repeats or conditions, or take suite.sample(n)."
            )
        for level in self.levels:
            self.suite.check_variant(level)
        self.early_stop = early_stop
        if early_stop is not None:
            self._check_early_stop(early_stop)
        self._file = None if path is None else Path(path).expanduser().resolve()  # The working folder may change.
        self._memory = Store(None)
        self._shared_state: RunState | None = None
        self._runs: list[Run] = []

    def _check_agent(self) -> None:
        require_one_argument(self.agent, "agent", "the trial, with its prompt, base_url and api_key")
        if self.formats != ["native"]:
            raise ValueError("Your own agent writes its own requests, with native tools. Leave out formats.")
        if self.suite.runs_on_server:
            raise ValueError("Your own agent cannot reach a Corral server's trial. Give it a suite of your own.")
        if changed := [level.name for level in self.levels if level.changes_the_set]:
            raise ValueError(
                f"Your own agent chooses its tools and their names, so the variant {changed[0]!r} cannot hide, rename "
                "or add any. Make that change in the agent."
            )

    def _check_early_stop(self, margin: float) -> None:
        from corral_nb.results.early_stopping import plan_looks

        if self.suite.tasks_in_order:
            raise ValueError("early_stop needs tasks in a random order, and these run in a chain. Leave it out.")
        plan_looks(len(self.suite.tasks), len(self.levels) - 1, margin)

    def replace(self, **changes: Any) -> Study:
        """The same study with other arguments. It shares the trials, also those in memory."""
        arguments = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        study = Study(**{**arguments, **changes})
        study._memory, study._runs = self._memory, self._runs
        if study.path == self.path:
            study._file, study._shared_state = self._file, self._shared_state
        elif self._shared_state:
            study._shared_state = RunState(self._shared_state.budget)
        return study

    @property
    def file(self) -> Path | None:
        """Where `path` led when the study was made."""
        return self._file

    def _count_conditions(self) -> int:
        return len(self.models) * len(self.formats) * len(self.levels)

    def _open(self) -> contextlib.closing[Store]:
        """The study's store for reading; an empty one if nothing has run."""
        if (file := self._file) is None:
            return contextlib.closing(self._memory)
        return contextlib.closing(Store(file if file.exists() and file.stat().st_size else None))

    def _settings(self) -> Settings:
        return Settings(**{part.name: getattr(self, part.name) for part in dataclasses.fields(Settings)})

    def _open_to_write(self) -> Store:
        if self.path is None and not all(run.done for run in self._runs):
            raise RuntimeError("Another run is writing this study. Wait for it, or cancel it.")
        return self._memory if self.path is None else Store(self._file, write=True)

    def estimate(self) -> Estimate:
        """The trials still to run and to replay, their cost, and the smallest effect that the design can detect."""
        with self._open() as store:
            return estimate(Plan(self._settings()), store)

    @property
    def results(self) -> Results:
        """This study's last run, as the file has it. Nothing is executed, so an edit since then is not seen."""
        from corral_nb.reporting.results import read_results

        plan = Plan(self._settings())
        with self._open() as store:
            number = store.find_plan(plan.digest)
            return read_results(store, number, None if number else describe(plan))

    def start(self) -> Run:
        """Check the study, then run it in the background. A first use of `local` downloads the model here."""
        self.suite.check_runnable(executes_tools=self.agent is None)
        with self._open() as earlier:  # A file that is no study is refused before any download.
            is_version_1, answered = earlier.version == 1, earlier.conversations()
        plan = self._prepare(answered)
        self._warn_of_lint()
        for caveat in [*caveats(plan), *_twins(plan)]:
            warnings.warn(caveat, stacklevel=2)
        if is_version_1:
            warnings.warn(f"{VERSION_1_NOTE} This run upgrades it, and its earlier plans stay whole.", stacklevel=2)
        store = self._open_to_write()
        try:
            self._runs[:] = [Run(plan, store, self._shared_state or RunState())]
        except BaseException:
            store.close()
            raise
        return self._runs[0]

    def _prepare(self, answered: set[str]) -> Plan:
        """Get those models ready that have a trial to start, so that a replay needs no download and no key."""
        plan = Plan(self._settings())
        for model in self.models:
            conditions = [index for index, condition in enumerate(plan.conditions) if condition.model is model]
            if any(slot.key not in answered for slot in plan.slots(conditions, plan.order)):
                model.prepare(native="native" in self.formats)
            require_price(model, self.max_cost)
        for judge in judges_of(self.suite.scorer):
            grading_model = as_model(judge.model)
            grading_model.prepare(native=False)
            require_price(grading_model, self.max_cost)
        is_current = all(model_key(model) == key for model, key in plan.model_keys.items())
        return plan if is_current else Plan(self._settings())  # A local model's key holds the weights, once fetched.

    def run(self) -> Results:
        """Run the new trials and replay the stored ones, with a progress bar, and return the results."""
        run = self.start()
        progress = run.progress
        if progress.replayed_calls:
            calls = counted(progress.replayed_calls, "tool call")
            print(f"Replaying the stored trials repeats {calls}. Study(replay=False) skips them.", file=sys.stderr)
        with progress_bar(progress.total, self.suite.name) as bar:
            run.follow(lambda: _show(progress, bar))
        results = run.wait()
        if progress.stopped_because:
            warnings.warn(f"The run stopped early: {progress.stopped_because}. Run again to go on.", stacklevel=2)
        if progress.failed_replays:
            trials = counted(len(progress.failed_replays), "stored trial")
            cause = progress.failed_replays[0]
            warnings.warn(
                f"{trials} could not be replayed, so the earlier scores stand unchecked. {cause}", stacklevel=2
            )
        if errors := progress.agent_errors:
            trials = counted(len(errors), "trial")
            warnings.warn(f"The agent failed in {trials}, which score 0. The first:\n{errors[0]}", stacklevel=2)
        if progress.unscored:
            from corral_nb.reporting.notes import unscored_note

            warnings.warn(unscored_note(results), stacklevel=2)
        return results

    def _warn_of_lint(self) -> None:
        """Of every mistake, and of a routine note only where it bears on this study."""
        tagged = {level.level for level in self.levels if not level.has_changes} - {"minimal", "full"}
        matters = {"flat-levels": len(tagged) > 1, "long-description": "native" in self.formats}
        findings = [found for found in self.suite.lint() if found.severity == "mistake" or matters.get(found.code)]
        if findings:
            findings.sort(key=lambda found: found.severity != "mistake")
            count = counted(len(findings), "finding")
            warnings.warn(f"cn.lint(suite) has {count} for this study. The first: {findings[0]}", stacklevel=3)

    def __repr__(self) -> str:
        conditions = self._count_conditions()
        return f"<Study of {self.suite.name}: {conditions} conditions x {len(self.suite.tasks)} tasks x {self.repeats}>"


def one_run(study: Study, spent: float = 0.0) -> Study:
    """A copy whose starts, and those of its own copies, count as one run.

    They have one budget, of which `spent` is gone. They share a function's replies, and do not execute a trial twice,
    so they must not differ in their tools, scorer or targets.
    """
    shared = study.replace()
    shared._shared_state = RunState(Budget(spent))
    return shared


def require_one_condition(study: Study, function: str, usual_level: str) -> None:
    """For a `function` that varies the documentation itself, and so starts from one model, format and level."""
    if not isinstance(study, Study):
        raise TypeError(
            f'{function} takes a study, not a {type(study).__name__}: cn.Study(suite, model, levels="{usual_level}").'
        )
    choices = {"models": "study.models[0]", "formats": repr(study.formats[0]), "levels": f'"{usual_level}"'}
    if several := [axis for axis in choices if len(getattr(study, axis)) > 1]:
        has = listed(f"{len(getattr(study, axis))} {axis}" for axis in several)
        changes = ", ".join(f"{axis}={choices[axis]}" for axis in several)
        raise ValueError(
            f"{function} takes one model, format and level, and this study has {has}. "
            f"Choose one, as in cn.{function}(study.replace({changes}))."
        )
    if study.suite.runs_on_server:
        raise ValueError(f"A server renders {study.suite.name}, so its documentation cannot be varied. Compare levels.")


def set_note(study: Study, note: Any) -> None:
    """Have the later starts of a study from `one_run` keep JSON data in the file. It comes back as `Design.note`."""
    assert study._shared_state
    study._shared_state.note = note


def spent_since(study: Study, timestamp: float) -> float:
    """The dollars that the file's runs have spent, of those that started since then."""
    with study._open() as store:
        return store.spent_since(timestamp)


def ask_once(study: Study, model: Any, messages: list[dict[str, Any]], *, repeat: int = 0) -> Answer:
    """Ask a model under a study's seed, timeout and max_cost. The reply is kept in its file, and paid for only once."""
    model = as_model(model)
    model.prepare(native=False)
    require_price(model, study.max_cost)
    state = study._shared_state or RunState()
    return wait_for(ask_and_store(study._settings(), study._open_to_write(), state, model, messages, repeat))


def _twins(plan: Plan) -> Iterator[str]:
    """A gateway may choose the model by a key, which no trial's key can hold."""
    first: dict[str, Model] = {}
    for model, key in plan.model_keys.items():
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
