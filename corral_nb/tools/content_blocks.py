"""Turn the results of MCP and of agent frameworks into text. Models are sent text alone, so other data is named."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

import pydantic_core

_PACKAGES = {"agents", "fastmcp", "langchain_core", "langgraph", "mcp", "mcp_types", "pydantic_ai", "PIL"}
_INLINE_DATA = re.compile(r"data:([\w.+-]+/[\w.+-]+)")


class ToolError(Exception):
    """A tool reported a failure in its result. It becomes an observation, as any exception does."""


def result_text(result: Any) -> str:
    """The text of an MCP result, with its structured content if it has no text to read."""
    blocks = [getattr(block, "resource", block) for block in result.content]
    texts = [_mcp_block_text(block) for block in blocks]
    if result.structured_content is not None and not any(getattr(block, "text", "").strip() for block in blocks):
        texts = [*filter(str.strip, texts), json.dumps(result.structured_content, ensure_ascii=False)]
    if getattr(result, "is_error", False):
        raise ToolError("\n".join(texts))
    return "\n".join(texts)


def readable(result: Any, *, has_dict_blocks: bool = False) -> Any:
    """Text for a framework's result object, or a list with some. Any other result comes back as it is.

    LangChain and OpenAI Agents also take a dict for a block. From any other tool, a dict is data.
    """
    parts = list(result) if isinstance(result, list | tuple) else [result]
    texts = [
        _dict_text(part) if has_dict_blocks and isinstance(part, Mapping) else _object_text(part) for part in parts
    ]
    if all(text is None for text in texts):
        return result
    return "\n".join(_plain_text(part) if text is None else text for part, text in zip(parts, texts, strict=True))


def _plain_text(value: Any) -> str:
    return value if isinstance(value, str) else pydantic_core.to_json(value, fallback=str).decode()


def _named(kind: str, *details: Any) -> str:
    about = ", ".join(str(detail) for detail in details if detail)
    return f"[{kind}: {about}]" if about else f"[{kind}]"


def _mcp_block_text(block: Any) -> str:
    if hasattr(block, "text"):
        return block.text
    return _named(getattr(block, "type", "resource"), getattr(block, "uri", None), block.mime_type)


def _dict_text(block: Mapping[str, Any]) -> str | None:
    """None unless it holds text or inline data: a folder's listing has dicts of the type `file` too."""
    kind = block.get("type")
    if kind == "text" and isinstance(block.get("text"), str):
        return block["text"]
    if kind not in ("image", "image_url", "audio", "video", "file", "document"):
        return None
    fields = dict(block)
    for key in ("source", "image_url", "file"):  # Anthropic and OpenAI nest the data.
        if isinstance(block.get(key), Mapping):
            fields |= block[key]
    addresses = [_INLINE_DATA.match(str(fields.get(key))) for key in ("url", "image_url", "file_data")]
    media_type = next((match[1] for match in addresses if match), None)
    is_base64 = (
        fields.get("base64") or fields.get("file_data") or "base64" in (fields["type"], fields.get("source_type"))
    )
    if not media_type and not is_base64:
        return None
    media_type = media_type or fields.get("mime_type") or fields.get("media_type")
    return _named(kind.removesuffix("_url"), fields.get("filename"), media_type)


def _object_text(part: Any) -> str | None:
    """Classes are known by package and name, so that no framework is imported to ask."""
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(part).__mro__}
    names = {name for package, name in bases if package in _PACKAGES}
    if names & {"CallToolResult", "ToolResult"}:
        return result_text(part)
    if ("pydantic_ai", "TextContent") in bases:
        return part.content
    if names & {"TextContent", "ImageContent", "AudioContent", "EmbeddedResource", "ResourceLink"}:
        return _mcp_block_text(getattr(part, "resource", part))
    if names & {"ToolOutputText", "ToolOutputImage", "ToolOutputFileContent"}:
        fields = part.model_dump(exclude_none=True)
        return _dict_text(fields) or _plain_text(fields.get("text", fields))
    if "ToolMessage" in names:
        text = _plain_text(readable(part.content, has_dict_blocks=True))
        if part.status == "error":
            raise ToolError(text)
        return text
    if "Command" in names and isinstance(part.update, Mapping) and part.update.get("messages"):
        return _plain_text(readable(part.update["messages"]))
    if "ToolReturn" in names:  # Its metadata is for the application alone.
        return "\n".join(
            _plain_text(readable(value)) for value in (part.return_value, part.content) if value is not None
        )
    if "BinaryContent" in names:
        return _named("image" if part.is_image else "file", part.media_type)
    if "FileUrl" in names:
        return _named(part.kind.removesuffix("-url"), part.url)
    return next((_named(name.lower()) for name in ("Image", "Audio", "File") if name in names), None)
