"""The launcher's curve, as SVG: it takes the theme's colours, and is cheap enough to draw all through a run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pandas as pd

from corral_nb.reporting import many_variants
from corral_nb.reporting.nested_levels import ladder_tokens
from corral_nb.reporting.results import Results
from corral_nb.results.frame import LEVELS, varying, with_short_model_names
from corral_nb.widgets.markup import render, shortened

LEFT, TOP, HEIGHT = 34, 10, 190
WIDTHS = {"wide": 380, "narrow": 230}  # The style sheet shows one. A single drawing's text would shrink with it.
CHARACTER_WIDTH = 5.9
LONGEST_LABEL = 24
SLANT = math.radians(40)
COLOURS, SHAPES = 8, 4  # As results.css has.


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    low: float
    high: float
    row: Any  # Of the summary.


@dataclass(frozen=True)
class Series:
    """One model and format: its rows of a summary or a comparison, and its look."""

    name: str
    colour: int
    shape: int
    rows: pd.DataFrame


def curve(results: Results) -> str:
    *apart, across = varying(results.conditions) or ["level"]
    if many_variants.has_many_variants(results.conditions):
        return _differences(results, apart)
    summary = results.summary()
    series = list(_series(summary, apart))
    names, tokens = list(summary[across].unique()), ladder_tokens(results) if across == "level" else {}
    drawings = {kind: _drawing(series, names, across, width, tokens) for kind, width in WIDTHS.items()}
    rules = {score: _y(score) for score in (0, 0.25, 0.5, 0.75, 1)}
    return render("curve", drawings=drawings, series=series, across=across, rules=rules, left=LEFT)


def _differences(results: Results, apart: list[str]) -> str:
    """A row for each variant that stands out, and one that all the others share."""
    compared = results.compare(results.baseline()).dropna(subset="difference")
    if compared.empty:
        return ""
    fold = many_variants.fold_levels(compared)
    rows = {level: [level] for level in fold.shown}
    if fold.rest:
        rows[fold.label] = fold.rest
    extent = compared[["difference", "low", "high"]]
    left, right = math.floor(4 * min(extent.min(axis=None), -0.01)), math.ceil(4 * max(extent.max(axis=None), 0.01))
    step = 1 if right - left <= 5 else 2
    return render(
        "differences",
        baseline=results.baseline(),
        rows=rows,
        series=list(_series(compared, apart)),
        rules=[quarter / 4 for quarter in range(left, right + 1) if quarter % step == 0],
        x=lambda difference: f"{100 * (4 * difference - left) / (right - left):.1f}%",
    )


def _drawing(series: list[Series], names: list[str], across: str, width: int, tokens: dict[str, int]) -> dict[str, Any]:
    """`tokens` is empty unless the levels are a ladder."""
    step = width / len(names)
    places = {name: LEFT + step * (index + 0.5) for index, name in enumerate(names)}
    labels = shortened(names, LONGEST_LABEL)
    if tokens:
        names, places, labels = list(tokens), *_along_tokens(tokens, LEFT + step / 2, width - step)
    widths = [len(label) * CHARACTER_WIDTH for label in labels]
    is_slanted = not tokens and any((one + other) / 2 + CHARACTER_WIDTH > step for one, other in pairwise(widths))
    lines = []
    for index, line in enumerate(series):
        dodge = (index - (len(series) - 1) / 2) * min(7, 0.5 * step / len(series))
        points = [
            Point(places[getattr(row, across)] + dodge, _y(row.score), _y(row.low), _y(row.high), row)
            for row in line.rows.dropna(subset="score").itertuples()
        ]
        links = list(pairwise(sorted(points, key=lambda point: point.x))) if tokens else _links(points, across)
        lines.append((line, points, links))
    return {
        "lines": lines,
        "labels": zip(names, labels, places.values(), strict=True),
        "is_slanted": is_slanted,
        "right": LEFT + width,
        "margin": max(0, math.cos(SLANT) * widths[0] - places[names[0]]) if is_slanted else 0,
        "height": _y(0) + 24 + (math.sin(SLANT) * max(widths) if is_slanted else 0),
    }


def _along_tokens(tokens: dict[str, int], left: float, width: float) -> tuple[dict[str, float], list[str]]:
    """Each level's place, and its label if there is room for one."""
    fewest, most = min(tokens.values()), max(tokens.values())
    places = {name: left + width * (count - fewest) / max(most - fewest, 1) for name, count in tokens.items()}
    labels: dict[str, str] = {}
    taken_from = math.inf
    for name in reversed(tokens):
        label = f"{tokens[name]:,}" if labels else f"{tokens[name]:,} tokens"
        half = (len(label) + 1) * CHARACTER_WIDTH / 2
        if places[name] + half <= taken_from:
            labels[name], taken_from = label, places[name] - half
    return places, [labels.get(name, "") for name in tokens]


def _series(frame: pd.DataFrame, apart: list[str]) -> Iterator[Series]:
    if "model" in apart:
        frame = with_short_model_names(frame)
    groups: list[Any] = list(frame.groupby(apart, sort=False)) if apart else [((), frame)]
    models, formats = list(frame["model"].unique()), list(frame["format"].unique())
    for index, (names, rows) in enumerate(groups):
        if len(apart) == 2 and len(models) <= COLOURS:
            colour, shape = models.index(names[0]), formats.index(names[1])
        else:
            shape, colour = divmod(index, COLOURS)
        yield Series(" / ".join(names), colour, shape % SHAPES, rows)


def _links(points: list[Point], across: str) -> list[tuple[Point, Point]]:
    """Only the nine levels have an order. A line to anything else would suggest a trend."""
    return list(pairwise(point for point in points if point.row.level in LEVELS)) if across == "level" else []


def _y(score: float) -> float:
    return TOP + HEIGHT * (1 - score)
