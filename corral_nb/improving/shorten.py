"""The way to fewer tokens: rank on the open tasks, choose a level there, and run the ladder on the sealed ones."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from corral_nb.ablating.draws import BLOCK, HALF
from corral_nb.ablating.effects import Estimates, estimate_effects
from corral_nb.ablating.ladder import Ladder
from corral_nb.ablating.measurement import Measurement
from corral_nb.ablating.ranking import LEVELS, STRONG, evidence_of
from corral_nb.ablating.regression import Floats, Mask
from corral_nb.ablating.rounds import Draw, Drawing, require_no_chain
from corral_nb.improving.editable_tools import Documentation
from corral_nb.improving.losses import shows_harm
from corral_nb.improving.patch import Sources
from corral_nb.improving.scored_trials import trials_by_task
from corral_nb.improving.sealed import Split, require_margin
from corral_nb.improving.sentences_to_cut import Sentences
from corral_nb.improving.shortening import Record, Shortening
from corral_nb.improving.shortening_draws import (
    FEWEST_DRAWS,
    FIRST_TASKS,
    first_tasks,
    has_drawn_enough,
    noise_in,
    second_times,
)
from corral_nb.improving.steps import Steps, Unfinished, read
from corral_nb.reporting.results import Results
from corral_nb.study.estimate import Estimate, estimate
from corral_nb.study.plan import Plan
from corral_nb.study.record import stored_results
from corral_nb.study.run import Run
from corral_nb.study.study import Study, require_one_condition

MOST_CHECKS = 3  # Levels that are tried on the open tasks.

# The stages, as the progress bar names them.
OPEN_START, SEALED_START = "the start on the open tasks", "the start on the sealed tasks"
FIRST_DRAWS, SECOND_DRAWS, MORE_DRAWS = "the first draws", "the second draws", "the last draws"
CHECKS = [f"check {number + 1} on the open tasks" for number in range(MOST_CHECKS)]
LADDER = "the ladder on the sealed tasks"

Obtain = Callable[[Plan, str], Results]  # It takes a plan and its stage, and may raise `Unfinished`.


class ShorteningPlan:
    """All of `cn.improve(study, goal="tokens")`. Making it pays for nothing, and raises for what cannot work."""

    def __init__(self, study: Study, *, margin: float = 0.05, keep: str | Iterable[str] = ()) -> None:
        require_one_condition(study, "improve", "full")
        require_margin(margin)
        self.source, self.margin, self.split = study, margin, Split(study, margin)
        self._open, self._sealed = self.split.study_of(self.split.open), self.split.study_of(self.split.sealed)
        documentation = Documentation(study.suite, study.levels[0], self.split.shared_tools())
        self._sources = Sources(documentation.own.values())
        self.sentences = Sentences(self._sealed.suite, documentation, keep)
        require_no_chain(study.suite)
        self._first = self._open.plan("search")

    def run(self, warn: Callable[[str], None] = lambda _: None) -> Run:
        """Not yet started. Its outcome is the `Shortening`, also if it is stopped.

        Args:
            warn: It is told, after the first draws, if the tasks are too few or too noisy for the margin.
        """

        def on_doubt() -> None:
            if outlook := self.stored().outlook:  # The file may have this very test, which is then no further one.
                warn(outlook)

        def shorten(work: Run) -> Shortening:
            found = self._walk(steps.execute, on_doubt)
            if not found.stopped_because:
                work.conclude(found.conclusion())
            if len(found.results.trials):
                found.results = work.results  # The ladder was the last plan, and now has the conclusion.
            return found

        self.source.suite.check_runnable()
        work = Run(self._first, shorten, estimate=self.estimate)
        steps = Steps(work, self.split)
        return work

    def stored(self) -> Shortening:
        """As far as the study file has it. Nothing is run. If it is unfinished, `stopped_because` says where."""
        return self._walk(read)

    def estimate(self) -> Estimate:
        """The most that is left to pay. A trial that is not yet planned is priced with the whole text."""
        known: list[Estimate] = []
        stages = list(most := self._most_trials())

        def price(plan: Plan, stage: str) -> Results:
            known.append(estimate(plan))
            del stages[: stages.index(stage) + 1]
            if known[-1].trials:  # What follows depends on their scores.
                raise Unfinished("There is more to run.")
            return read(plan, stage)

        found = self._walk(price)
        unplanned = sum(most[stage] for stage in stages) if found.stopped_because else 0
        return self._total(known, unplanned, found.outlook)

    def _most_trials(self) -> dict[str, int]:
        open_, sealed, repeats = len(self.split.open), len(self.split.sealed), self.source.repeats
        units = [unit for unit, kept in zip(self.sentences.units, self.sentences.kept, strict=True) if not kept]
        cuts = min(LEVELS - 1, len(units))
        return {
            OPEN_START: open_ * repeats,
            SEALED_START: sealed * repeats,
            FIRST_DRAWS: min(open_, FIRST_TASKS * len({unit.tool for unit in units})) * BLOCK,
            SECOND_DRAWS: open_ * FEWEST_DRAWS * bool(units),
            MORE_DRAWS: open_ * (BLOCK - FEWEST_DRAWS) * bool(units),
            **{check: open_ * repeats * (number < cuts) for number, check in enumerate(CHECKS)},
            LADDER: sealed * repeats * cuts,
        }

    def _total(self, known: list[Estimate], unplanned: int, outlook: str) -> Estimate:
        start, model = self.source.levels[0], self.source.models[0]
        # The start's stored trials tell how long one is, and the draw that nobody has run gives their price.
        unseen = Draw("any draw", "to price", dict.fromkeys((task.id for task in self.split.open), start))
        sample = estimate(self._open.replace(levels=[start, unseen], repeats=1).plan("search"))
        at_list_price = max(sample.cost, model.cost(sample.input_tokens, sample.output_tokens))
        share = unplanned / sample.trials
        parts = [*known, Estimate(unplanned, 0, 0, at_list_price * share if unplanned else 0, math.nan)]
        trials = sum(part.trials for part in parts)
        notes = ["That is the most that it can take.", outlook, *known[0].notes] if trials else []
        return Estimate(
            trials,
            sum(part.input_tokens for part in known) + round(sample.input_tokens * share),
            sum(part.output_tokens for part in known) + round(sample.output_tokens * share),
            sum(part.cost for part in parts),
            self._sealed.replace(levels=start).estimate().detectable_effect,
            replays=sum(part.replays for part in known),
            replay_cost=sum(part.replay_cost for part in known),
            rescores=sum(part.rescores for part in known),
            notes=tuple(filter(None, notes)),
            replayed_calls=sum(part.replayed_calls for part in known),
        )

    def _walk(self, obtain: Obtain, on_doubt: Callable[[], None] = lambda: None) -> Shortening:
        """Each step depends only on the stored trials before it, so running, reading and pricing take one path."""
        record = Record(self.split, self.sentences, self._sources, self.estimate)
        try:
            record.at_start = obtain(self._first, OPEN_START)
            sealed_start = obtain(self._sealed.plan("search"), SEALED_START)
            suite = self.source.suite
            sides = [trials_by_task(results, suite, suite.tasks) for results in (record.at_start, sealed_start)]
            if (drawn := self.sentences.to_draw(sides, self.margin)).any():
                uses = [
                    {tool for trial in sides[0].get(task.id, ()) for tool in trial.own_tools}
                    for task in self.split.open
                ]
                record.ladder = Ladder(self._measure(obtain, record, drawn, uses, on_doubt))
                self._choose(obtain, record, record.ladder)
                self._run_ladder(obtain, record, record.ladder)
        except Unfinished as error:
            return Shortening(record, str(error))
        return Shortening(record, None)

    def _measure(
        self, obtain: Obtain, record: Record, drawn: Mask, uses: list[set[str]], on_doubt: Callable[[], None]
    ) -> Measurement:
        """`uses` has each open task's tools."""
        drawing = Drawing(self._open, self.sentences, "search")
        own_tasks = drawing.tool_mask(uses)[:, np.unique(drawing.tool_of[drawn])]
        times = np.where(drawn, HALF, BLOCK)
        first = drawing.round(BLOCK, times=times, tasks=first_tasks(own_tasks, drawing.panel))
        rounds = [(first, obtain(first.plan, FIRST_DRAWS))]
        found, at_start = Measurement(drawing, rounds), self._open_scores(record)
        # A strong sentence hides its neighbours in half of the trials, so from now on it is always shown.
        always = ~drawn | (evidence_of(found.estimates) >= STRONG)
        if self._take_noise(record, noise_in(found.arrays, at_start, always)):
            on_doubt()
        if always.all():
            return found
        times = second_times(found.arrays, at_start, always)
        for draws, stage in (FEWEST_DRAWS, SECOND_DRAWS), (BLOCK, MORE_DRAWS):
            second = drawing.round(draws, label="second", times=times)
            found = _TwoRounds(drawing, [*rounds, (second, obtain(second.plan, stage))])
            self._take_noise(record, noise := noise_in(found.arrays, at_start, always))
            if has_drawn_enough(noise, times):
                break
        return found

    def _open_scores(self, record: Record) -> Floats:
        """Each open task's first trial at the start."""
        assert record.at_start
        scores = record.at_start.trials.drop_duplicates("task").set_index("task")["score"]
        return scores.reindex([task.id for task in self.split.open]).to_numpy(float)

    def _take_noise(self, record: Record, noise: float) -> str:
        """Repeats remove only the part of the noise that shows between them."""
        assert record.at_start
        within = np.nan_to_num(record.at_start.trials.groupby("task")["score"].var().mean())
        record.variance = max(noise - 2 * within * (1 - 1 / self.source.repeats), 0)
        record.outlook = self.split.outlook(record.variance, self._next_test)
        return record.outlook

    @cached_property
    def _next_test(self) -> int:
        return self.split.number_of(stored_results(self._first))

    def _choose(self, obtain: Obtain, record: Record, ladder: Ladder) -> None:
        """Go up the ladder from the supported level until one does no harm. Only this sees that copies all went."""
        assert record.at_start
        for position, stage in zip(range(ladder.supported, len(ladder.rungs) - 1), CHECKS, strict=False):
            rung = ladder.rungs[position]
            results = obtain(self._open.replace(levels=rung.level).plan("search"), stage)
            differences, by_tool = self.split.differences(results, rung.level, record.at_start)
            does_harm = shows_harm(differences, by_tool, self.margin)
            record.note(rung.level.name, differences, "does harm" if does_harm else "kept")
            if not does_harm:
                ladder.tested = position
                rung.level = rung.level.changed(name=f"{self.source.levels[0].name}, shortened")
                return

    def _run_ladder(self, obtain: Obtain, record: Record, ladder: Ladder) -> None:
        """With no level to test, it still gives the curve."""
        study = self._sealed.replace(levels=ladder.levels[::-1])
        if ladder.tested is None:
            record.results = obtain(study.plan("search", tested=None), LADDER)
        else:
            winner = ladder.rungs[ladder.tested].level
            record.results = obtain(study.plan("sealed test", tested=winner.name), LADDER)
            record.test = self.split.judge(record.results, winner)
            record.outlook = self.split.outlook(record.variance, record.test.number)
        ladder.take_scores(record.results)


class _TwoRounds(Measurement):
    @cached_property
    def estimates(self) -> Estimates:
        """A unit could stand out after either round, which doubles its chance of doing so by luck."""
        estimates = estimate_effects(self.arrays)
        return dataclasses.replace(estimates, p_adjusted=np.minimum(2 * estimates.p_adjusted, 1))
