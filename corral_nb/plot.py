"""Plots for a paper. Each takes `ax=` and returns it, fits its size, and leaves matplotlib's settings alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from corral_nb.reporting import canvas, many_variants
from corral_nb.reporting.canvas import Room, Styles, plain, wrapped
from corral_nb.reporting.comparison import Comparison, comparison_of
from corral_nb.reporting.effects_plot import effects
from corral_nb.reporting.ladder_plot import draw_ladder
from corral_nb.reporting.nested_levels import ladder_tokens
from corral_nb.results.analysis import Analysis
from corral_nb.results.frame import CONDITION, LEVELS, names_of, tokens_of, with_short_model_names
from corral_nb.results.inference import axes_to_pool
from corral_nb.results.summary import summarize

__all__ = ["confusion", "curve", "effects", "failures", "forest", "heatmap", "pareto"]

_MOST_TASKS_NAMED = 60
_MOST_LEVELS_NUMBERED = 12
_MOST_CONFUSIONS = 15


def curve(
    results: Analysis,
    *,
    ax: Any = None,
    facet: str | None = None,
    pool: str | Sequence[str] | None = None,
    strict: bool = False,
) -> Any:
    """Score against level, with a line for each model and format. Each level's tokens stand by its name.

    Variants have no order, so no line joins them. Twenty or more are drawn as rows of differences from the baseline.
    A ladder, such as `found.levels`, has an order: its curve has the documentation's tokens on its axis.

    Args:
        facet: "model", "format" or "suite". Each gets its own axes, so `ax` and the value returned are arrays.
        pool: "model", "format" or both, to average over with equal weights, on the tasks that all of them have.
    """
    if facet not in (None, "model", "format", "suite"):
        raise ValueError(f"Cannot facet by {facet!r}. Choose from: model, format, suite.")
    _require_scores(results)
    results.require_levels("A curve")
    pooled = axes_to_pool(pool, ["level", facet or ""])
    ladder = ladder_tokens(results)
    if many_variants.has_many_variants(results.conditions) and not ladder:
        comparison = comparison_of(results, strict=strict, pool=pooled, within="suite" if facet == "suite" else None)
        axes = _draw_comparison(results, comparison, ax, facet=facet, folded=True)
        return axes if facet else axes[0]

    suites = results.grid.subsets("suite") if facet == "suite" else {"": slice(None)}
    parts = [summarize(results.grid, strict=strict, pool=pooled, tasks=tasks) for tasks in suites.values()]
    summary = pd.concat(parts, keys=list(suites), names=["suite"]).reset_index("suite")
    if summary["score"].isna().all():
        raise ValueError(f"No task has a score for every {' and '.join(pooled)}, so there is nothing to pool.")
    summary = with_short_model_names(summary).assign(tokens=tokens_of)
    levels = list(dict.fromkeys(summary["level"]))
    styles = Styles(summary, [name for name in ("model", "format") if name != facet and name not in pooled])
    handles = styles.legend(joined=True, is_brief=ax is not None)  # A figure of our own grows with its legend.
    if summary["same_as"].notna().any():
        handles.append(_hollow("same trials as an earlier level"))
    panels = _panels(summary, facet)
    width = 6.4 if ladder else min(max(6.0, 1.2 * len(levels)), 6.4 if facet else 11)
    axes = canvas.axes(ax, len(panels), width, 4 + 0.15 * len(handles))
    for axis, panel in zip(axes, panels.values(), strict=True):
        if ladder:
            draw_ladder(axis, panel, ladder, styles, results.design and results.design.method.get("tested"))
        else:
            _draw_curve(axis, panel, levels, styles)
            canvas.name_levels(axis, panel, levels, with_tasks=panel["tasks"][panel["trials"] > 0].nunique() > 1)
        _label_scores(axis, strict)
    _name_panels(axes, list(panels))
    title = f"Mean over {' and '.join(f'{name}s' for name in pooled)}." if pooled else ""
    return canvas.finish(axes if facet else axes[0], results, handles, title=title)


def _draw_curve(ax: Axes, summary: pd.DataFrame, levels: list[str], styles: Styles) -> None:
    is_crowded = len(styles) > 4
    scale = (0.7 if is_crowded else 1) * (0.6 if Room.of(ax).is_small else 1)
    for rows, label, colour, marker, dashes, offset in styles.series(summary):
        x = np.array([levels.index(level) for level in rows["level"]]) + offset * min(0.08 * len(styles), 0.45)
        ordered = rows["level"].isin(LEVELS).to_numpy()
        ax.plot(x[ordered], rows["score"][ordered], color=colour, ls=dashes, label=label, lw=1.8 * scale)
        ax.vlines(x, rows["low"], rows["high"], color=colour, lw=1.2 * scale, alpha=0.35 if is_crowded else 0.7)
        fill = [colour if pd.isna(twin) else "white" for twin in rows["same_as"]]
        ax.scatter(x, rows["score"], 36 * scale**2, fill, marker=marker, edgecolors=[colour], lw=scale, zorder=3)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)


def forest(
    results: Analysis,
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
    `results.interaction` instead. If `ax` has no room for every row, findings come first and the rest share a row.
    """
    _require_scores(results)
    comparison = comparison_of(
        results, baseline, by=by, strict=strict, metric=metric, within=within, pool=pool, interaction=interaction
    )
    if comparison.rows.empty:
        raise ValueError(f"There is no other {by} to compare with {comparison.baseline}. Run two or more.")
    return _draw_comparison(results, comparison, ax, facet=None, folded=False)[0]


def _draw_comparison(results: Analysis, comparison: Comparison, ax: Any, *, facet: str | None, folded: bool) -> Any:
    rows = with_short_model_names(comparison.rows)
    naming = [name for name in comparison.names if name != facet]
    rows = rows.assign(_name=[", ".join(names) for names in rows[naming].to_numpy()], _found=comparison.is_found)
    styles, panels = Styles(rows, [name for name in comparison.lines if name != facet]), _panels(rows, facet)
    names = list(dict.fromkeys(rows["_name"]))
    ranking = rows["_name"], rows["difference"], rows["_found"]
    count = len(many_variants.fold(*ranking).shown) + 1 if folded else len(names)
    longest = max(map(len, names))
    row_height = max(0.35 if longest <= 56 else 0.5, 0.2 + 0.1 * len(styles))
    height = min(1.9 + 0.1 * len(styles) + row_height * count, 40)
    axes = canvas.axes(ax, len(panels), 6.6 + canvas.LETTER * min(longest, 56), height)

    room = Room.of(axes[0])
    fitting = room.lines(room.height - 0.9)
    if longest > room.letters(0.5 * room.width):  # A name takes two lines.
        fitting //= 2
    most = max(1, fitting - 1)
    if folded:
        fold = many_variants.fold(*ranking, most=min(most, many_variants.MOST_SHOWN))
    elif len(names) > fitting:
        fold = many_variants.fold(*ranking, fewest=most, most=most)
    else:
        fold = many_variants.Fold(names, [], "")
    handles: list[Any] = styles.legend(joined=False)
    if not rows["_found"].all():
        handles.append(_hollow("no difference shown"))
    for axis, panel in zip(axes, panels.values(), strict=True):
        _draw_differences(axis, panel, fold, styles)
        axis.set_xlabel(wrapped(f"{comparison.subject} (95% interval)", room.letters(0.55 * room.width)))
        if comparison.margin:
            band = axis.axvspan(-comparison.margin, comparison.margin, color="0.93", zorder=0)
    limits = [axis.get_xlim() for axis in axes]
    for axis in axes:
        axis.set_xlim(np.min(limits), np.max(limits))
    if comparison.margin:
        band.set_label("too small to matter")
        handles.append(band)
    _name_panels(axes, list(panels))
    exploratory = "Exploratory: the study stopped early." if "exploratory" in rows else ""
    return canvas.finish(axes, results, handles, title=f"{comparison.pooling} {exploratory}".strip())


def _draw_differences(ax: Axes, compared: pd.DataFrame, fold: many_variants.Fold, styles: Styles) -> None:
    """The folded rows share the last place, where they are faint."""
    names, room = [*fold.shown, *filter(None, [fold.label])], Room.of(ax)
    places = {name: place for place, name in enumerate(fold.shown)} | dict.fromkeys(fold.rest, len(fold.shown))
    spread = min(0.2 * len(styles), 0.8)
    size = np.clip(72 * (room.height - 0.9) / len(names) * spread / len(styles), 2.5, 0.7 * room.font)  # Points.
    for rows, _, colour, marker, _, offset in styles.series(compared):
        y = rows["_name"].map(places) + offset * spread
        faint = sns.set_hls_values(colour, l=0.8)
        colours = [colour if name in fold.shown else faint for name in rows["_name"]]
        ax.hlines(y, rows["low"], rows["high"], color=colours, lw=size / 4)
        fill = [colour if is_found else "white" for is_found in rows["_found"]]
        ax.scatter(rows["difference"], y, size**2, fill, marker=marker, edgecolors=[colour], lw=size / 5, zorder=3)
    ax.axvline(0, color="0.4", linewidth=0.8)
    canvas.name_rows(ax, names)


def pareto(results: Analysis, *, ax: Axes | None = None, x: str = "tokens", strict: bool = False) -> Axes:
    """Score against `tokens` or `cost`. A dashed front joins the conditions that none beats on both.

    Models' tokens differ in price, so against tokens each model has a front of its own.
    """
    if x not in ("tokens", "cost"):
        raise ValueError(f"Cannot plot against {x!r}. Choose from: tokens, cost.")
    summary = _summary(results, strict)
    results.require_levels("A Pareto front")
    summary = summary[summary["same_as"].isna()].dropna(subset=[x, "score"])
    if summary.empty:
        raise ValueError(f"These results have no {x}. Plot against tokens, or give the model a price.")
    (ax,) = canvas.axes(ax, 1, 7.5, 5.2)
    styles, scale = Styles(summary, ["model", "format"]), 0.6 if Room.of(ax).is_small else 1
    colours = {}
    for rows, _, colour, marker, _, _ in styles.series(summary):
        ax.vlines(rows[x], rows["low"], rows["high"], color=colour, alpha=0.3, linewidth=scale)
        ax.scatter(rows[x], rows["score"], 36 * scale**2, color=colour, marker=marker, lw=0, zorder=3)
        colours[rows["model"].iloc[0]] = colour
    rivals = _panels(summary, "model" if x == "tokens" and len(colours) > 1 else None)
    on_a_front = []
    for model, rows in rivals.items():
        ranked = rows.sort_values([x, "score"], ascending=[True, False])
        front = ranked[ranked["score"] > ranked["score"].cummax().shift(fill_value=-1)]
        ax.step(front[x], front["score"], where="post", color=colours.get(model, "0.3"), ls="--", lw=1.2 * scale)
        on_a_front += list(front.index)
    others = summary.index.difference(on_a_front) if summary["level"].nunique() <= _MOST_LEVELS_NUMBERED else []
    key = _number_points(ax, summary.loc[[*on_a_front, *others]], x, names_of(results.conditions, "level"))
    ax.set_xlabel(f"{'Tokens in a trial' if x == 'tokens' else 'Dollars for a trial'}\n{key}")
    _label_scores(ax, strict)
    front_name = "each model's Pareto front" if len(rivals) > 1 else "Pareto front"
    handles = [*styles.legend(joined=False), Line2D([], [], color="0.3", ls="--", lw=1, label=front_name)]
    return canvas.finish(ax, results, handles)


def _number_points(ax: Axes, points: pd.DataFrame, x: str, levels: list[str]) -> str:
    """Names would collide, so points carry numbers, and this returns their key. Earlier points have first claim."""
    room, (left, right) = Room.of(ax), ax.get_xlim()
    x_gap, y_gap = 3.5 * (right - left) / room.letters(room.width - 0.5), 1.3 / room.lines(room.height - 1.2)
    taken: list[tuple[float, float]] = []
    numbered: dict[int, str] = {}
    for place, score, level in zip(points[x], points["score"], points["level"], strict=True):
        if all(abs(place - other) > x_gap or abs(score - height) > y_gap for other, height in taken):
            taken.append((place, score))
            numbered[number := levels.index(level) + 1] = level
            ax.annotate(str(number), (place, score), (-2, 2), textcoords="offset points", ha="right", size=room.font)
    key = ", ".join(f"{number}\N{NO-BREAK SPACE}{level}" for number, level in sorted(numbered.items()))
    return wrapped(key, room.letters(0.8 * room.width))


def heatmap(results: Analysis, *, ax: Axes | None = None, strict: bool = False) -> Axes:
    """Each task's mean score in each condition, easiest first. Grey has no score."""
    summary, scores = _summary(results, strict), results.by_task(strict=strict)
    scores = scores.iloc[np.argsort(-scores.mean(axis=1).to_numpy(), kind="stable")]
    (ax,) = canvas.axes(ax, 1, 4.6 + 0.25 * len(summary), 3 + 0.17 * min(len(scores), _MOST_TASKS_NAMED))
    room, bar = Room.of(ax), ax.inset_axes((1.03, 0.1, 0.025, 0.8))
    unlabelled = {"xticklabels": False, "yticklabels": False}
    sns.heatmap(scores.to_numpy(), ax=ax, vmin=0, vmax=1, cmap="cividis", cbar_ax=bar, **unlabelled)
    bar.set_ylabel("Mean score", size=room.font)
    bar.tick_params(labelsize=room.font)
    if len(scores) <= min(_MOST_TASKS_NAMED, room.lines(room.height - 1.2)):
        has_suites = results.trials["suite"].nunique() > 1
        names = [f"{suite} / {task}" if has_suites else task for suite, task in scores.index]
        tasks = [plain(name, most=room.letters(0.3 * room.width)) for name in names]
        ax.set_yticks(np.arange(len(tasks)) + 0.5, tasks, size=room.font)
    canvas.name_conditions(ax.xaxis, summary, first=0.5)
    ax.set(facecolor="0.88", ylabel="Tasks, easiest first")
    return canvas.finish(ax, results)


def failures(results: Analysis, *, ax: Axes | None = None) -> Axes:
    """The share of each condition's trials that fell short, by first cause."""
    summary = _summary(results, False)
    counts = results.failures().pivot(index=CONDITION, columns="kind", values="trials").astype(float)
    counts = counts.reindex(pd.MultiIndex.from_tuples(results.conditions)).fillna(0)
    (ax,) = canvas.axes(ax, 1, 9, 2 + 0.26 * len(summary))
    left, handles = np.zeros(len(summary)), []
    for index, kind in enumerate(sorted(counts.columns[counts.any()], reverse=True)):
        share = counts[kind].to_numpy() / np.maximum(summary["trials"].to_numpy(), 1)
        look: dict[str, Any] = {"color": canvas.COLOURS[index % len(canvas.COLOURS)], "edgecolor": "white", "lw": 0}
        handles.append(ax.barh(range(len(summary)), share, left=left, hatch="////" * (index % 2), label=kind, **look))
        left += share
    canvas.name_conditions(ax.yaxis, summary, first=0)
    ax.set(xlim=(0, 1), ylim=(len(summary) - 0.5, -0.5), xlabel="Share of trials that fell short")
    return canvas.finish(ax, results, handles)


def confusion(results: Analysis, *, ax: Axes | None = None) -> Axes:
    """Which tool was called in place of which, in how many trials of each condition. The most frequent come first."""
    summary, counts = _summary(results, False), results.confusion()
    counts = counts[counts["expected"] != counts["called"]]
    counts = counts.assign(pair=counts["expected"] + " \N{RIGHTWARDS ARROW} " + counts["called"])
    table = counts.pivot(index="pair", columns=CONDITION, values="trials").astype(float)
    table = table.reindex(columns=pd.MultiIndex.from_tuples(results.conditions)).fillna(0)
    table = table.iloc[np.argsort(-table.sum(axis=1).to_numpy(), kind="stable")]
    (ax,) = canvas.axes(ax, 1, 6.5 + 0.35 * len(summary), 2.2 + 0.4 * min(len(table), _MOST_CONFUSIONS))
    if table.empty:
        ax.text(0.5, 0.5, "No tool was called\nin place of another.", ha="center", va="center")
        ax.set_axis_off()
        return canvas.finish(ax, results)
    room = Room.of(ax)
    most = min(_MOST_CONFUSIONS, max(2, room.lines(room.height - 1) // 2))  # Each pair may need two lines.
    names, cells = list(table.index), table.to_numpy()
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} other pairs"]
        cells = np.vstack([cells[: most - 1], cells[most - 1 :].sum(axis=0)])
    shares = cells / np.maximum((summary["trials"] - summary["unscored"]).to_numpy(), 1)
    if len(table) > most:
        shares[-1] = 0  # The sum of the others would outshine every pair.
    ax.imshow(shares, cmap="Blues", vmin=0, aspect="auto", interpolation="none")
    if room.letters(0.5 * room.width) > len(summary) * len(f"{cells.max():,.0f}"):
        for row, column in np.argwhere(cells):
            ink = "white" if shares[row, column] > 0.6 * shares.max() else "black"
            ax.text(column, row, f"{cells[row, column]:,.0f}", color=ink, ha="center", va="center", size=room.font)
    canvas.name_rows(ax, names)
    canvas.name_conditions(ax.xaxis, summary, first=0)
    return canvas.finish(ax, results, title="Expected \N{RIGHTWARDS ARROW} called, in trials")


def _require_scores(results: Analysis) -> None:
    if not isinstance(results, Analysis):
        raise TypeError(f"A plot takes results, not a {type(results).__name__}. For a frame, use cn.Results(frame).")
    if results.trials["score"].isna().all():
        raise ValueError("No trial has a score, so there is nothing to plot. Print the results to see why.")


def _summary(results: Analysis, strict: bool) -> pd.DataFrame:
    _require_scores(results)
    return with_short_model_names(results.summary(strict=strict)).assign(tokens=tokens_of)


def _panels(frame: pd.DataFrame, facet: str | None) -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in frame.groupby(facet, sort=False)} if facet else {"": frame}


def _name_panels(axes: Sequence[Axes], names: Sequence[str]) -> None:
    """Panels have one scale, so only the first of a row needs to show it."""
    for ax, name in zip(axes, names, strict=True):
        room, place = Room.of(ax), ax.get_subplotspec()
        ax.set_title(wrapped(name, room.letters(0.8 * room.width), most_lines=2), loc="left", size=1.1 * room.font)
        if ax is not axes[0] and place and not place.is_first_col():
            ax.tick_params(labelleft=False)
            ax.set_ylabel("")


def _label_scores(ax: Axes, strict: bool) -> None:
    ax.set(ylim=(-0.03, 1.05), ylabel=f"{'Strict score' if strict else 'Score'} (95% interval)")


def _hollow(label: str) -> Line2D:
    return Line2D([], [], color="0.3", marker="o", mfc="white", ls="", label=label)
