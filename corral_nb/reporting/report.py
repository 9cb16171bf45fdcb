"""The report: one HTML file that needs no Python and no network, and stays small whatever the study's size."""

from __future__ import annotations

import base64
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib import pyplot

from corral_nb import plot
from corral_nb.files import replacing
from corral_nb.reporting.comparison import table_of
from corral_nb.reporting.verdict import Verdict
from corral_nb.results import inference
from corral_nb.results.analysis import Analysis
from corral_nb.results.formatting import listed, named
from corral_nb.results.frame import CONDITION, UNKNOWN, compared_axis, varying
from corral_nb.store.records import Condition

# The bytes that each section may take. With the verdict and the methods they stay under 5 MB.
BUDGETS = {"plots": 1_500_000, "tables": 500_000, "texts": 900_000, "flips": 1_200_000}
MOST_FLIPS = 60
MOST_MESSAGES = 30
MOST_LETTERS = 2_000  # Of one message.
MOST_PLOTTED = 300  # Conditions.


def write_report(results: Analysis, verdict: Verdict, methods: str, path: str | os.PathLike[str]) -> Path:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A report is a web page, so its name ends in .html, unlike {os.fspath(path)!r}.")
    page = _page(results, verdict, methods)
    with replacing(path) as draft:
        Path(draft).write_text(page, encoding="utf-8", errors="replace")
    return Path(path)


def _page(results: Analysis, verdict: Verdict, methods: str) -> str:
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    macros: Any = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source).module
    suites = listed(name for name in results.trials["suite"].unique() if name != UNKNOWN)
    title = f"Tool documentation {results.kind}{': ' if suites else ''}{suites}"
    if results.kind not in ("study", "sealed test"):  # The other kinds' own plans hold no levels to compare.
        return str(macros.page(title, verdict.html(), methods))
    by = compared_axis(results.conditions)
    questions, flips = list(_questions(results, by)), _flips(results, by)
    sections = {
        "plots": (macros.plot(*picture) for picture in _plots(results, questions)),
        "tables": (macros.table(table_of(results, **question)) for question in questions),
        "texts": (macros.tool(*tool) for tool in _texts(results)),
        "flips": (macros.flip(*_pair(results, *flip)) for flip in flips[:MOST_FLIPS]),
    }
    fitted = {name: _fitting(pieces, BUDGETS[name]) for name, pieces in sections.items()}
    return str(macros.page(title, verdict.html(), methods, len(flips), **fitted))


def _fitting(pieces: Iterable[str], budget: int) -> dict[str, Any]:
    """The pieces that fit, and a count of those that do not."""
    kept, left_out = [], 0
    for piece in pieces:
        if (size := len(piece.encode(errors="replace"))) > budget:
            left_out += 1
        else:
            kept.append(piece)
            budget -= size
    return {"pieces": kept, "left_out": left_out}


def _questions(results: Analysis, by: str) -> Iterator[dict[str, Any]]:
    """The verdict's comparison, then those that a reviewer would ask of a study of this shape."""
    yield {"by": by}
    gains = inference.differences(results.conditions, by, results.baseline(by=by))
    others = [axis for axis in varying(results.conditions) if axis != by]
    if gains and others:
        yield {"by": by, "pool": others}
    if gains and results.trials["suite"].nunique() > 1:
        yield {"by": by, "pool": others, "within": "suite"}
    for axis in others:
        if by == "level" and inference.interactions(gains, axis):
            yield {"interaction": axis, "pool": [other for other in others if other != axis]}


def _plots(results: Analysis, questions: list[dict[str, Any]]) -> Iterator[tuple[str, int, str]]:
    if len(results.conditions) > MOST_PLOTTED:
        return
    plots: list[tuple[str, Callable[..., Any]]] = [("How each level scores", plot.curve)]
    if len(results.compare(results.baseline(by=questions[0]["by"]), by=questions[0]["by"])):
        plots += [("Differences, as in the tables below", partial(plot.forest, **question)) for question in questions]
    if (results.trials["score"] != 1).any():
        plots.append(("Why trials fell short", plot.failures))
    for description, draw in plots:
        picture = io.BytesIO()
        with pyplot.ioff():
            figure = draw(results).figure
        figure.savefig(picture, format="png", dpi=min(130, 1500 / figure.get_figheight() + 40))
        pyplot.close(figure)
        yield description, round(figure.get_figwidth() * 90), base64.b64encode(picture.getvalue()).decode()


def _texts(results: Analysis) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Each suite's tools, each with its readings and the levels that have them."""
    seen = set()
    for design in results.designs:
        for toolset in design.toolsets:
            for tool in dict.fromkeys(tool for texts in toolset.values() for tool in texts):
                levels: dict[str, list[str]] = {}
                for level, texts in toolset.items():
                    levels.setdefault(texts.get(tool, ""), []).append(level)
                readings = [(", ".join(names), text) for text, names in levels.items()]
                if (identity := (design.suite, *readings)) not in seen:
                    seen.add(identity)
                    yield design.suite, tool, readings


def _flips(results: Analysis, by: str) -> list[tuple[tuple[str, str], Condition, Condition]]:
    """Each task that flipped, once, where it changed most. Gains and losses take turns, so that both are shown."""
    originals = results.grid.originals()
    contrasts = inference.differences(results.conditions, by, results.baseline(by=by))
    if not (contrasts := [contrast for contrast in contrasts if contrast.terms(originals)]):
        return []
    changes = np.nan_to_num([contrast.values(results.grid.scores) for contrast in contrasts]).round(9)
    largest = pd.DataFrame({"contrast": abs(changes).argmax(axis=0)})
    largest["change"] = changes[largest["contrast"], largest.index]
    flipped = largest[largest["change"] != 0].sort_values("change", key=abs, ascending=False, kind="stable")
    flipped = flipped.iloc[flipped.groupby(flipped["change"] > 0).cumcount().argsort(kind="stable")]
    return [
        (results.grid.tasks[row], contrasts[index].minus[0], contrasts[index].plus[0])
        for row, index in flipped["contrast"].items()
    ]


def _pair(results: Analysis, task: tuple[str, str], *conditions: Condition) -> tuple[str, list[dict[str, Any]]]:
    """The two sides of a flip, each by the repeat that shows it most."""
    trials = results.trials[results.trials["task"] == task[1]]
    trials = trials[trials["suite"] == task[0]].dropna(subset="score")
    sides = [trials.groupby(CONDITION).get_group(condition) for condition in conditions]
    best, shown = max(side["score"].mean() for side in sides), []
    for condition, side in zip(conditions, sides, strict=True):
        mean = side["score"].mean()
        trial = side.loc[side["score"].idxmax() if mean == best else side["score"].idxmin()]
        name = named(condition, varying(results.conditions))
        shown.append({"name": name, "mean": mean, "trial": trial, "messages": _messages(results, trial)})
    return task[1] if results.trials["suite"].nunique() == 1 else " / ".join(task), shown


def _messages(results: Analysis, trial: pd.Series) -> list[tuple[str, str]]:
    """Less the system message, which repeats the tools' text."""
    try:
        transcript = results.transcript(trial["key"], suite=trial["suite"])
    except (ValueError, KeyError, OSError):  # It came from a frame or an export, or its file has gone.
        return []
    shown = []
    for message in transcript:
        if message["role"] == "system":
            continue
        parts = [message.get(name) for name in ("content", "tool_calls")]
        texts = [part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in parts if part]
        text = "\n".join(texts)
        if len(text) > MOST_LETTERS:
            text = f"{text[:MOST_LETTERS]}\n[{len(text) - MOST_LETTERS:,} more characters]"
        shown.append((" ".join(filter(None, [message["role"], message.get("name")])), text))
    if (extra := len(shown) - MOST_MESSAGES) > 0:
        shown[MOST_MESSAGES // 2 : -MOST_MESSAGES // 2] = [("", f"[{extra:,} more messages]")]
    return shown
