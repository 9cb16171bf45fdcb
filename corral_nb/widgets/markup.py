"""The views' HTML comes from the templates in assets/, which escape every value."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from corral_nb.results.formatting import counted, dollars
from corral_nb.tools.levels import ToolVerbosity
from corral_nb.tools.lint import CLIENT_LIMIT
from corral_nb.widgets.wording import naming_controls

ASSETS = Path(__file__).parent / "assets"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)


def shortened(names: list[str], longest: int, *, abbreviate: bool = False) -> list[str]:
    """Names for an axis. Long ones lose their end, or their start if only the end tells them apart."""

    def essence(name: str) -> str:
        level, _, changes = name.partition(" ")
        if level in names and changes:
            return changes
        if abbreviate and name in list(ToolVerbosity) and len(name) > 5:
            return f"{name[:4].rstrip('ai')}."
        return name

    essences = [essence(name) for name in names]
    starts = [name if len(name) <= longest else f"{name[: longest - 1]}…" for name in essences]
    if len(set(starts)) == len(set(essences)):
        return starts
    return [name if len(name) <= longest else f"…{name[1 - longest :]}" for name in essences]


def pairs(names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, name) for name in names]


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(ASSETS),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(CUT=f"Claude Code cuts the description here, at {CLIENT_LIMIT:,} characters")
_templates.filters.update(
    as_text=as_text,
    counted=counted,
    dollars=dollars,
    grouped="{:,.0f}".format,
    naming_controls=naming_controls,
    pairs=pairs,
    shortened=shortened,
)


def render(template: str, **values: Any) -> str:
    html = _templates.get_template(f"{template}.html").render(values)
    return html.encode(errors="replace").decode()  # A model can write half a surrogate pair, which cannot be sent.
