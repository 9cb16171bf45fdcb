"""The one table writer: plain text, Markdown, LaTeX and HTML. In each of them, a cell's text stays text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal, TypeVar

T = TypeVar("T")
LONGEST_CODE = 200  # Characters.
_LATEX_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*`"},  # After a line's end, these would be read as its options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
# An untrusted notebook keeps inline styles but no style sheet. These colours can be read in both themes.
_HTML_STYLES = {
    "plain": "{}",
    "code": "<code>{}</code>",
    "strong": "<b>{}</b>",
    "quiet": '<span class="cn-quiet" style="opacity: 0.7; white-space: nowrap">{}</span>',
    "good": '<b style="color: #2a8a45; white-space: nowrap">▲ {}</b>',
    "bad": '<b style="color: #db4437; white-space: nowrap">▼ {}</b>',
}


@dataclass(frozen=True)
class Styled:
    """Text in a cell. Use "code" for whatever a user or a model wrote, if the table goes to a pull request."""

    text: str
    style: Literal["plain", "code", "strong", "quiet", "good", "bad"]


Cell = str | Styled | list[str | Styled]  # The parts of a list are joined by spaces.


@dataclass(frozen=True)
class Table:
    """The first `names` columns say what a row is, and stand left. The others are figures, and stand right."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    names: int = 1
    caption: str = ""

    def text(self) -> str:
        lines = self._written(lambda part: _one_line(part.text))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        pads = self._by_column(str.ljust, str.rjust)
        padded = [[pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)] for line in lines]
        return "\n".join([*("  ".join(line).rstrip() for line in padded), self.caption]).rstrip()

    def markdown(self) -> str:
        header, *rows = self._written(_markdown_part)
        lines = [f"| {' | '.join(cells)} |" for cells in (header, self._by_column("---", "---:"), *rows)]
        return "\n".join([*lines, "", _as_markdown(self.caption)]).rstrip()

    def latex(self) -> str:
        def line(cells: list[str]) -> str:
            figures = [re.sub(r"-(?=\d)", "$-$", cell) for cell in cells[self.names :]]
            return " & ".join([*cells[: self.names], *figures]) + r" \\"

        header, *rows = self._written(lambda part: _as_latex(part.text))
        return "\n".join(
            [
                r"% Needs \usepackage{booktabs,graphicx}",
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{_as_latex(self.caption)}}}\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{''.join(self._by_column('l', 'r'))}}}",
                r"\toprule",
                line(header),
                r"\midrule",
                *map(line, rows),
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{table}",
            ]
        )

    def html(self) -> str:
        """It needs no style sheet. GitHub keeps only `align`, and JupyterLab's own rules yield only to `style`."""
        sides = self._by_column('align="left" style="text-align: left"', 'align="right" style="text-align: right"')

        def line(tag: str, cells: list[str]) -> str:
            tagged = [f"<{tag} {side}>{cell}</{tag}>" for side, cell in zip(sides, cells, strict=True)]
            return f"<tr>{''.join(tagged)}</tr>"

        header, *rows = self._written(lambda part: _HTML_STYLES[part.style].format(escape(part.text)))
        caption = f"<caption>{escape(self.caption)}</caption>" if self.caption else ""
        head, body = line("th", header), "".join(line("td", row) for row in rows)
        return f'<table style="margin-left: 0">{caption}<thead>{head}</thead><tbody>{body}</tbody></table>'

    def _written(self, write: Callable[[Styled], str]) -> list[list[str]]:
        """The header and the rows, with each cell as one string."""
        return [[" ".join(map(write, _parts(cell))) for cell in line] for line in (self.header, *self.rows)]

    def _by_column(self, for_names: T, for_figures: T) -> list[T]:
        return [for_names if index < self.names else for_figures for index in range(len(self.header))]


def markdown_code(text: str) -> str:
    """As code, text makes no link, image or HTML, and an @name notifies nobody."""
    text = _one_line(text.encode(errors="replace").decode()).strip()
    if len(text) > LONGEST_CODE:
        text = f"{text[:LONGEST_CODE]}..."
    fence = markdown_fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def markdown_fence(text: str, shortest: int) -> str:
    """Backticks that nothing in the text can close."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _parts(cell: Cell) -> list[Styled]:
    given = cell if isinstance(cell, list) else [cell]
    parts = [Styled(part, "plain") if isinstance(part, str) else part for part in given]
    return [part for part in parts if part.text]


def _markdown_part(part: Styled) -> str:
    if part.style == "code":
        # A bar ends a cell even in code, and some renderers let a backslash before it undo the escape.
        return re.sub(r"(\\*)\|", r"\1\1\\|", markdown_code(part.text))
    text = _as_markdown(part.text)
    return f"**{text}**" if part.style in ("strong", "good", "bad") else text


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$~&]", r"\\\g<0>", _one_line(text))


def _as_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _one_line(text).translate(_LATEX_ESCAPES))


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)
