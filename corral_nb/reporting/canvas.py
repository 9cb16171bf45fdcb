"""What the plots share: their axes, a look for each line, labels that fit any size, and fonts for any script."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import font_manager, rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from corral_nb.results.analysis import Analysis
from corral_nb.results.frame import CONDITION, UNKNOWN

COLOURS = [sns.color_palette("colorblind")[index] for index in (0, 1, 2, 4, 3, 9, 5, 7, 6)]  # Yellow is too faint.
_MARKERS = "osD^vP*Xph"  # So that lines differ in print too.
_DASHES = ["-", "--", ":", "-."]
LETTER = 0.068  # Inches, about, in a small font.
SMALL_WIDTH = 4.5  # Inches. A journal's column has about 3.4.
SMALL_FONT = 6.5  # Points.
_DEFAULT_SHARE = 0.775  # Of a figure's width and height, that which axes have before any layout.
_SLANTED: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
_MARGINS = 0.9  # Inches of a small plot that its legend and labels take.


class Room(NamedTuple):
    """The inches that a plot has, with its labels, and the size in points of its smaller text."""

    width: float
    height: float
    font: float

    @classmethod
    def of(cls, ax: Axes) -> Room:
        figure: Any = ax.figure
        place = ax.get_subplotspec()
        share = place.get_position(figure) if place else ax.get_position()
        width, height = figure.bbox.size / figure.dpi * share.size / _DEFAULT_SHARE
        font = rcParams["font.size"] / 1.2
        return cls(width, height, min(font, SMALL_FONT) if width < SMALL_WIDTH else font)

    @property
    def is_small(self) -> bool:
        return self.width < SMALL_WIDTH

    def letters(self, inches: float) -> int:
        return max(1, int(inches * 72 / (0.58 * self.font)))

    def lines(self, inches: float) -> int:
        return max(1, int(inches * 72 / (1.25 * self.font)))


class Series(NamedTuple):
    """The rows of one model and format, and how to draw them."""

    rows: pd.DataFrame
    label: str
    colour: Any
    marker: str
    dashes: str
    offset: float  # From -0.5 to 0.5, to keep it clear of the others.


class Styles:
    """The first of `by` that varies sets the colour, and the second the marker and dashes. No two look alike."""

    def __init__(self, frame: pd.DataFrame, by: Sequence[str]) -> None:
        self._by = [name for name in by if frame[name].nunique() > 1] or list(by)
        self._names = [names for names, _ in self._groups(frame)]
        self._firsts = list(dict.fromkeys(names[:1] for names in self._names))
        self._seconds = list(dict.fromkeys(names[1:] for names in self._names))
        self._is_crossed = len(self._firsts) > 1 and len(self._seconds) > 1

    def __len__(self) -> int:
        return len(self._names)

    def series(self, frame: pd.DataFrame) -> list[Series]:
        """`frame` may be a part of the whole, so that a model looks the same in every panel."""
        return [self._series(names, rows) for names, rows in self._groups(frame)]

    def legend(self, *, joined: bool, is_brief: bool = True) -> list[Line2D]:
        """An entry for each pair of model and format. A brief one has an entry for each model and each format."""
        if is_brief and self._is_crossed and len(self._firsts) <= len(COLOURS):
            firsts = zip(self._firsts, COLOURS, strict=False)
            handles = [Line2D([], [], label=_label(names), color=colour, lw=4) for names, colour in firsts]
            for index, names in enumerate(self._seconds):
                dashes = _DASHES[index % len(_DASHES)] if joined else ""
                marker = _MARKERS[index % len(_MARKERS)]
                handles.append(Line2D([], [], label=_label(names), color="0.3", marker=marker, ls=dashes))
            return handles
        return [
            Line2D([], [], label=line.label, color=line.colour, marker=line.marker, ls=line.dashes if joined else "")
            for line in (self._series(names, pd.DataFrame()) for names in self._names)
        ]

    def _groups(self, frame: pd.DataFrame) -> list[Any]:
        return list(frame.groupby(self._by, sort=False)) if self._by else [((), frame)]

    def _series(self, names: tuple[str, ...], rows: pd.DataFrame) -> Series:
        first, second = self._firsts.index(names[:1]), self._seconds.index(names[1:])
        marker = second + len(self._seconds) * (first // len(COLOURS)) if self._is_crossed else first + second
        return Series(
            rows=rows,
            label=_label(names),
            colour=COLOURS[first % len(COLOURS)],
            marker=_MARKERS[marker % len(_MARKERS)],
            dashes=_DASHES[second % len(_DASHES)],
            offset=(self._names.index(names) + 0.5) / len(self) - 0.5,
        )


def _label(names: Sequence[str]) -> str:
    label = " / ".join(plain(name) for name in names if name != UNKNOWN)
    return f" {label}" if label.startswith("_") else label  # A legend would leave it out.


def plain(text: str, *, most: int = 60) -> str:
    """Text that matplotlib will not take for mathematics, shortened if it would crowd out the plot."""
    return _shortened(text, most).replace("$", r"\$")


def wrapped(text: str, letters: int = 58, *, most_lines: int = 4) -> str:
    """Plain text in lines of this many letters. What does not fit is taken from the middle."""
    for most in range(letters * most_lines, 0, -1):
        lines = textwrap.wrap(_shortened(text, most), letters)
        if len(lines) <= most_lines:
            break
    return "\n".join(lines).replace("$", r"\$")


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def axes(given: Any, count: int, width: float, height: float) -> Any:
    """The user's axes as a flat array, or else a new figure's, each of this size."""
    if given is None:
        from matplotlib import pyplot

        columns = min(count, 2)
        rows = -(-count // columns)
        figure = pyplot.figure(figsize=(width * columns, height * rows), layout="constrained")
        return np.array([figure.add_subplot(rows, columns, index + 1) for index in range(count)])
    if len(flat := np.ravel(given)) != count:
        raise ValueError(f"This plot needs {count} axes, and was given {len(flat)}.")
    figure = _figure_of(flat[0])
    if figure.get_layout_engine() is None and len(figure.axes) == count and Room.of(flat[0]).is_small:
        figure.set_layout_engine("constrained")  # Or the labels would fall off the page.
    return flat


def finish(ax: Any, results: Analysis, handles: Sequence[Any] = (), *, title: str = "") -> Any:
    """Fit the text to the room, and put the legend above the axes. An array of axes shares one legend if it can."""
    panels: list[Axes] = list(np.ravel(ax))
    figure, room = _figure_of(panels[0]), Room.of(panels[0])
    handles = [handle for handle in handles if handle.get_label() and not handle.get_label().startswith("_")]
    legend_height = 0.0
    if handles and len(figure.axes) == len(panels) > 1 and figure.get_constrained_layout():
        figure.legend(loc="outside upper center", **_legend_options(handles, room, figure.get_figwidth()))
    elif handles:
        options = _legend_options(handles, room, 0.9 * room.width)
        legend = panels[0].legend(loc="lower right", bbox_to_anchor=(1, 1), **options)
        legend_height = legend.get_window_extent().height * 72 / figure.dpi
    interim = f"Interim: {len(results.trials):,} of {results.planned:,} trials." if results.interim else ""
    text = wrapped(f"{title} {interim}".strip(), room.letters(0.8 * room.width))
    if text:  # Above the panel's own name.
        text += "\n" * len(panels[-1].get_title("left").splitlines())
    for panel in panels:
        panel.set_title(text if panel is panels[-1] else "", loc="right", size=1.1 * room.font, pad=4 + legend_height)
        panel.spines[["top", "right"]].set_visible(False)
        if room.is_small:
            panel.tick_params(labelsize=room.font, length=2, pad=1.5)
            for axis in (panel.xaxis, panel.yaxis):
                axis.label.set_fontsize(1.05 * room.font)
                axis.labelpad = 2
    _use_fonts_for_any_script(figure)
    figure.savefig = partial(_save, figure)  # type: ignore[method-assign]
    return ax


def _figure_of(ax: Axes) -> Figure:
    figure: Any = ax.figure
    return figure.figure  # Axes may stand in a subfigure.


def _legend_options(handles: Sequence[Any], room: Room, inches: float) -> dict[str, Any]:
    """As many columns as fit. A wider legend would crush the axes."""
    letters, beside = room.letters(inches), 6  # The handle and the gaps take about six letters.
    labels = [textwrap.fill(handle.get_label(), max(8, letters - beside)) for handle in handles]
    widths = np.array([beside + max(map(len, label.splitlines())) for label in labels])

    def fits(columns: int) -> bool:
        return sum(column.max() for column in np.array_split(widths, columns)) <= letters

    columns = max(filter(fits, range(1, len(labels) + 1)), default=1)
    spacing = {"handlelength": 2.4, "handletextpad": 0.4, "columnspacing": 0.9, "labelspacing": 0.25, "borderpad": 0.1}
    look = {"frameon": False, "fontsize": room.font, "markerscale": room.font / 12, "borderaxespad": 0.2}
    return {"handles": handles, "labels": labels, "ncols": columns, **spacing, **look}


def _save(figure: Figure, fname: Any, **options: Any) -> None:
    """Embed TrueType fonts, since journals refuse matplotlib's default, Type 3. That is a global setting.

    `PdfPages` writes its fonts later, under the setting of that time, so its pages must be left to it.
    """
    with rc_context({} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}):
        type(figure).savefig(figure, fname, **options)


def _use_fonts_for_any_script(figure: Figure) -> None:
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            fonts = filter(None, map(_font_for, text.get_text()))
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *fonts])))


@cache
def _font_for(letter: str) -> str | None:
    """An installed font that has this letter. Matplotlib falls back only on fonts that it is told of."""
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name != "DejaVu Sans", font.name)):
        try:
            if "Last Resort" not in font.name and font_manager.get_font(font.fname).get_char_index(ord(letter)):
                return font.name
        except (OSError, RuntimeError):  # Its file has gone, or cannot be read.
            continue
    return None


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
