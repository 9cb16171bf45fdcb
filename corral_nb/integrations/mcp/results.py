"""MCP's results and content blocks, as text."""

from __future__ import annotations

import json
from typing import Any

from corral_nb.lookup import framework_classes
from corral_nb.tools.content_blocks import ToolError, placeholder


def result_text(result: Any) -> str:
    """The text of an MCP result, with its structured content if it has no text to read."""
    blocks = [getattr(block, "resource", block) for block in result.content]
    texts = [_block_text(block) for block in blocks]
    if result.structured_content is not None and not any(getattr(block, "text", "").strip() for block in blocks):
        texts = [*filter(str.strip, texts), json.dumps(result.structured_content, ensure_ascii=False)]
    if getattr(result, "is_error", False):
        raise ToolError("\n".join(texts))
    return "\n".join(texts)


def object_text(part: Any) -> str | None:
    """The text of one of the SDK's or FastMCP's objects, which a plain function may return too. Else None."""
    names = {name for _, name in framework_classes(type(part))}
    if names & {"CallToolResult", "ToolResult"}:
        return result_text(part)
    if names & {"TextContent", "ImageContent", "AudioContent", "EmbeddedResource", "ResourceLink"}:
        return _block_text(getattr(part, "resource", part))
    return next((placeholder(name.lower()) for name in ("Image", "Audio", "File") if name in names), None)


def _block_text(block: Any) -> str:
    if hasattr(block, "text"):
        return block.text
    return placeholder(getattr(block, "type", "resource"), getattr(block, "uri", None), block.mime_type)
