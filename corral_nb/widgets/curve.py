"""The launcher's curve, as SVG: it takes the theme's colours, and is cheap enough to draw all through a run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pandas as pd

from corral_nb.results.frame import varying
from corral_nb.results.results import Results
from corral_nb.tools.levels import ToolVerbosity
from corral_nb.widgets.markup import render, shortened

LEFT, TOP, HEIGHT = 34, 10, 190
WIDTHS = {"wide": 380, "narrow": 230}  # The style sheet shows one. A single drawing's text would shrink with it.
CHARACTER_WIDTH = 5.9
LONGEST_LABEL = 24
SLANT = math.radians(40)
COLOURS, SHAPES = 8, 4  # As base.css has.


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    low: float
    high: float
    row: Any  # Of the summary.


@dataclass(frozen=True)
class Series:
    name: str
    colour: int
    shape: int
    points: list[Point]
    links: list[tuple[Point, Point]]


def curve(results: Results) -> str:
    summary = results.summary()
    *apart, across = varying(results.conditions) or ["level"]
    drawings = {kind: _drawing(summary, across, apart, width) for kind, width in WIDTHS.items()}
    rules = {score: _y(score) for score in (0, 0.25, 0.5, 0.75, 1)}
    return render("curve", drawings=drawings, series=drawings["wide"]["series"], across=across, rules=rules, left=LEFT)


def _drawing(summary: pd.DataFrame, across: str, apart: list[str], width: int) -> dict[str, Any]:
    names = list(summary[across].unique())
    step = width / len(names)
    places = {name: LEFT + step * (index + 0.5) for index, name in enumerate(names)}
    labels = shortened(names, LONGEST_LABEL)
    widths = [len(label) * CHARACTER_WIDTH for label in labels]
    is_slanted = any((one + other) / 2 + CHARACTER_WIDTH > step for one, other in pairwise(widths))
    return {
        "series": list(_series(summary, apart, summary[across].map(places), step)),
        "labels": zip(names, labels, places.values(), strict=True),
        "is_slanted": is_slanted,
        "right": LEFT + width,
        "margin": max(0, math.cos(SLANT) * widths[0] - places[names[0]]) if is_slanted else 0,
        "height": _y(0) + 24 + (math.sin(SLANT) * max(widths) if is_slanted else 0),
    }


def _series(summary: pd.DataFrame, apart: list[str], places: pd.Series, step: float) -> Iterator[Series]:
    groups: list[Any] = list(summary.groupby(apart, sort=False)) if apart else [((), summary)]
    models, formats = (list(summary[name].unique()) for name in ("model", "format"))
    for index, (names, rows) in enumerate(groups):
        dodge = (index - (len(groups) - 1) / 2) * min(7, 0.5 * step / len(groups))
        points = [
            Point(places[row.Index] + dodge, _y(row.score), _y(row.low), _y(row.high), row)
            for row in rows.dropna(subset="score").itertuples()
        ]
        if len(apart) == 2 and len(models) <= COLOURS:
            colour, shape = models.index(names[0]), formats.index(names[1])
        else:
            shape, colour = divmod(index, COLOURS)
        # Only the nine levels have an order. A line to anything else would suggest a trend.
        ladder = [point for point in points if point.row.level in list(ToolVerbosity)]
        links = list(pairwise(ladder)) if rows["level"].is_unique else []
        yield Series(" / ".join(names), colour, shape % SHAPES, points, links)


def _y(score: float) -> float:
    return TOP + HEIGHT * (1 - score)
