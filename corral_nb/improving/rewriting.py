"""`improve(goal="score")`: search on the open tasks, test the one winner, and say what came of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from corral_nb.ablating.parts import Parts
from corral_nb.improving.editable_tools import Documentation
from corral_nb.improving.improvement import Improvement
from corral_nb.improving.patch import Sources
from corral_nb.improving.rewrite import rewrite
from corral_nb.improving.scored_trials import tasks_that_use, trials_by_task
from corral_nb.improving.sealed import Split
from corral_nb.improving.search import Search
from corral_nb.improving.steps import Steps, Unfinished
from corral_nb.models.model import Model
from corral_nb.reporting.results import Results
from corral_nb.results.evidence import crashes
from corral_nb.results.formatting import counted, listed, number
from corral_nb.study.run import Run
from corral_nb.study.study import Study


def run_of_rewriting(study: Study, writer: Model) -> Run:
    """Not yet started. Its outcome is the `Rewriting`."""
    split = Split(study, None)
    documentation = Documentation(study.suite, study.levels[0], split.shared_tools())
    sources, open_study = Sources(documentation.own.values()), split.study_of(split.open)
    parts = Parts(split.study_of(split.sealed).suite, documentation.start, documentation.own, [])
    study.suite.check_runnable()
    writer.prepare(native=False)
    name = f"{documentation.start.name}, improved"

    def search_and_test(work: Run) -> Rewriting:
        search, at_start = Search(open_study, documentation, steps, work.first), work.results
        winner, test, stopped_because = documentation.variant({}, name), None, None
        try:
            if versions := rewrite(search, writer):
                winner = documentation.variant(versions, name)
                plan = split.study_of(split.sealed, winner).plan("sealed test")
                test = split.judge(steps.execute(plan, "the sealed test"), winner)
        except Unfinished as error:
            stopped_because = str(error)
        found = Rewriting(study, writer, at_start, split, parts, sources, winner, test, search.log, stopped_because)
        if not stopped_because:
            work.conclude(found.conclusion())
        if test:
            found.results = work.results  # The test was the last plan, and now has the conclusion.
        return found

    work = Run(open_study.plan("search"), search_and_test)
    steps = Steps(work, split)
    return work


class Rewriting(Improvement):
    """Made by `cn.improve(goal="score")`."""

    _caveat = "A model wrote this. A test can show that it helps, not that it is true: read it before you apply it."

    def __init__(self, study: Study, writer: Model, at_start: Results, *outcome: Any) -> None:
        """`outcome` is what `Improvement` takes."""
        self._suite, self._writer, self._at_start = study.suite, writer.label, at_start
        super().__init__(*outcome)

    def _headline(self) -> str:
        if not self.sealed_test:
            return "Keep: no change helped on the open tasks."
        if self.decision == "adopt":
            return f"Adopt: the rewrite scores {number(self.difference)} higher on the sealed tasks."
        return "Keep: the rewrite was not shown to score higher on the sealed tasks."

    def _lines_on_the_search(self) -> Iterator[str]:
        if len(self.tried) or self.stopped_because:
            yield f"The search tried {counted(len(self.tried), 'change')}, which found.tried lists."
        else:
            yield "None was tried, since no open task fails on a tool that could be changed."
        yield crashes(self._at_start.trials)

    def _lines_on_the_test(self) -> Iterator[str]:
        by_task = trials_by_task(self.results, self._suite, self.split.sealed)
        changed = [name for name, version in self.variant.replace.items() if version != self.start.replace.get(name)]
        if untested := [name for name in changed if not tasks_that_use(by_task, name)]:
            yield f"No sealed task uses {listed(untested)}, so the test says little of that change."

    def _methods(self) -> str:
        search = (
            f"On the open tasks, a search tried changes to the tools' documentation at {self.start.name}, with "
            f"sentences that {self._writer} wrote."
        )
        return self.methods_with(search, self._at_start)
