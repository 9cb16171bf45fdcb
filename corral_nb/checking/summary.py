"""A check's outcome, as an exit status, as Markdown for a pull request, and as the study file keeps it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from corral_nb.checking.significance import SHUFFLES, Effect, Sides, effects_of, possible_loss
from corral_nb.reporting.diffs import unified
from corral_nb.reporting.methods import paragraph, tasks_in_words
from corral_nb.reporting.table import Cell, Styled, Table, markdown_code, markdown_fence
from corral_nb.reporting.verdict import Change, Verdict
from corral_nb.results.analysis import Analysis
from corral_nb.results.evidence import crashes, untested_sentences
from corral_nb.results.formatting import counted, listed, number
from corral_nb.suites.task import call_text, request_in

PASSED, WORSE, NOT_SCORED, LOSS_POSSIBLE = range(4)
FLIP = 0.5 - 1e-9  # A change in mean score of a half or more.
MOST_FLIPS = 10
MOST_LISTED = 20
MOST_DIFF_LINES = 60
COLUMNS = ["Tasks", "Before", "After", "Change", "Worse?"]
INSTRUCTIONS = "the server's instructions"  # In a tool's place.


class Edit(NamedTuple):
    """A tool's text on each side. It is empty where the side lacks the tool."""

    tool: str
    before: str
    after: str


class Summary:
    def __init__(
        self, edits: Sequence[Edit], untested: Sequence[str], all_sides: Sequence[Sides], margin: float | None
    ) -> None:
        self.edits, self.all_sides, self.margin = edits, all_sides, margin
        of_tools = [edit for edit in edits if edit.tool != INSTRUCTIONS]
        self.edits_instructions = len(of_tools) < len(edits)
        self.edited = list(dict.fromkeys(edit.tool for edit in of_tools if edit.before and edit.after))
        self.added = list(dict.fromkeys(edit.tool for edit in of_tools if not edit.before))
        tested = self.edited + self.added
        if self.edits_instructions:  # They bear on every tool.
            tested += sorted({tool for sides in all_sides for tools in sides.tools_used for tool in tools})
        self.effects = effects_of(all_sides, list(dict.fromkeys(tested)))
        self.unscored = sum(sides.unscored for sides in all_sides)
        self.untested = list(dict.fromkeys([*untested, *self._lacking_tasks()]))

    def _lacking_tasks(self) -> Iterator[str]:
        if self.unscored:
            return
        for sides in self.all_sides:
            whys = {tool: why for tool, why in sides.evidence.untested.items() if tool in self.edited}
            yield from untested_sentences(whys, _names)
            if not (sides.evidence.holds or sides.evidence.untested):
                yield f"{markdown_code(sides.name)}: {sides.evidence.caveat}"
        for effect in self.effects:
            if effect.tool and effect.before - effect.after >= FLIP and not effect.is_worse:
                yield f"The tasks of {markdown_code(effect.tool)} fell, but are too few to rule out chance. Add some."

    @property
    def status(self) -> int:
        if any(effect.is_worse for effect in self.effects):
            return WORSE
        if self.unscored:
            return NOT_SCORED
        losses = [possible_loss(*sides.scores()) for sides in self.all_sides]
        if self.untested or (self.margin is not None and max(losses, default=0) >= self.margin):
            return LOSS_POSSIBLE
        return PASSED

    def markdown(self) -> str:
        return "\n\n".join(self._blocks())

    def verdict(self) -> Verdict:
        headline = self._headline(listed)
        compared = [sides for sides in self.all_sides if len(sides.task_means())]
        lines = [f"{sides.name}: {' '.join(_figures(sides))}" for sides in compared]
        if self.unscored:
            lines.append(f"{counted(self.unscored, 'trial')} had no score. Mend the cause and check again.")
        return Verdict(
            f"{headline[0].upper()}{headline[1:]}.",
            "\n".join([*lines, *self.untested]),
            columns=["Condition", *COLUMNS],
            cells=[[sides.name, *row] for sides in self.all_sides for row in self._rows(sides)],
            names=2,
            changes=[
                Change(edit.before, edit.after, f"{edit.tool} (before)", f"{edit.tool} (after)")
                for edit in dict.fromkeys(self.edits)
            ],
        )

    def methods(self, both_sides: Analysis) -> str:
        """docs/statistics.md describes the same method at length."""
        tools = list(dict.fromkeys(edit.tool for edit in self.edits))
        opening = (
            f"We compared the tools' documentation before and after an edit of {listed(tools, most=len(tools))}, on "
            f"{tasks_in_words(both_sides)}. Both sides had the code, tasks and scorer from after the edit."
        )
        analysis = [
            f"We tested for a fall in score with a one-sided permutation test, which shuffled each task's trials "
            f"between the two sides {SHUFFLES:,} times: on each edited tool's tasks, and on all tasks. The tests share "
            "5% by Bonferroni's rule, with four fifths for the tools'. The loss that is not ruled out is the lower "
            "end of a padded 95% t interval over pairs of trials. The findings are about these tasks."
        ]
        if self.edits_instructions:
            analysis.append("Since the instructions were edited, every tool counted as edited.")
        if both_sides.grid.has_groups:
            analysis.append("A group of tasks counted as one.")
        if any(sides.are_copies for sides in self.all_sides):
            analysis.append("At temperature 0, a task's repeats counted once, by their mean.")
        if self.margin is not None:
            analysis.append(f"To pass, a loss of {self.margin:g} had to be ruled out.")
        return paragraph(both_sides, opening, " ".join(analysis))

    def _rows(self, sides: Sides) -> list[list[Cell]]:
        effects = [effect for effect in self.effects if effect.sides is sides]
        return [_effect_row(effect) for effect in effects if effect.tasks or effect.tool in (*self.edited, None)]

    def _blocks(self) -> Iterator[str]:
        yield f"## Tool documentation: {self._headline(_names)}"
        if self.edited:
            yield f"Edited: {_names(self.edited)}."
        if self.edits_instructions:
            yield f"Edited: {INSTRUCTIONS}."
        if self.added:
            yield f"New: {_names(self.added)}. Only tasks that the old tools could do are compared."
        if self.untested:
            yield f"**Not tested:**\n\n{_bullets(self.untested)}"
        if self.unscored:
            yield (
                f"**{counted(self.unscored, 'trial')} failed or did not run, and had no score.** "
                "Mend the cause and check again: with the study file kept, only those are paid for."
            )
        for sides in self.all_sides:
            yield f"### {markdown_code(sides.name)}"
            yield Table(COLUMNS, self._rows(sides)).markdown()
            if len(sides.task_means()):
                yield from _figures(sides)
                yield from _flips(sides)
        if self.edits:
            diff = diff_of(self.edits)
            fence = markdown_fence(diff, 3)
            yield f"{fence}diff\n{diff}\n{fence}"

    def _headline(self, names: Callable[[Sequence[str]], str]) -> str:
        if self.status == WORSE:
            tools = dict.fromkeys(effect.tool for effect in self.effects if effect.is_worse and effect.tool)
            return f"the edit is worse on the tasks of {names(list(tools))}" if tools else "the edit is worse"
        if self.status == NOT_SCORED:
            return "the edit could not be scored"
        if self.untested:
            return "some of the edit could not be tested"
        if not self.edits:
            return "nothing changed"
        if self.margin is None:
            return "the edit was not shown to be worse"
        return f"a loss of {self.margin:g} is {'ruled out' if self.status == PASSED else 'not ruled out'}"


def _effect_row(effect: Effect) -> list[Cell]:
    name: Cell = [f"{effect.tasks:,} that use", Styled(effect.tool, "code")] if effect.tool else f"All {effect.tasks:,}"
    if not effect.tasks:
        return [name, "", "", "", "not tested"]
    p = "p below 0.001" if effect.p < 0.001 else f"p = {effect.p:.3f}"
    figures = [number(effect.before), number(effect.after), number(effect.after - effect.before, signed=True)]
    return [name, *figures, [Styled("yes", "strong") if effect.is_worse else "not shown", f"({p})"]]


def _figures(sides: Sides) -> Iterator[str]:
    scores = sides.scores()
    loss = possible_loss(*scores)
    repeats = "each counted once at temperature 0" if sides.are_copies else f"with {counted(sides.repeats, 'repeat')}"
    finding = f"a loss of up to {loss:.3f} is not ruled out" if loss else "any loss is ruled out"
    groups = len(set(sides.groups))
    in_groups = f" in {counted(groups, 'group')}" if groups < len(sides.tasks) else ""
    yield f"Over all tasks{in_groups}, {repeats}, {finding}."
    if crashed := crashes(pd.concat([sides.before, sides.after])):
        yield crashed
    before, after = _tokens(sides.before), _tokens(sides.after)
    if before > 0 and after > 0:
        yield f"Tokens a trial: {before:,.0f} before, {after:,.0f} after ({after / before - 1:+.1%})."


def _tokens(trials: pd.DataFrame) -> float:
    scored = trials[trials["score"].notna()]
    return float((scored["input_tokens"] + scored["output_tokens"]).astype(float).mean())


def _flips(sides: Sides) -> Iterator[str]:
    """The tasks whose mean moved by half or more, the worst first, each with the trial that shows it best."""
    means = sides.task_means()
    changes = (means["after"] - means["before"]).sort_values(kind="stable")
    flipped = changes.index[changes.abs() >= FLIP]
    rows: list[list[Cell]] = []
    for row in flipped[:MOST_FLIPS]:
        task = sides.tasks[row]
        trials = sides.after.loc[task.id]
        shown = trials["score"].idxmin() if changes[row] < 0 else trials["score"].idxmax()
        calls = ", ".join(map(call_text, trials["made"][shown]))
        texts = [Styled(text, "code") for text in (task.id, request_in(task.messages))]
        rows.append([*texts, Styled(calls, "code") if calls else "none", *map(number, means.loc[row])])
    if not rows:
        yield "No task flipped."
        return
    yield f"{counted(len(flipped), 'task')} flipped{f'; the worst {len(rows)}' if len(flipped) > len(rows) else ''}:"
    yield Table(["Task", "Prompt", "Calls now", "Before", "After"], rows, names=3).markdown()


def diff_of(edits: Sequence[Edit]) -> str:
    lines = []
    for edit in dict.fromkeys(edits):
        changes = unified(edit.before, edit.after, context=0)[2:]  # Less its two labels.
        lines.append(f"@@ {edit.tool} @@")
        lines += [line[:500] for line in changes if line[1:] and not line.startswith("@@")]
    if len(lines) > MOST_DIFF_LINES:
        lines[MOST_DIFF_LINES:] = [f"and {counted(len(lines) - MOST_DIFF_LINES, 'more line')}"]
    return "\n".join(lines)


def _bullets(items: Sequence[str]) -> str:
    more = [f"and {len(items) - MOST_LISTED:,} more"] if len(items) > MOST_LISTED else []
    return "\n".join(f"- {item}" for item in [*items[:MOST_LISTED], *more])


def _names(names: Sequence[str]) -> str:
    return listed(map(markdown_code, names))
