"""What the views share: text shown as text, the theme's colours, and a static form for where widgets do not run."""

from __future__ import annotations

import base64
import html
import io
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

if TYPE_CHECKING:
    from corral_nb.analysis.results import Results

_STYLE = """<style>
.cn-view .widget-html-content { line-height: 1.45; color: var(--jp-content-font-color1); min-width: 0; }
.cn-view .cn-text { background: var(--jp-layout-color1); border: 1px solid var(--jp-border-color2); padding: 6px 8px;
  margin: 2px 0; max-height: 380px; overflow: auto; font-family: var(--jp-code-font-family); font-size: 12px; }
.cn-view .cn-levels > * { flex: 1; }
.cn-view .widget-html-content code { overflow-wrap: anywhere; white-space: normal; font-size: 11px; }
.cn-view pre.cn-text { word-break: normal; }
.cn-view .widget-dropdown > select { appearance: auto; background-image: none; padding-right: 0; }
.cn-view .widget-slider .noUi-handle { border-color: var(--jp-brand-color1); background: var(--jp-brand-color1); }
.cn-view mark { color: inherit; }
.cn-view .cn-error { border-left: 4px solid var(--jp-error-color1); padding: 4px 8px; }
.cn-view textarea { font-family: var(--jp-code-font-family); font-size: 12px; }
.cn-view .widget-readout { min-width: 100px; text-align: left; }
.cn-view table { border-collapse: collapse; font-size: 12px; }
.cn-view td, .cn-view th { padding: 1px 7px; text-align: right; border-bottom: 1px solid var(--jp-border-color2); }
.cn-view .widget-html { overflow-x: auto; }
.cn-view :is(button, .noUi-handle):focus-visible { outline: 2px solid var(--jp-brand-color1); outline-offset: 1px; }
</style>"""


def escape(text: Any) -> str:
    return html.escape(str(text).encode(errors="replace").decode())


def block(markup: str) -> str:
    """Markup that is escaped already, with its white space kept. The keyboard can scroll it."""
    style = "white-space: pre-wrap; overflow-wrap: anywhere"
    return f'<pre class="cn-text tex2jax_ignore mathjax_ignore" tabindex="0" style="{style}">{markup}</pre>'


def error_note(error: BaseException | str) -> str:
    return f'<div class="cn-error" role="alert">{escape(error)}</div>'


def row(*children: widgets.Widget) -> widgets.Box:
    return widgets.Box(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def button(label: str, action: Any, **options: Any) -> widgets.Button:
    made = widgets.Button(description=label, layout={"width": "auto"}, **options)
    made.on_click(lambda _: action())
    return made


def checkbox(label: str, value: bool) -> widgets.Checkbox:
    return widgets.Checkbox(value, description=label, indent=False, layout={"width": "auto", "margin": "0 12px 0 2px"})


def curve_image(results: Results) -> str:
    """Drawn without pyplot, which is not safe outside the main thread."""
    from matplotlib.figure import Figure

    from corral_nb.analysis.plot import curve

    if results.trials["score"].isna().all():
        return ""
    figure, png = Figure(figsize=(7.4, 3.9), layout="constrained"), io.BytesIO()
    curve(results, ax=figure.add_subplot())
    figure.savefig(png, format="png", dpi=110, facecolor="white")
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return f'<img alt="Score against verbosity level" style="max-width: min(100%, 700px)" src="{source}">'


class View(widgets.VBox):
    def __init__(self, *children: widgets.Widget) -> None:
        super().__init__([widgets.HTML(_STYLE, layout={"display": "none"}), *children])
        self.add_class("cn-view")

    def static_html(self) -> str:
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        live = super()._repr_mimebundle_(**options)
        return {**live, "text/html": self.static_html(), "text/plain": f"<corral_nb {type(self).__name__.lower()}>"}
