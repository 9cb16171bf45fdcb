"""A ladder's curve: score against the tokens of documentation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from corral_nb.reporting.canvas import Room, Styles, wrapped

_LABEL_LETTERS = 10


def draw_ladder(ax: Axes, summary: pd.DataFrame, tokens: Mapping[str, int], styles: Styles, tested: Any) -> None:
    """`tokens` has each level's, fewest first. `tested` names the level that had a sealed test, if one had."""
    room, start = Room.of(ax), list(tokens)[-1]
    fewest, most = min(tokens.values()), max(tokens.values())
    span, scale = max(most - fewest, 1), 0.6 if room.is_small else 1
    summary = summary.assign(x=summary["level"].map(tokens)).dropna(subset="score")
    for rows, label, colour, marker, dashes, offset in styles.series(summary):
        rows = rows.sort_values("x")
        x = rows["x"] + offset * span * min(0.012 * len(styles), 0.05)
        if len(styles) == 1:
            ax.fill_between(x, rows["low"], rows["high"], color=colour, alpha=0.1, lw=0)
            for score in rows["score"][rows["level"] == start]:
                ax.axhline(score, color="0.55", lw=0.8 * scale, ls=(0, (4, 3)), zorder=1)
        ax.vlines(x, rows["low"], rows["high"], color=colour, lw=1.2 * scale, alpha=0.5)
        ax.plot(x, rows["score"], color=colour, ls=dashes, label=label, lw=1.8 * scale, marker=marker, ms=6 * scale)
        is_tested = rows["level"] == tested
        ax.scatter(x[is_tested], rows["score"][is_tested], 190 * scale**2, "none", edgecolors="0.1", lw=1.3 * scale)
    ax.set(xlim=(fewest - 0.09 * span, most + 0.09 * span), xlabel="Tokens of documentation in a request")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    _name_points(ax, summary, tokens, tested)


def _name_points(ax: Axes, summary: pd.DataFrame, tokens: Mapping[str, int], tested: Any) -> None:
    """Beyond its interval, where there is room. The tested level has first claim, and then the two ends."""
    room, (left, right), (shortest, *between, start) = Room.of(ax), ax.get_xlim(), tokens
    gap = (_LABEL_LETTERS + 1) * (right - left) / room.letters(room.width - 0.9)
    height = 2.6 / room.lines(room.height - 1)  # Of a label, in score.
    ends = summary.groupby("level").agg(low=("low", "min"), high=("high", "max"))
    taken: list[tuple[int, float]] = []  # The middle of each label.
    for level in dict.fromkeys(level for level in [tested, start, shortest, *between] if level in ends.index):
        x, (low, high) = tokens[level], ends.loc[level]
        is_above = low < height  # A curve mostly rises, so there is more room under it.
        middle = high + height / 2 if is_above else low - height / 2
        if middle > 1 or any(abs(x - other) < gap and abs(middle - y) < height for other, y in taken):
            continue
        taken.append((x, middle))
        ax.annotate(
            _label(level, start, tested, 1 - x / max(tokens[start], 1)),
            (x, high if is_above else low),
            (0, 5 if is_above else -5),
            textcoords="offset points",
            ha="center",
            va="bottom" if is_above else "top",
            size=room.font * 0.95,
            color="0.1" if level in (tested, start) else "0.4",
            weight="bold" if level == tested else "normal",
        )


def _label(level: str, start: str, tested: Any, saved: float) -> str:
    if level == tested:
        return f"tested\n{saved:.0%} fewer"
    name = level.removeprefix(f"{start} ") if level != start else level
    return wrapped(name, _LABEL_LETTERS, most_lines=2)
