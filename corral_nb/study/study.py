"""A study: a suite, crossed with models, formats and levels."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corral_nb.agent.formats.registry import get_format
from corral_nb.models.model import as_model
from corral_nb.results.formatting import listed
from corral_nb.store.records import Kind
from corral_nb.store.store import Store
from corral_nb.store.writer import StudyFile
from corral_nb.study.agents import agent_for
from corral_nb.study.estimate import Estimate, estimate
from corral_nb.study.plan import Plan
from corral_nb.study.record import stored_results
from corral_nb.study.run import Run
from corral_nb.study.settings import Settings, repeats_are_copies
from corral_nb.suites.load import load_suite
from corral_nb.suites.suite import Suite, require_count
from corral_nb.tools.levels import Level, ToolVerbosity, as_variant
from corral_nb.tools.tool import require_unique

if TYPE_CHECKING:
    from corral_nb.reporting.results import Results

USUAL_REPEATS = 3
MOST_TRIALS = 5_000_000


class Study:
    """Every model, in every format, at every level, on every task.

    Args:
        suite: A suite, or what `load_suite` takes.
        models: `Model`s, names or functions.
        levels: Levels and variants; by default all nine levels.
        formats: Any of native, json, react and xml; by default json, or native with `agent`.
        repeats: Trials of each task in each condition; by default 3, or 1 if every model is at temperature 0.
        path: The study file. No request whose reply it holds is sent again. None keeps the study in memory.
        max_steps: Requests allowed in a trial.
        timeout: Seconds allowed for each request and each tool call; for a setup or a scorer, at least 60.
        concurrency: Trials at once for each model; by default 8, or 1 for `local` and functions.
        max_cost: Dollars after which no further request is sent. It counts over stops and restarts. Once it is
            met, running again grants it anew.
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
        repeats: int | None = None,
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
        if not isinstance(replay, bool | None):
            raise TypeError(f"replay is True, False or None, not {replay!r}.")
        self.replay, self.agent, actor = replay, agent, agent_for(agent, replay)
        formats = actor.usual_format if formats is None else formats
        self.formats = [get_format(name).name for name in _as_list("formats", formats)]
        self._given_repeats = repeats
        if repeats is None:
            repeats = 1 if repeats_are_copies(self.models) else USUAL_REPEATS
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
        actor.check(self.suite, self.formats, self.levels)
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
        self._file = StudyFile(path)

    def _check_early_stop(self, margin: float) -> None:
        from corral_nb.results.early_stopping import plan_looks

        if not self.suite.schedule.are_independent:
            raise ValueError("early_stop needs tasks in a random order, and these run in a chain. Leave it out.")
        plan_looks(len(self.suite.tasks), len(self.levels) - 1, margin)

    def replace(self, **changes: Any) -> Study:
        """The same study with other arguments. It shares the trials, also those in memory."""
        arguments = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        study = Study(**{**arguments, "repeats": self._given_repeats, **changes})
        study._file = self._file if study.path == self.path else self._file.at(study.path)
        return study

    @property
    def file(self) -> Path | None:
        """Where `path` led when the study was made."""
        return self._file.path

    def _count_conditions(self) -> int:
        return len(self.models) * len(self.formats) * len(self.levels)

    def open_file(self) -> contextlib.closing[Store]:
        """For a method to read, without the work of making a plan. It is empty if nothing has run."""
        return self._file.open()

    def plan(self, kind: Kind = "study", **method: Any) -> Plan:
        """Its trials, for a `Run`. A method names the `kind` of work, and may add JSON data for `Design.method`."""
        arguments = {name: value for name, value in vars(self).items() if not name.startswith("_") and name != "path"}
        arguments["agent"] = agent_for(self.agent, self.replay)
        return Plan(Settings(**arguments, file=self._file, kind=kind, method=method))

    def estimate(self) -> Estimate:
        """The trials still to run and to replay, their cost, and the smallest effect that the design can detect."""
        return estimate(self.plan())

    @property
    def results(self) -> Results:
        """This study's last run, as the file has it. Nothing is executed, so an edit since then is not seen."""
        return stored_results(self.plan())

    def start(self) -> Run:
        """Check the study, then run it in the background. A first use of `local` downloads the model here."""
        return Run(self.plan()).start()

    def run(self) -> Results:
        """Run the new trials and replay the stored ones, with a progress bar, and return the results."""
        run = Run(self.plan())
        run.complete()
        results = run.results
        run.warn_of_failures(results)
        return results

    def __repr__(self) -> str:
        conditions = self._count_conditions()
        return f"<Study of {self.suite.name}: {conditions} conditions x {len(self.suite.tasks)} tasks x {self.repeats}>"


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
    study.suite.require_can_vary("its documentation cannot be varied. Compare levels.")


def _as_list(name: str, given: Any) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not items:
        raise ValueError(f"{name} is empty. Give at least one.")
    return items
