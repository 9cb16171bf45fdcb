"""Plots for a paper. Each takes `ax=` and returns it, and leaves matplotlib's settings alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import StrMethodFormatter

from corral_nb.analysis.frame import CONDITION, LEVELS, level_name
from corral_nb.analysis.results import Results
from corral_nb.analysis.stats import ALPHA

__all__ = ["curve", "failures", "forest", "heatmap", "pareto"]

_COLOURS = sns.color_palette("colorblind")
_MARKERS = "osD^vP*Xph"  # So that lines differ in print too.
_SCORE_LABEL = "Score (mean over tasks, 95% interval)"


def curve(results: Results, *, ax: Any = None, facet: str | None = None, strict: bool = False) -> Any:
    """Score against level, with a line for each model and format, and bars for input tokens.

    Variants have no order, so no line joins them. With `facet="model"` or `"format"`, each gets its own
    axes: `ax` and the value returned are then arrays.
    """
    if facet not in (None, "model", "format"):
        raise ValueError(f"Cannot facet by {facet!r}. Choose from: model, format.")
    summary = _summary(results, strict)
    levels = list(dict.fromkeys(summary["level"]))
    panels = [panel for _, panel in summary.groupby(facet, sort=False)] if facet else [summary]
    axes = _axes(ax, len(panels), max(6.4, 0.6 * len(levels)) * (0.8 if facet else 1.15), 4.6)
    for each, panel in zip(axes, panels, strict=True):
        _draw_curve(each, panel, levels, summary["input_tokens"].max(), facet)
        each.set_ylabel("Strict s" + _SCORE_LABEL[1:] if strict else _SCORE_LABEL)
        _finish(each, results, panel[facet].iloc[0] if facet else "")
    return axes if facet else axes[0]


def _draw_curve(ax: Axes, summary: pd.DataFrame, levels: list[str], most_tokens: float, facet: str | None) -> None:
    bars = ax.twinx() if most_tokens > 0 else None
    handles: list[Any] = []
    for line, label, style, offset, width in _lines(summary, facet):
        x = np.array([levels.index(level) for level in line["level"]]) + offset
        ordered, twin = line["level"].isin(LEVELS).to_numpy(), line["same_as"].notna().to_numpy()
        ax.plot(x[ordered], line["score"][ordered], color=style["color"], label=label)
        ax.vlines(x, line["low"], line["high"], color=style["color"], linewidth=1.2)
        fill = ["white" if is_twin else style["color"] for is_twin in twin]
        ax.scatter(x, line["score"], c=fill, edgecolors=[style["color"]], marker=style["marker"], zorder=3)
        handles.append(Line2D([], [], label=label, **style))
        if bars:
            bars.bar(x, line["input_tokens"], width=width * 0.9, color=style["color"], alpha=0.18, linewidth=0)
    if summary["same_as"].notna().any():
        handles.append(
            Line2D([], [], color="0.3", marker="o", mfc="white", ls="", label="same trials as an earlier level")
        )
    if bars:
        handles.append(Patch(color="0.85", label="input tokens"))
        bars.set(ylabel="Input tokens in a trial", ylim=(0, most_tokens * 2.5))
        bars.set_yticks([tick for tick in bars.get_yticks() if tick <= most_tokens * 1.3])
        bars.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        bars.yaxis.label.set_y(0.25)
        bars.spines["top"].set_visible(False)
        ax.set_zorder(bars.get_zorder() + 1)
        ax.patch.set_visible(False)
    ax.set_xticks(range(len(levels)), map(_plain, levels), rotation=40, ha="right", rotation_mode="anchor")
    ax.set(xlim=(-0.6, len(levels) - 0.4), ylim=(-0.03, 1.03), xlabel="Verbosity level")
    _legend(ax, handles, columns=2)


def forest(
    results: Results, baseline: Any = None, *, ax: Axes | None = None, by: str = "level", strict: bool = False
) -> Axes:
    """Each difference from the baseline with its 95% interval. Filled marks stand after Holm's adjustment."""
    _summary(results, strict)
    baseline = results.baseline(by=by) if baseline is None and by in CONDITION else baseline
    compared = results.compare(baseline, by=by, strict=strict)
    names = list(dict.fromkeys(compared[by]))
    if not names:
        raise ValueError(f"There is no other {by} to compare with {baseline}. Run the study with two or more.")
    (ax,) = _axes(ax, 1, 7.6, 1.8 + 0.3 * len(names) + 0.08 * len(compared))
    handles = []
    for line, label, style, offset, _ in _lines(compared, None, [name for name in CONDITION if name != by]):
        y = np.array([names.index(name) for name in line[by]]) + offset
        ax.hlines(y, line["low"], line["high"], color=style["color"])
        fill = [style["color"] if p < ALPHA else "white" for p in line["p_adjusted"]]
        ax.scatter(line["difference"], y, c=fill, edgecolors=[style["color"]], marker=style["marker"], zorder=3)
        handles.append(Line2D([], [], label=label, **style))
    handles.append(Line2D([], [], color="0.3", marker="o", mfc="white", ls="", label="hollow: none found (Holm)"))
    ax.axvline(0, color="0.4", linewidth=0.8)
    ax.set_yticks(range(len(names)), map(_plain, names))
    ax.set(ylim=(len(names) - 0.4, -0.6), xlabel=f"Difference from {_plain(level_name(baseline))} (95% interval)")
    _legend(ax, handles, columns=2)
    return _finish(ax, results)


def pareto(results: Results, *, ax: Axes | None = None, x: str = "tokens", strict: bool = False) -> Axes:
    """Score against `tokens` or `cost`. The dashed front joins the conditions that none beats on both."""
    if x not in ("tokens", "cost"):
        raise ValueError(f"Cannot plot against {x!r}. Choose from: tokens, cost.")
    summary = _summary(results, strict)
    summary["tokens"] = summary["input_tokens"] + summary["output_tokens"].fillna(0)
    summary = summary[summary["same_as"].isna()].dropna(subset=[x, "score"])
    if summary.empty:
        raise ValueError(f"These results have no {x}. Plot against tokens, or give the model a price.")
    levels = list(dict.fromkeys(summary["level"]))
    (ax,) = _axes(ax, 1, 8.6, 4.8)
    ranked = summary.sort_values([x, "score"], ascending=[True, False])
    front = ranked[ranked["score"] > ranked["score"].cummax().shift(fill_value=-1)]
    handles = ax.step(front[x], front["score"], where="post", color="0.3", ls="--", lw=1, label="Pareto front")
    for line, label, style, _, _ in _lines(summary, None):
        ax.vlines(line[x], line["low"], line["high"], color=style["color"], alpha=0.4, linewidth=1)
        ax.scatter(line[x], line["score"], zorder=3, **style)
        handles.append(Line2D([], [], ls="", label=label, **style))
    # Names would collide, so points carry numbers; where even those would, the front has first claim.
    span, taken = max(summary[x].max() - summary[x].min(), 1e-12), list[tuple[float, float]]()
    for _, row in pd.concat([front, summary.drop(front.index)]).iterrows():
        if all(abs(row[x] - left) > 0.05 * span or abs(row["score"] - height) > 0.05 for left, height in taken):
            taken.append((row[x], row["score"]))
            ax.annotate(str(levels.index(row["level"]) + 1), taken[-1], (4, 4), textcoords="offset points", size=9)
    handles += [Line2D([], [], ls="", label=f"{number}  {_plain(name)}") for number, name in enumerate(levels, 1)]
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    ax.set(
        xlabel="Tokens in a trial" if x == "tokens" else "Dollars for a trial", ylabel=_SCORE_LABEL, ylim=(-0.03, 1.06)
    )
    return _finish(ax, results)


def heatmap(results: Results, *, ax: Axes | None = None, strict: bool = False) -> Axes:
    """Each task's mean score in each condition, easiest first. Grey has no score."""
    names = _condition_names(_summary(results, strict))
    table = results.by_task(strict=strict).droplevel("suite").rename(index=_plain).set_axis(names, axis=1)
    table = table.iloc[np.argsort(-table.mean(axis=1).to_numpy(), kind="stable")]
    (ax,) = _axes(ax, 1, 3.5 + 0.32 * len(names), 2.4 + 0.17 * min(len(table), 60))
    legend = {"label": "Mean score", "shrink": 0.5}
    sns.heatmap(
        table, ax=ax, vmin=0, vmax=1, cmap="cividis", cbar_kws=legend, xticklabels=True, yticklabels=len(table) <= 60
    )
    ax.set_xticks(ax.get_xticks(), names, rotation=50, ha="right", rotation_mode="anchor")
    ax.tick_params(labelsize="small")
    ax.tick_params(axis="y", rotation=0)
    ax.set(facecolor="0.88", xlabel="", ylabel="Task")
    return _finish(ax, results)


def failures(results: Results, *, ax: Axes | None = None) -> Axes:
    """The share of each condition's trials that fell short, by first cause."""
    summary = _summary(results, False)
    counts = results.failures().set_index([*CONDITION, "kind"])["trials"]
    (ax,) = _axes(ax, 1, 7.6, 2 + 0.26 * len(summary))
    left, handles = np.zeros(len(summary)), []
    for index, kind in enumerate(sorted({each[3] for each in counts[counts > 0].index}, reverse=True)):
        share = [counts.get((*row[:3], kind), 0) / max(row.trials, 1) for row in summary.itertuples(index=False)]
        hatch = "///" if index % 2 else None
        colour = _COLOURS[index % len(_COLOURS)]
        handles.append(
            ax.barh(range(len(summary)), share, left=left, color=colour, hatch=hatch, edgecolor="white", label=kind)
        )
        left += share
    ax.set_yticks(range(len(summary)), _condition_names(summary), size="small")
    ax.set(xlim=(0, 1), ylim=(len(summary) - 0.5, -0.5), xlabel="Share of trials that fell short")
    _legend(ax, handles, columns=3)
    return _finish(ax, results)


def _summary(results: Results, strict: bool) -> pd.DataFrame:
    if not isinstance(results, Results):
        raise TypeError(f"A plot takes results, not a {type(results).__name__}. For a frame, use cn.Results(frame).")
    if results.trials["score"].isna().all():
        raise ValueError("No trial has a score, so there is nothing to plot. Print the results to see why.")
    return results.summary(strict=strict)


def _axes(given: Any, count: int, width: float, height: float) -> Any:
    if given is None:
        from matplotlib import pyplot

        columns = min(count, 2)
        rows = -(-count // columns)
        figure = pyplot.figure(figsize=(width * columns, height * rows), layout="constrained")
        return np.array([figure.add_subplot(rows, columns, index + 1) for index in range(count)])
    if len(axes := np.ravel(given)) != count:
        raise ValueError(f"This plot needs {count} axes, and was given {len(axes)}.")
    return axes


def _lines(
    frame: pd.DataFrame, facet: str | None, by: Any = ("model", "format")
) -> Iterator[tuple[pd.DataFrame, str, dict[str, Any], float, float]]:
    """Each line's rows, label and style, and the offset and width that keep it clear of the others."""
    groups = frame.groupby([name for name in by if name != facet], sort=False)
    width = 0.6 / groups.ngroups
    for index, (names, line) in enumerate(groups):
        style = {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}
        label = " / ".join(name for name in names if name != "unknown") or "score"
        yield (
            line,
            _plain(label).replace("_", " ", label.startswith("_")),
            style,
            (index - (groups.ngroups - 1) / 2) * width,
            width,
        )


def _condition_names(summary: pd.DataFrame) -> list[str]:
    varying = [name for name in CONDITION if name == "level" or summary[name].nunique() > 1]
    return [_plain(" / ".join(row)) for row in summary[varying].to_numpy()]


def _plain(text: str) -> str:
    """Text that matplotlib will not take for mathematics, shortened if it would crowd out the plot."""
    return (text if len(text) <= 60 else f"{text[:28]}...{text[-28:]}").replace("$", r"\$")


def _legend(ax: Axes, handles: list[Any], columns: int) -> None:
    if handles:
        ax.legend(
            handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, fontsize="small"
        )


def _finish(ax: Axes, results: Results, title: str = "") -> Axes:
    done, planned = len(results.trials), results.planned
    notes = [_plain(title), f"interim: {done:,} of {planned:,} trials" * (done < planned)]
    ax.set_title("\n".join(filter(None, notes)), loc="right", size="medium")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
