"""Name levels, rows and conditions along a plot's axis, as fully as its room allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from corral_nb.reporting.canvas import Room, plain, wrapped
from corral_nb.results.frame import CONDITION

_SLANTED: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
_MARGINS = 0.9  # Inches of a small plot that its legend and labels take.


def name_levels(ax: Axes, summary: pd.DataFrame, levels: Sequence[str], *, with_tasks: bool) -> None:
    """Under the curve: each level with its tokens. They stand upright if they fit, else slanted, else on end."""
    room = Room.of(ax)
    inches = (room.width - 0.5) / len(levels)
    letters = room.letters(inches)
    is_upright = all(len(level) <= 3 * letters and max(map(len, level.split(" "))) <= letters for level in levels)
    is_on_end = not is_upright and inches < 1.7 * room.font / 72
    labels = []
    for level in levels:
        rows = summary[(summary["level"] == level) & (summary["trials"] > 0)]
        tokens = _span(rows["tokens"]) if is_upright and letters > 11 else _about(rows["tokens"].mean())
        facts = list(filter(None, [tokens, f"{_span(rows['tasks'])} tasks" if with_tasks and len(rows) else ""]))
        if is_upright:
            labels.append("\n".join([wrapped(level, letters), *facts]))
        else:
            name = plain(level, most=max(13, room.letters(0.3 * room.height)))
            labels.append(f"{name} ({', '.join(facts)})" if facts and not is_on_end else name)
    turned = {"rotation": 90} if is_on_end else _SLANTED
    slant = {} if is_upright else turned
    ax.set_xticks(range(len(levels)), labels, size=room.font, **slant)
    has_tokens = summary["tokens"].notna().any() and not is_on_end
    label = wrapped("Level (tokens in a trial)" if has_tokens else "Level", room.letters(0.8 * room.width))
    ax.set(xlim=(-0.5, len(levels) - 0.5), xlabel=label)


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """From the top down."""
    room = Room.of(ax)
    lines = min(3, room.lines((room.height - _MARGINS) / len(names)))
    labels = [wrapped(name, min(56, room.letters(0.5 * room.width)), most_lines=lines) for name in names]
    ax.set_yticks(range(len(names)), labels, size=room.font)
    ax.set_ylim(len(names) - 0.4, -0.6)


def name_conditions(axis: Any, summary: pd.DataFrame, *, first: float) -> None:
    """Name each condition if there is room. Else name each model and format once, or else every few levels."""
    room, is_across = Room.of(axis.axes), axis.axis_name == "x"
    inches = (room.width - _MARGINS) / 1.4 if is_across else room.height - 0.6  # Slanted names need more.
    apart = [name for name in CONDITION[:2] if summary[name].nunique() > 1]
    places = np.arange(len(summary)) + first
    names = [" / ".join(row) for row in summary[[*apart, "level"]].to_numpy()]
    if len(names) > room.lines(inches) and apart:
        lines = pd.Series(places, summary.index).groupby([summary[name] for name in apart], sort=False)
        names = [" / ".join(key) for key, _ in lines]
        places = lines.mean().to_numpy()
        for border in lines.max()[:-1] + 0.5:
            (axis.axes.axvline if is_across else axis.axes.axhline)(border, color="white" if is_across else "0.3", lw=1)
        order = f"Levels in each: {summary['level'].iloc[0]} to {summary['level'].iloc[-1]}"
        axis.set_label_text(wrapped(order, room.letters(inches), most_lines=2))
    step = math.ceil(len(names) / room.lines(inches))
    letters = room.letters(0.3 * (room.height if is_across else room.width))
    most_lines = min(2, room.lines(inches / len(names)))
    labels = [wrapped(name, letters if room.is_small else 60, most_lines=most_lines) for name in names[::step]]
    axis.set_ticks(places[::step], labels, size=room.font, **(_SLANTED if is_across else {}))


def _span(values: pd.Series) -> str:
    return "\N{EN DASH}".join(dict.fromkeys(f"{end:,.0f}" for end in values.agg(["min", "max"]).dropna()))


def _about(tokens: float) -> str:
    if math.isnan(tokens):
        return ""
    return f"{tokens:.0f}" if tokens < 1000 else f"{tokens / 1000:.1f}k"
