"""Turn what an MCP tool returns into the text that a model sees."""

from __future__ import annotations

import json
from typing import Any


class ToolError(Exception):
    """A tool reported a failure in its result. It becomes an observation, as any exception does."""


def result_text(result: Any) -> str:
    text = "\n".join(map(_block_text, result.content))
    if not text and result.structured_content is not None:
        text = json.dumps(result.structured_content, ensure_ascii=False)
    if result.is_error:
        raise ToolError(text)
    return text


def _block_text(block: Any) -> str:
    """Models are sent text alone, so other content is named."""
    block = getattr(block, "resource", block)
    if hasattr(block, "text"):
        return block.text
    about = [str(each) for each in (getattr(block, "uri", None), block.mime_type) if each]
    return f"[{getattr(block, 'type', 'resource')}: {', '.join(about)}]"
