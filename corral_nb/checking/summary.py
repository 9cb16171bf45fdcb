"""A check's outcome, as an exit status and as Markdown for a pull request."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from corral_nb.checking.findings import Effect, Sides, effects_of, possible_loss
from corral_nb.results.formatting import counted, listed, number
from corral_nb.suites.task import call_text

PASSED, WORSE, NOT_SCORED, LOSS_POSSIBLE = range(4)
MOST_FLIPS = 10
MOST_DIFF_LINES = 60
MOST_CHARACTERS = 200


class Edit(NamedTuple):
    tool: str
    before: str
    after: str


class Summary:
    def __init__(
        self, edits: Sequence[Edit], untested: Sequence[str], sides: Sequence[Sides], margin: float | None
    ) -> None:
        self.edits, self.untested, self.sides, self.margin = edits, untested, sides, margin
        self.edited = list(dict.fromkeys(edit.tool for edit in edits))
        self.effects = effects_of(sides, self.edited)
        self.unscored = sum(int(np.isnan(each.scores()).sum()) for each in sides)

    @property
    def status(self) -> int:
        if any(effect.is_worse for effect in self.effects):
            return WORSE
        if self.unscored:
            return NOT_SCORED
        if self.margin is not None and any(possible_loss(*each.scores()) >= self.margin for each in self.sides):
            return LOSS_POSSIBLE
        return PASSED

    def markdown(self) -> str:
        return "\n\n".join(self._blocks())

    def _blocks(self) -> Iterator[str]:
        yield f"## Tool documentation: {self._headline()}"
        if self.edits:
            yield f"Edited: {_names(self.edited)}."
        if self.untested:
            yield (
                f"New, or with other arguments than before: {_names(self.untested)}. That change was not tested: "
                "both sides have today's tools, and differ only in their prose."
            )
        if self.unscored:
            yield (
                f"**{counted(self.unscored, 'trial')} failed or did not run, and had no score.** "
                "Mend the cause and check again: with the study file kept, only those are bought."
            )
        for sides in self.sides:
            yield f"### {_code(sides.name)}"
            effects = [effect for effect in self.effects if effect.sides is sides]
            yield _table(["Tasks", "Before", "After", "Change", "Worse?"], [_effect_row(each) for each in effects])
            if effects[-1].tasks:
                yield from _figures(sides)
                yield from _flips(sides)
        if self.edits:
            yield _diff(self.edits)

    def _headline(self) -> str:
        if not self.edits:
            return "nothing changed"
        if self.status == WORSE:
            tools = dict.fromkeys(effect.tool for effect in self.effects if effect.is_worse and effect.tool)
            return f"the edit is worse on the tasks of {_names(list(tools))}" if tools else "the edit is worse"
        if self.status == NOT_SCORED:
            return "the edit could not be scored"
        if self.margin is None:
            return "the edit was not shown to be worse"
        return f"a loss of {self.margin:g} is {'ruled out' if self.status == PASSED else 'not ruled out'}"


def _effect_row(effect: Effect) -> list[str]:
    name = f"{effect.tasks:,} that use {_cell(effect.tool)}" if effect.tool else f"All {effect.tasks:,}"
    if not effect.tasks:
        return [name, "", "", "", "not tested"]
    p = "p < 0.001" if effect.p < 0.001 else f"p = {effect.p:.3f}"
    figures = [number(effect.before), number(effect.after), number(effect.after - effect.before, signed=True)]
    return [name, *figures, f"**yes**, {p}" if effect.is_worse else f"not shown, {p}"]


def _figures(sides: Sides) -> Iterator[str]:
    scores = sides.scores()
    loss = possible_loss(*scores)
    extent = f"Over all tasks, with {counted(scores.shape[-1], 'repeat')} of each,"
    yield f"{extent} a loss of up to {loss:.3f} is not ruled out." if loss else f"{extent} any loss is ruled out."
    before, after = (
        (side["input_tokens"] + side["output_tokens"])[side["score"].notna()].astype(float).mean()
        for side in (sides.before, sides.after)
    )
    if before > 0 and after > 0:
        yield f"Tokens a trial: {before:,.0f} before, {after:,.0f} after ({after / before - 1:+.1%})."


def _flips(sides: Sides) -> Iterator[str]:
    """The tasks whose mean moved by half or more, the worst first, each with its lowest-scoring trial now."""
    means = sides.task_means()
    changes = (means["after"] - means["before"]).sort_values(kind="stable")
    flipped = changes.index[changes.abs() >= 0.5 - 1e-9]
    rows = []
    for row in flipped[:MOST_FLIPS]:
        task = sides.tasks[row]
        trials = sides.after.loc[task.id]
        shown = trials["score"].idxmin() if changes[row] < 0 else trials["score"].idxmax()
        calls = ", ".join(map(call_text, trials["made"][shown]))
        prompt = _cell(str(task.messages[-1]["content"]))
        rows.append([_cell(task.id), prompt, *map(number, means.loc[row]), _cell(calls) if calls else "none"])
    if not rows:
        yield "No task flipped."
        return
    yield f"{counted(len(flipped), 'task')} flipped{f'; the worst {len(rows)}' if len(flipped) > len(rows) else ''}:"
    yield _table(["Task", "Prompt", "Before", "After", "Calls now"], rows)


def _diff(edits: Sequence[Edit]) -> str:
    lines = []
    for edit in dict.fromkeys(edits):
        changes = list(difflib.unified_diff(edit.before.splitlines(), edit.after.splitlines(), n=0, lineterm=""))
        lines += [f"@@ {edit.tool} @@", *(line[:500] for line in changes[2:] if not line.startswith("@@"))]
    if len(lines) > MOST_DIFF_LINES:
        lines[MOST_DIFF_LINES:] = [f"and {counted(len(lines) - MOST_DIFF_LINES, 'more line')}"]
    text = "\n".join(lines)
    fence = _fence(text, 3)
    return f"{fence}diff\n{text}\n{fence}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def _names(names: Sequence[str]) -> str:
    return listed(map(_code, names))


def _code(text: str) -> str:
    """As code, text makes no link, image or HTML, and an @name notifies nobody."""
    text = re.sub(r"[\s\x00-\x1f\x7f]+", " ", text.encode(errors="replace").decode()).strip()
    if len(text) > MOST_CHARACTERS:
        text = f"{text[:MOST_CHARACTERS]}..."
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _cell(text: str) -> str:
    # A bar ends a table's cell even in code, and some renderers let a backslash before it undo the escape.
    return re.sub(r"(\\*)\|", r"\1\1\\|", _code(text))


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
