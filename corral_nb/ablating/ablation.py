"""`ablate`, and what it finds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from corral_nb.ablating.effects import OWN, is_starved
from corral_nb.ablating.ladder import Ladder
from corral_nb.ablating.measurement import FINDINGS, NAMING_A_UNIT, Measurement, has_its_argument_in
from corral_nb.ablating.plan import AblationPlan
from corral_nb.ablating.regression import Mask
from corral_nb.ablating.rounds import Round
from corral_nb.ablating.verdict import methods_of, verdict_of
from corral_nb.reporting.conclusion import conclusion_of
from corral_nb.reporting.results import Results
from corral_nb.reporting.verdict import Verdict
from corral_nb.results.evidence import Evidence
from corral_nb.study.estimate import Estimate
from corral_nb.study.plan import Plan
from corral_nb.study.record import stored_results
from corral_nb.study.run import Run
from corral_nb.study.study import Study
from corral_nb.tools.levels import Variant


def ablate(
    study: Study, *, unit: str = "sentence", draws: int = 10, system: bool = False, run: bool = True
) -> Ablation:
    """Find the parts of the tools' documentation that change the score.

    Each task runs `draws` times, and each trial shows a random half of the parts.

    Args:
        study: It has one model, format and level. Its file, seed, limits and executor are used, and its repeats not.
        unit: What is shown or left out as a whole: a "sentence", a "section", or a "tool"'s documentation.
        draws: Trials of each task, best a multiple of ten. A larger number keeps the trials of a smaller one.
        system: Whether the system message is drawn too, with a server's instructions. Its rows have no `tool`.
        run: If False, nothing is run or paid for. What is returned has `estimate()`, and the trials so far.
    """
    plan = AblationPlan(study, unit=unit, draws=draws, system=system)
    if not run:
        return stored_ablation(plan)
    work = run_of(plan)
    found: Ablation = work.complete()
    work.warn_of_failures(found.all_results)
    return found


def run_of(plan: AblationPlan) -> Run:
    """Not yet started. Its outcome is the `Ablation`."""

    def go_on(run: Run) -> Ablation:
        found = _with_later_rounds(plan, run.results, lambda later: run.execute(later, "tools that score low"))
        if found.is_complete:
            run.conclude(conclusion_of(found.verdict(), methods_of(found)))
            found.results = stored_results(plan.first.plan)  # Now with the conclusion.
        return found

    return Run(plan.first.plan, go_on, estimate=lambda: stored_ablation(plan).estimate())


def stored_ablation(plan: AblationPlan) -> Ablation:
    """As far as the study file has it. Nothing is run."""
    return _with_later_rounds(plan, stored_results(plan.first.plan), stored_results)


def _with_later_rounds(plan: AblationPlan, first: Results, obtain: Callable[[Plan], Results]) -> Ablation:
    """Draw densely for tools that may need several units at once. Only scores decide that, so the tests stay exact."""
    found = Ablation(plan, [(plan.first, first)])
    arrays = found.arrays
    if not found.is_complete or not arrays.scores_low.any():
        return found
    whole = plan.whole_round(arrays.uses @ arrays.scores_low)
    if len((results := obtain(whole.plan)).trials) < whole.size:
        return found.waiting_for(whole, results)
    of_whole = results.trials.set_index("task")["score"].reindex([task.id for task in plan.source.suite.tasks])
    means = arrays.tool_means(arrays.scores), arrays.tool_means(of_whole.to_numpy(float)[:, None])
    if not (starved := arrays.scores_low & is_starved(*means)).any():
        return found
    dense = plan.dense_round(starved, arrays.uses @ starved)
    if len((results := obtain(dense.plan)).trials) < dense.size:
        return found.waiting_for(dense, results)
    return Ablation(plan, [(plan.first, first), (dense, results)])


class Ablation(Measurement):
    """What `cn.ablate` found. `cn.preview` shows it as a heat map, and `cn.plot.effects` as a figure.

    Attributes:
        results: The trials of its first round. Their `level` is the draw.
        next_round: A later round that has yet to run, or None.
    """

    previewed_as = "heat map"  # Its entry in lookup.py.
    plan: AblationPlan

    def __init__(self, plan: AblationPlan, rounds: Sequence[tuple[Round, Results]]) -> None:
        super().__init__(plan, rounds)
        self.results = rounds[0][1]
        self.next_round: Round | None = None

    def waiting_for(self, later: Round, results: Results) -> Ablation:
        """A round that was never begun leaves the findings standing, as in a file from before there were such."""
        assert results.origin
        self.next_round, self.is_complete = later, not results.origin.plan
        return self

    @cached_property
    def evidence(self) -> Evidence:
        """Whether it means anything that a unit has no effect."""
        if self.all_results.trials["score"].isna().all():
            return Evidence(False)
        first, *rest = self.all_results.conditions
        return self.all_results.evidence(first, rest, tools={unit.tool for unit in self.plan.units})

    @cached_property
    def is_tested(self) -> Mask:
        if not self.is_complete or not self.evidence.holds:
            return np.zeros(len(self.plan.units), bool)
        suite, units = self.plan.source.suite, self.plan.units
        asked = [call for task in suite.tasks for call in suite.right_calls(task) or ()]
        made = [call for calls in self.calls.values() for call in calls]
        has_tasks = np.array([unit.tool not in self.evidence.untested for unit in units])
        return has_tasks & has_its_argument_in([*asked, *made], units) & ~np.isnan(self.estimates.effect[:, OWN])

    @cached_property
    def effects(self) -> pd.DataFrame:
        """A row for each finding, on a tool's own tasks or on the others, and one for each unit that has none.

        `effect` is the score with the unit less the score without it, and NaN if no task uses the tool.
        """
        tests = self.tests
        is_finding = tests["decision"].isin(FINDINGS)
        has_finding = is_finding.groupby(level=0).transform("any")
        return tests[is_finding | ((tests["tasks"] == "own") & ~has_finding)].reset_index(drop=True)

    @property
    def untested(self) -> list[str]:
        """The tools that no task uses."""
        uses = self.arrays.uses if self.is_complete else self.arrays.uses | self.plan.names_no_tool[:, None]
        return [name for name, tasks in zip(self.plan.parts.owners, uses.T, strict=True) if not tasks.any()]

    @cached_property
    def ladder(self) -> Ladder:
        """The units ranked, and the levels with what each one cuts."""
        if not self.is_complete:
            raise ValueError("The ablation is unfinished, so nothing is ranked yet. Run cn.ablate again to finish it.")
        return Ladder(self)

    @property
    def levels(self) -> list[Variant]:
        """Nested variants from the shortest to the level itself. What has the least sign of helping goes first."""
        return self.ladder.levels

    def estimate(self) -> Estimate:
        """The trials still to run, their cost, and the effect that they can find."""
        return self.plan.estimate(self.next_round)

    def verdict(self) -> Verdict:
        """What it shows as, in plain data: a `headline`, a `detail`, a `table` of the findings, and `notes`."""
        return verdict_of(self)

    def without(self, units: pd.DataFrame | Iterable[str] | str, *, name: str | None = None) -> Variant:
        """The level less some units, to test in a study. Give rows of `effects`, or their texts."""
        if isinstance(units, pd.DataFrame):  # A tool may say one thing twice, with a finding for only one.
            columns = [*NAMING_A_UNIT, *units.columns.intersection(["decision", "tasks"])]
            wanted = list(units[columns].itertuples(index=False, name=None))
        else:
            columns, wanted = ["text"], [(text,) for text in ([units] if isinstance(units, str) else units)]
        names = list(self.tests[columns].itertuples(index=False, name=None))
        if unknown := [row[columns.index("text")] for row in wanted if row not in names]:
            raise ValueError(f"No {self.unit} reads {unknown[0]!r}. Copy it from the text column of effects.")
        if not wanted:
            raise ValueError(f"No {self.unit} was given, so the variant would be {self.plan.level.name} itself.")
        numbers = {number for (number, _), row in zip(self.tests.index, names, strict=True) if row in wanted}
        return self.plan.parts.without(numbers, name=name)

    def __repr__(self) -> str:
        return str(self.verdict())

    def _repr_html_(self) -> str:
        return self.verdict().html()
