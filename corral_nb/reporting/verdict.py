"""The one presenter: what a study or a method found, as data, as text and as HTML."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

from corral_nb.reporting.diffs import by_sentence, unified
from corral_nb.reporting.table import Cell, Table
from corral_nb.results.formatting import counted

# Inline, since an untrusted notebook drops a style sheet.
_RUNS = {
    "same": "{}",
    "added": '<ins style="background-color: rgba(46, 160, 67, 0.25); text-decoration: none">{}</ins>',
    "removed": '<del style="background-color: rgba(248, 81, 73, 0.2)">{}</del>',
}


@dataclass(frozen=True)
class Row:
    """A condition's figures, ready to show. One that is unknown is empty."""

    name: str
    score: str
    difference: str
    interval: str
    decision: str  # As `compare` gives it, or "interim", or "same as" another level.
    tokens: str
    tasks: str


class Change(NamedTuple):
    """A tool's text before and after an edit, with a label for each."""

    before: str
    after: str
    before_label: str
    after_label: str


@dataclass(frozen=True)
class Verdict:
    """What a study, an ablation, a search or a check shows. All of its text is plain, and needs escaping in HTML.

    Attributes:
        headline: The finding, in one sentence.
        detail: The second line: which level is enough, or how much could have been missed.
        notes: What to know before trusting the figures.
        interim: Whether the run has yet to end.
        baseline: For a study, what the rows are compared with.
        columns: The table's headings.
        rows: For a study, each condition's figures, as text.
    """

    headline: str
    detail: str
    notes: list[str] = field(default_factory=list)
    interim: bool = False
    baseline: str = ""
    columns: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    cells: list[list[Cell]] = field(default_factory=list)  # The table's body.
    names: int = 1  # The first so many columns say what a row is.
    folded: int = 0  # With many variants, this many of the last rows are folded away,
    fold_label: str = ""  # and these words stand for them.
    changes: list[Change] = field(default_factory=list)
    caveat: str = ""  # It stands beside the changes.

    @property
    def table(self) -> Table:
        return self._table(self.cells)

    def __str__(self) -> str:
        shown = self.cells[: len(self.cells) - self.folded]
        rest = f"And {self.fold_label}. results.compare({self.baseline!r}) has them all." if self.folded else ""
        blocks = [
            f"{self.headline}\n{self.detail}".strip(),
            self._table(shown, rest).text() if shown else "",
            self.diff().strip(),
            "\n".join(f"- {note}" for note in self.notes),
        ]
        return "\n\n".join(filter(None, blocks))

    def diff(self) -> str:
        lines: list[str] = []
        for change in self.changes:
            if self.caveat:
                lines.append(f"# {self.caveat}")
            lines += unified(change.before, change.after, (change.before_label, change.after_label))
        return "\n".join(lines)

    def html(self) -> str:
        """It needs no style sheet, which an untrusted notebook and GitHub would strip."""
        parts = [
            f'<p><b style="font-size: 120%">{escape(self.headline)}</b><br>{escape(self.detail)}</p>',
            f'<div style="overflow-x: auto">{self.table_html()}{self._changes_html()}</div>',
        ]
        if self.notes:
            items = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
            parts.append(f"<details><summary>{counted(len(self.notes), 'note')}</summary><ul>{items}</ul></details>")
        return f'<div class="cn-summary tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def table_html(self) -> str:
        shown = len(self.cells) - self.folded
        html = self._table(self.cells[:shown]).html() if self.cells else ""
        if self.folded:
            rest = self._table(self.cells[shown:]).html()
            html += f"<details><summary>{escape(self.fold_label)}</summary>{rest}</details>"
        return html

    def _changes_html(self) -> str:
        blocks = []
        for change in self.changes:
            runs = by_sentence(change.before, change.after)
            marked = "".join(_RUNS[kind].format(escape(text)) for kind, text in runs)
            blocks.append(f'<pre style="white-space: pre-wrap">{marked}</pre>')
        if blocks and self.caveat:
            blocks.append(f"<p><i>{escape(self.caveat)}</i></p>")
        return "".join(blocks)

    def _table(self, cells: list[list[Cell]], caption: str = "") -> Table:
        return Table(self.columns, cells, self.names, caption)
