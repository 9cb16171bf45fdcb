"""An ablation as a figure for a paper."""

from __future__ import annotations

import textwrap
from typing import Any, Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from corral_nb.reporting import canvas
from corral_nb.results.analysis import Analysis

_LOOKS: dict[str, dict[str, Any]] = {
    "helps": {"marker": "^", "color": canvas.COLOURS[2]},
    "hurts": {"marker": "v", "color": canvas.COLOURS[4]},
    "undecided": {"marker": "o", "color": "0.45", "markerfacecolor": "white"},
    "not tested": {"marker": "o", "color": "0.45", "markerfacecolor": "white"},
}
_RUNNERS_UP = 2  # The strongest undecided units get rows too, to show how far the findings stand out.
_MOST_ROWS = 30
_LINES_A_ROW = 2.0  # Its text, and its interval under that.


class Found(Protocol):
    """What `cn.ablate` returns."""

    unit: str
    results: Analysis

    @property
    def effects(self) -> pd.DataFrame: ...


def effects(found: Found, *, ax: Any = None) -> Axes:
    """What `cn.ablate` found: a row for each finding, with its text and interval, and one row of dots for the rest."""
    if not hasattr(found, "effects"):
        raise TypeError(f"effects plots what cn.ablate returns, not a {type(found).__name__}. Try cn.plot.forest.")
    measured = found.effects.dropna(subset="effect")
    if measured.empty:
        raise ValueError("No effect has been measured yet, so there is nothing to plot. Run the ablation first.")
    tested = measured.query("decision != 'not tested'")
    if tested.empty:  # As when every trial failed. The figure then says so.
        tested = measured
    ranked = tested.assign(undecided=~tested["decision"].isin(["helps", "hurts"]), weakness=-tested["effect"].abs())
    ranked = ranked.sort_values(["undecided", "weakness"], kind="stable")
    wanted = min(int((~ranked["undecided"]).sum()) + _RUNNERS_UP, len(ranked), _MOST_ROWS)
    (ax,) = canvas.axes(ax, 1, 6.0, 1.2 + 0.4 * (wanted + 1))
    room = canvas.Room.of(ax)
    rows = max(1, min(wanted, int(room.lines(room.height - 0.45) / _LINES_A_ROW) - 1))
    named = ranked[:rows].sort_values(["undecided", "effect"], ascending=[True, False], kind="stable")
    rest = ranked[rows:]
    size = 0.62 * room.font
    for y, row in enumerate(named.itertuples()):
        about = ".".join(filter(None, [row.tool or "system message", row.argument])) + (
            ", on other tasks" if row.tasks == "others" else ""
        )
        _label(ax, y, f"{about}: {row.text}", room, row.decision)
        ax.hlines(y, row.low, row.high, color=_LOOKS[row.decision]["color"], linewidth=1.2)
        ax.plot(row.effect, y, markersize=size, **_LOOKS[row.decision])
    if len(rest):
        hidden = int((~rest["undecided"]).sum())
        kind = f"of them {hidden:,} with an effect" if hidden else f"all {rest['decision'].iloc[0]}"
        _label(ax, rows, f"{len(rest):,} more, {kind}", room, "undecided")
        for decision, group in rest.groupby("decision"):
            heights = rows + np.resize([0.08, 0.16, 0], len(group))
            ax.plot(group["effect"], heights, ls="", markersize=0.7 * size, alpha=0.7, **_LOOKS[str(decision)])
    ax.axvline(0, color="0.8", linewidth=0.6, zorder=0)
    left, right = (
        min(named["low"].min(), tested["effect"].min(), 0),
        max(named["high"].max(), tested["effect"].max(), 0),
    )
    ax.set(xlim=(left - 0.06, right + 0.06), ylim=(rows + bool(len(rest)) - 0.7, -0.74), yticks=[])
    ax.set_xlabel(f"Score with the {'text' if found.unit == 'tool' else found.unit} less without (95% interval)")
    ax.spines["left"].set_visible(False)
    present = [decision for decision in _LOOKS if (tested["decision"] == decision).any()]
    handles = [ax.plot([], [], ls="", label=decision, **_LOOKS[decision])[0] for decision in present]
    canvas.finish(ax, found.results, handles)
    return ax


def _label(ax: Axes, y: int, text: str, room: canvas.Room, decision: str) -> None:
    """Above its interval and across the whole width, since a sentence beside the axes would leave them no room."""
    if y % 2 == 0:  # A band tells which text goes with which interval.
        ax.axhspan(y - 0.74, y + 0.26, color="0.955", linewidth=0, zorder=-1)
    (line,) = textwrap.wrap(text, room.letters(1.05 * room.width), max_lines=1, placeholder="…")
    ax.text(
        0.008,
        y - 0.17,
        line.replace("$", r"\$"),
        transform=ax.get_yaxis_transform(),
        va="bottom",
        size=room.font,
        color="0.1" if decision in ("helps", "hurts") else "0.4",
        in_layout=False,
    )
