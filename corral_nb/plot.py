"""Plots for a paper. Each takes `ax=` and returns it, and leaves matplotlib's settings alone."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from corral_nb.reporting import canvas
from corral_nb.reporting.canvas import plain
from corral_nb.reporting.comparison import comparison_of
from corral_nb.results.frame import CONDITION, LEVELS, tokens_of
from corral_nb.results.stats import ALPHA

if TYPE_CHECKING:
    from corral_nb.results.results import Results

__all__ = ["curve", "failures", "forest", "heatmap", "pareto"]

_SCORE_LABEL = "Score (mean over tasks, 95% interval)"
_MOST_TASKS_NAMED = 60


def curve(results: Results, *, ax: Any = None, facet: str | None = None, strict: bool = False) -> Any:
    """Score against level, with a line for each model and format. Each level's tokens stand under its name.

    Variants have no order, so no line joins them. With `facet="model"` or `"format"`, each gets its own
    axes: `ax` and the value returned are then arrays.
    """
    if facet not in (None, "model", "format"):
        raise ValueError(f"Cannot facet by {facet!r}. Choose from: model, format.")
    summary = _summary(results, strict)
    levels, by = list(dict.fromkeys(summary["level"])), [name for name in ("model", "format") if name != facet]
    panels = [panel for _, panel in summary.groupby(facet, sort=False)] if facet else [summary]
    labels = [line.label for line in canvas.lines(summary, by)]
    width = min(max(6.0, 1.2 * len(levels), 0.1 * len(levels) * len(labels) + 3), 6.4 if facet else 11)
    height = 4 + 0.18 * canvas.legend_rows(labels, width * 0.77)
    if width < 1.15 * len(levels):  # The levels' names will be slanted.
        height += 1.2
    axes = canvas.axes(ax, len(panels), width, height)
    for each, panel in zip(axes, panels, strict=True):
        handles = _draw_lines(each, panel, levels, by)
        _name_levels(each, panel, levels, with_tasks=summary["tasks"].nunique() > 1)
        each.set(ylim=(-0.03, 1.03), ylabel="Strict s" + _SCORE_LABEL[1:] if strict else _SCORE_LABEL)
        canvas.finish(each, results, handles, title=panel[facet].iloc[0] if facet else "")
    return axes if facet else axes[0]


def _draw_lines(ax: Axes, summary: pd.DataFrame, levels: list[str], by: list[str]) -> list[Line2D]:
    lines, handles = list(canvas.lines(summary, by)), []
    is_crowded = len(lines) > 4
    for rows, label, look, dashes, offset in lines:
        x = np.array([levels.index(level) for level in rows["level"]]) + offset * min(0.08 * len(lines), 0.45)
        ordered, colour = rows["level"].isin(LEVELS).to_numpy(), look["color"]
        ax.plot(x[ordered], rows["score"][ordered], color=colour, ls=dashes, label=label, lw=1.2 if is_crowded else 1.8)
        ax.vlines(x, rows["low"], rows["high"], color=colour, linewidth=1, alpha=0.3 if is_crowded else 0.7)
        fill = [colour if pd.isna(twin) else "white" for twin in rows["same_as"]]
        size = 18 if is_crowded else 36
        ax.scatter(x, rows["score"], size, fill, marker=look["marker"], edgecolors=[colour], zorder=3)
        handles.append(Line2D([], [], label=label, ls=dashes, **look))
    if summary["same_as"].notna().any():
        handles.append(_hollow("same trials as an earlier level"))
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    return handles


def _name_levels(ax: Axes, summary: pd.DataFrame, levels: list[str], *, with_tasks: bool) -> None:
    room = int(canvas.width_of(ax) / len(levels) / canvas.LETTER)
    names = [textwrap.wrap(plain(level), max(room, 13), break_on_hyphens=False) for level in levels]
    is_upright = all(len(name) <= 3 and max(map(len, name), default=0) <= room for name in names)
    labels = []
    for level, name in zip(levels, names, strict=True):
        rows = summary[summary["level"] == level]
        facts = [_span(rows["tokens"]), f"{_span(rows['tasks'])} tasks" if with_tasks else ""]
        if is_upright:
            labels.append("\n".join(filter(None, [*name, *facts])))
        else:
            labels.append(f"{plain(level)} ({', '.join(filter(None, facts))})" if any(facts) else plain(level))
    slant: dict[str, Any] = {} if is_upright else {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(levels)), labels, size="small", **slant)
    has_tokens = summary["tokens"].notna().any()
    ax.set(xlim=(-0.5, len(levels) - 0.5), xlabel="Level, with a trial's tokens" if has_tokens else "Level")


def _span(values: pd.Series) -> str:
    return "\N{EN DASH}".join(dict.fromkeys(f"{each:,.0f}" for each in values.agg(["min", "max"]).dropna()))


def _hollow(label: str) -> Line2D:
    return Line2D([], [], color="0.3", marker="o", mfc="white", ls="", label=label)


def forest(
    results: Results,
    baseline: Any = None,
    *,
    ax: Axes | None = None,
    by: str = "level",
    strict: bool = False,
    metric: str = "score",
    within: str | None = None,
    pool: str | Sequence[str] | None = None,
    interaction: str | None = None,
) -> Axes:
    """Each difference from the baseline with its 95% interval. Filled marks are findings.

    The options are those of `results.compare`. With `interaction="model"` or `"format"` it draws
    `results.interaction` instead.
    """
    _summary(results, strict)
    comparison = comparison_of(
        results, baseline, by=by, strict=strict, metric=metric, within=within, pool=pool, interaction=interaction
    )
    if comparison.rows.empty:
        raise ValueError(f"There is no other {by} to compare with {comparison.baseline}. Run two or more.")
    compared = comparison.rows.assign(_name=[", ".join(row) for row in comparison.rows[comparison.names].to_numpy()])
    if "decision" in compared:
        compared["_found"] = compared["decision"].isin(["better", "worse"])
    else:
        compared["_found"] = (compared["p_adjusted"] < ALPHA) & (not results.interim)
    names, lines = list(dict.fromkeys(compared["_name"])), list(canvas.lines(compared, comparison.lines))
    ticks = [textwrap.wrap(plain(name, most=160), 56, break_on_hyphens=False) or [""] for name in names]
    row_height = max(0.15 + 0.18 * max(map(len, ticks)), 0.2 + 0.12 * len(lines))
    height = 1.8 + row_height * len(names) + 0.18 * canvas.legend_rows([line.label for line in lines], 5)
    (ax,) = canvas.axes(ax, 1, 6.6 + canvas.LETTER * max(len(tick[0]) for tick in ticks), min(height, 40))
    handles = []
    for rows, label, look, _, offset in lines:
        y = np.array([names.index(name) for name in rows["_name"]]) + offset * min(0.2 * len(lines), 0.8)
        ax.hlines(y, rows["low"], rows["high"], color=look["color"])
        fill = [look["color"] if is_found else "white" for is_found in rows["_found"]]
        ax.scatter(rows["difference"], y, c=fill, edgecolors=[look["color"]], marker=look["marker"], zorder=3)
        handles.append(Line2D([], [], label=label, **look))
    if not compared["_found"].all():
        handles.append(_hollow("no difference shown"))
    ax.axvline(0, color="0.4", linewidth=0.8)
    title = [comparison.pooling]
    if "exploratory" in compared:
        title.append("Exploratory: the study stopped early.")
    elif results.outcomes and results.design and results.design.early_stop and not interaction:
        margin = results.design.early_stop
        handles.append(ax.axvspan(-margin, margin, color="0.93", zorder=0, label="too small to matter"))
    ax.set_yticks(range(len(names)), map("\n".join, ticks))
    ax.set(ylim=(len(names) - 0.4, -0.6), xlabel=canvas.wrapped(f"{comparison.subject} (95% interval)"))
    return canvas.finish(ax, results, handles, title=" ".join(filter(None, title)))


def pareto(results: Results, *, ax: Axes | None = None, x: str = "tokens", strict: bool = False) -> Axes:
    """Score against `tokens` or `cost`. The dashed front joins the conditions that none beats on both."""
    if x not in ("tokens", "cost"):
        raise ValueError(f"Cannot plot against {x!r}. Choose from: tokens, cost.")
    summary = _summary(results, strict)
    summary = summary[summary["same_as"].isna()].dropna(subset=[x, "score"])
    if summary.empty:
        raise ValueError(f"These results have no {x}. Plot against tokens, or give the model a price.")
    levels = list(dict.fromkeys(summary["level"]))
    (ax,) = canvas.axes(ax, 1, 7 + canvas.LETTER * max(map(len, _condition_names(summary))), 4.8)
    ranked = summary.sort_values([x, "score"], ascending=[True, False])
    front = ranked[ranked["score"] > ranked["score"].cummax().shift(fill_value=-1)]
    handles = ax.step(front[x], front["score"], where="post", color="0.3", ls="--", lw=1, label="Pareto front")
    for line, label, style, _, _ in canvas.lines(summary, ["model", "format"]):
        ax.vlines(line[x], line["low"], line["high"], color=style["color"], alpha=0.4, linewidth=1)
        ax.scatter(line[x], line["score"], zorder=3, **style)
        handles.append(Line2D([], [], ls="", label=label or "score", **style))
    # Names would collide, so points carry numbers; where even those would, the front has first claim.
    span, taken = max(summary[x].max() - summary[x].min(), 1e-12), list[tuple[float, float]]()
    for _, row in pd.concat([front, summary.drop(front.index)]).iterrows():
        if all(abs(row[x] - left) > 0.05 * span or abs(row["score"] - height) > 0.05 for left, height in taken):
            taken.append((row[x], row["score"]))
            ax.annotate(str(levels.index(row["level"]) + 1), taken[-1], (4, 4), textcoords="offset points", size=9)
    handles += [Line2D([], [], ls="", label=f"{number}  {plain(name)}") for number, name in enumerate(levels, 1)]
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    ax.set(
        xlabel="Tokens in a trial" if x == "tokens" else "Dollars for a trial", ylabel=_SCORE_LABEL, ylim=(-0.03, 1.06)
    )
    return canvas.finish(ax, results)


def heatmap(results: Results, *, ax: Axes | None = None, strict: bool = False) -> Axes:
    """Each task's mean score in each condition, easiest first. Grey has no score."""
    names = _condition_names(_summary(results, strict))
    table = results.by_task(strict=strict)
    table = table.iloc[np.argsort(-table.mean(axis=1).to_numpy(), kind="stable")]
    (ax,) = canvas.axes(ax, 1, 3.5 + 0.32 * len(names), 2.4 + 0.17 * min(len(table), _MOST_TASKS_NAMED))
    legend = {"label": "Mean score", "shrink": 0.5}
    sns.heatmap(
        table.to_numpy(), ax=ax, vmin=0, vmax=1, cmap="cividis", cbar_kws=legend, xticklabels=True, yticklabels=False
    )
    if len(table) <= _MOST_TASKS_NAMED:
        has_suites = results.trials["suite"].nunique() > 1
        tasks = [plain(f"{suite} / {task}" if has_suites else task) for suite, task in table.index]
        ax.set_yticks(np.arange(len(tasks)) + 0.5, tasks)
    ax.set_xticks(ax.get_xticks(), names, rotation=50, ha="right", rotation_mode="anchor")
    ax.tick_params(labelsize="small")
    ax.tick_params(axis="y", rotation=0)
    ax.set(facecolor="0.88", xlabel="", ylabel="Task")
    return canvas.finish(ax, results)


def failures(results: Results, *, ax: Axes | None = None) -> Axes:
    """The share of each condition's trials that fell short, by first cause."""
    summary = _summary(results, False)
    names = _condition_names(summary)
    counts = results.failures().set_index([*CONDITION, "kind"])["trials"]
    (ax,) = canvas.axes(ax, 1, 6.6 + canvas.LETTER * max(map(len, names)), 2 + 0.26 * len(summary))
    left, handles = np.zeros(len(summary)), []
    for index, kind in enumerate(sorted({each[3] for each in counts[counts > 0].index}, reverse=True)):
        share = [counts.get((*row[:3], kind), 0) / max(row.trials, 1) for row in summary.itertuples(index=False)]
        hatch = "///" if index % 2 else None
        colour = canvas.COLOURS[index % len(canvas.COLOURS)]
        handles.append(
            ax.barh(range(len(summary)), share, left=left, color=colour, hatch=hatch, edgecolor="white", label=kind)
        )
        left += share
    ax.set_yticks(range(len(summary)), names, size="small")
    ax.set(xlim=(0, 1), ylim=(len(summary) - 0.5, -0.5), xlabel="Share of trials that fell short")
    return canvas.finish(ax, results, handles)


def _summary(results: Results, strict: bool) -> pd.DataFrame:
    if not hasattr(results, "verdict"):
        raise TypeError(f"A plot takes results, not a {type(results).__name__}. For a frame, use cn.Results(frame).")
    if results.trials["score"].isna().all():
        raise ValueError("No trial has a score, so there is nothing to plot. Print the results to see why.")
    return results.summary(strict=strict).assign(tokens=tokens_of)


def _condition_names(summary: pd.DataFrame) -> list[str]:
    varying = [name for name in CONDITION if name == "level" or summary[name].nunique() > 1]
    return [plain(" / ".join(row)) for row in summary[varying].to_numpy()]
