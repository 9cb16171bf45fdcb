"""What the plots share: their axes, a look for each line, a legend that fits, and fonts for any script."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.text import Text

from corral_nb.results.frame import UNKNOWN

if TYPE_CHECKING:
    from corral_nb.results.results import Results

COLOURS = [sns.color_palette("colorblind")[index] for index in (0, 1, 2, 4, 3, 9, 5, 7, 6)]  # Yellow is too faint.
_MARKERS = "osD^vP*Xph"  # So that lines differ in print too.
_DASHES = ["-", "--", ":", "-."]
LETTER = 0.068  # Inches, about, in a small font.


class Line(NamedTuple):
    rows: pd.DataFrame
    label: str
    look: dict[str, Any]  # Its colour and marker.
    dashes: str
    offset: float  # From -0.5 to 0.5, to keep it clear of the others.


def lines(frame: pd.DataFrame, by: Sequence[str]) -> Iterator[Line]:
    """The first of `by` that varies sets the colour, and the second the marker and dashes. No two look alike."""
    by = [name for name in by if frame[name].nunique() > 1] or by
    groups = list(frame.groupby(list(by), sort=False)) if by else [((), frame)]
    firsts, seconds = (list(dict.fromkeys(names[part] for names, _ in groups)) for part in (slice(1), slice(1, None)))
    for index, (names, rows) in enumerate(groups):
        first, second = firsts.index(names[:1]), seconds.index(names[1:])
        marker = first if len(seconds) == 1 else second + len(seconds) * (first // len(COLOURS))
        look = {"color": COLOURS[first % len(COLOURS)], "marker": _MARKERS[marker % len(_MARKERS)]}
        label = " / ".join(plain(name) for name in names if name != UNKNOWN)
        if label.startswith("_"):  # A legend would leave it out.
            label = f" {label}"
        yield Line(rows, label, look, _DASHES[second % len(_DASHES)], (index + 0.5) / len(groups) - 0.5)


def plain(text: str, *, most: int = 60) -> str:
    """Text that matplotlib will not take for mathematics, shortened if it would crowd out the plot."""
    return (text if len(text) <= most else f"{text[: most // 2 - 2]}...{text[2 - most // 2 :]}").replace("$", r"\$")


def wrapped(text: str) -> str:
    return textwrap.fill(text, 58).replace("$", r"\$")


def width_of(ax: Axes) -> float:
    return ax.bbox.width / ax.figure.dpi


def axes(given: Any, count: int, width: float, height: float) -> Any:
    if given is None:
        from matplotlib import pyplot

        columns = min(count, 2)
        rows = -(-count // columns)
        figure = pyplot.figure(figsize=(width * columns, height * rows), layout="constrained")
        return np.array([figure.add_subplot(rows, columns, index + 1) for index in range(count)])
    if len(flat := np.ravel(given)) != count:
        raise ValueError(f"This plot needs {count} axes, and was given {len(flat)}.")
    return flat


def legend_rows(labels: Sequence[str], width: float) -> int:
    """The rows of a legend that is no wider than this many inches. A wider one would crush the axes."""
    columns = max(1, int(1.15 * width / (0.55 + LETTER * max(map(len, labels), default=0))))
    return -(-len(labels) // columns)


def finish(ax: Axes, results: Results, handles: Sequence[Any] = (), *, title: str = "") -> Axes:
    """Put the legend above the axes, and the title above that."""
    handles = [each for each in handles if each.get_label() and not each.get_label().startswith("_")]
    rows = legend_rows([each.get_label() for each in handles], width_of(ax))
    if handles:
        place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": -(-len(handles) // rows)}
        ax.legend(handles=handles, frameon=False, fontsize="small", handlelength=2.6, borderaxespad=0.2, **place)
    titles = [wrapped(title)]
    if results.interim:
        titles.append(f"interim: {len(results.trials):,} of {results.planned:,} trials")
    pad = 8 + rows * 1.25 * rcParams["font.size"]
    ax.set_title("\n".join(filter(None, titles)), loc="right", size="medium", pad=pad)
    ax.spines[["top", "right"]].set_visible(False)
    for text in ax.findobj(Text):
        if not text.get_text().isascii():
            fonts = filter(None, map(_font_for, text.get_text()))
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *fonts])))
    return ax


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
