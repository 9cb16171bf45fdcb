"""Plots as pictures for a still copy, where an inline SVG would be stripped."""

from __future__ import annotations

import base64
import io
from typing import TYPE_CHECKING

from corral_nb.reporting.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def picture(figure: Figure) -> str:
    """What an <img> takes as its source."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=150)
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def curve_picture(results: Results) -> str:
    from matplotlib.figure import Figure  # It takes a second to import, and pyplot would show the figure as well.

    from corral_nb import plot

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    plot.curve(results, ax=figure.add_subplot())
    return picture(figure)
