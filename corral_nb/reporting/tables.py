"""A comparison as a table to paste into a paper."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import pandas as pd

from corral_nb.results.comparison import Answer, ask
from corral_nb.results.evidence import Evidence
from corral_nb.results.formatting import interval, number
from corral_nb.results.frame import CONDITION, varying

_LATEX = str.maketrans(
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


class Table(NamedTuple):
    """Plain text. The first `names` columns say what a row is, and the others are its figures."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    names: int

    def latex(self) -> str:
        def line(cells: list[str]) -> str:
            texts = [_as_latex(cell) for cell in cells]
            figures = [re.sub(r"-(?=\d)", "$-$", text) for text in texts[self.names :]]
            return " & ".join([*texts[: self.names], *figures]) + r" \\"

        return "\n".join(
            [
                r"% Needs \usepackage{booktabs,graphicx}",
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{_as_latex(self.caption)}}}\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{''.join(self._alignments('l', 'r'))}}}",
                r"\toprule",
                line(self.header),
                r"\midrule",
                *map(line, self.rows),
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{table}",
            ]
        )

    def markdown(self) -> str:
        header, *rows = ([_as_markdown(cell) for cell in cells] for cells in (self.header, *self.rows))
        lines = [f"| {' | '.join(cells)} |" for cells in (header, self._alignments("---", "---:"), *rows)]
        return "\n".join([*lines, "", _as_markdown(self.caption)])

    def _alignments(self, left: str, right: str) -> list[str]:
        return [left if index < self.names else right for index in range(len(self.header))]


def _as_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _one_line(text).translate(_LATEX))


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$~&]", r"\\\g<0>", _one_line(text))


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)


def table_of(results: Evidence, baseline: Any = None, **question: Any) -> Table:
    """A plain comparison of scores also has each condition's own score, and so the baseline's rows."""
    if not results.conditions:
        raise ValueError("These results have no trials, so there is no table. Run the study first.")
    answer = ask(results, baseline, **question)
    rows, names, columns = answer.rows, [*answer.lines, *answer.names], {}
    is_plain = answer.metric == "score" and len(answer.names) == 1 and "weights" not in rows
    if is_plain:
        summary = results.summary(strict=question.get("strict", False))
        rows = summary.merge(rows, "left", CONDITION, suffixes=("_alone", ""))
        rows["tasks"] = rows["tasks"].fillna(rows["tasks_alone"])
        names = varying(results.conditions) or names
        columns["Score (95% CI)"] = _estimates(rows[["score", "low_alone", "high_alone"]], 2, signed=False)
    figures = rows[["difference", "low", "high"]]
    columns["Difference (95% CI)"] = _estimates(figures, _places(figures, answer.metric), signed=True)
    columns["Adjusted p"] = ["<0.001" if p < 0.001 else number(p, places=3) for p in rows["p_adjusted"]]
    columns["Tasks"] = [number(count, places=0) for count in rows["tasks"]]
    if "weights" in rows and not rows["weights"].str.endswith(" each").all():
        names = [*names, "weights"]
    cells = zip(*(rows[name] for name in names), *columns.values(), strict=True)
    header = [*(name.replace("_", " ").capitalize() for name in names), *columns]
    return Table(_caption(results, answer, is_plain), header, list(map(list, cells)), len(names))


def _estimates(figures: pd.DataFrame, places: int, *, signed: bool) -> list[str]:
    return [
        f"{number(value, places=places, signed=signed)} {interval(low, high, places=places, signed=signed)}".strip()
        for value, low, high in figures.to_numpy(float)
    ]


def _places(figures: pd.DataFrame, metric: str) -> int:
    """Three digits of the largest figure, be it thousands of tokens or thousandths of a dollar."""
    largest = figures.abs().max(axis=None)
    if metric == "score" or not largest > 0:
        return 2
    return max(0, 2 - math.floor(math.log10(largest)))


def _caption(results: Evidence, answer: Answer, has_scores: bool) -> str:
    sentences = [f"{answer.subject}, paired on tasks.", answer.pooling]
    if has_scores:
        sentences.append("Scores are means over tasks.")
    if results.stopped_early and "exploratory" in answer.rows:
        sentences.append("Exploratory: the study stopped early on other comparisons.")
    if results.outcomes and "exploratory" not in answer.rows and has_scores:
        sentences.append("The p values and the intervals of differences allow for all planned looks and comparisons.")
    else:
        sentences.append("The p values have Holm's adjustment over the rows; the intervals are not adjusted.")
    if results.interim:
        sentences.append(f"Interim: {len(results.trials):,} of {results.planned:,} trials.")
    return " ".join(filter(None, sentences))
