"""Mark what a text adds to the one before it, in linear time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from corral_nb.widgets.view import escape

# Lines, and within a line the places where prose starts or ends, in the prompt formats and in JSON.
_BREAKS = re.compile(r'(\n *|\\n|(?<=\)): |(?<="description"): "|",?$|,$)', re.MULTILINE)
_TOOL = re.compile(r'## [\w.-]+\(|"name": ')


def _segments(text: str) -> Iterator[tuple[str, str, bool]]:
    """Each segment with the tool that it stands under, since two tools may share a sentence."""
    tool = ""
    for index, segment in enumerate(_BREAKS.split(text)):
        tool = segment if _TOOL.match(segment) else tool
        yield tool, segment, index % 2 == 0 and bool(segment)


def highlight(text: str, before: str) -> str:
    """`text` as HTML. Less its tags, it is exactly the text."""
    earlier = Counter((tool, segment) for tool, segment, _ in _segments(before))
    parts = []
    for tool, segment, is_content in _segments(text):
        earlier[tool, segment] -= 1
        is_new = is_content and earlier[tool, segment] < 0
        parts.append(f'<mark style="background: #ffb00055">{escape(segment)}</mark>' if is_new else escape(segment))
    return "".join(parts)
