"""The objects that frameworks' tools return, as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from corral_nb.lookup import framework_classes
from corral_nb.tools.content_blocks import ToolError, dict_block_text, placeholder, plain_text, readable


def object_text(part: Any) -> str | None:
    """None for an object that is data, and no result of a framework's."""
    classes = framework_classes(type(part))
    names = {name for _, name in classes}
    if ("pydantic_ai", "TextContent") in classes:
        return part.content
    if names & {"ToolOutputText", "ToolOutputImage", "ToolOutputFileContent"}:
        fields = part.model_dump(exclude_none=True)
        return dict_block_text(fields) or plain_text(fields.get("text", fields))
    if "ToolMessage" in names:
        text = plain_text(readable(part.content, has_dict_blocks=True))
        if part.status == "error":
            raise ToolError(text)
        return text
    if "Command" in names and isinstance(part.update, Mapping) and part.update.get("messages"):
        return plain_text(readable(part.update["messages"]))
    if "ToolReturn" in names:  # Its metadata is for the application alone.
        return "\n".join(
            plain_text(readable(value)) for value in (part.return_value, part.content) if value is not None
        )
    if "BinaryContent" in names:
        return placeholder("image" if part.is_image else "file", part.media_type)
    if "FileUrl" in names:
        return placeholder(part.kind.removesuffix("-url"), part.url)
    return None
