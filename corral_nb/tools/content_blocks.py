"""A message or a tool's result that comes in blocks, as text. In a result, other data is only named."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import pydantic_core

from corral_nb.lookup import framework_classes, look_up

_INLINE_DATA = re.compile(r"data:([\w.+-]+/[\w.+-]+)")
TEXT_TYPES = ("text", "input_text", "output_text")


class ToolError(Exception):
    """A tool reported a failure in its result. It becomes an observation, as any exception does."""


def text_of(content: Any, *, every_part: bool = False) -> str:
    """A message's content as text. Of a list of parts, those of other types, such as reasoning, need `every_part`."""
    if isinstance(content, list):
        parts = [part if isinstance(part, Mapping) else {"text": part} for part in content]
        said = [part for part in parts if every_part or part.get("type", "text") in TEXT_TYPES]
        return "".join(part.get("text") or "" for part in said)
    if not isinstance(content, str | None):
        raise TypeError(f"A message's content is text or a list of parts, not {type(content).__name__}.")
    return content or ""


def readable(result: Any, *, has_dict_blocks: bool = False) -> Any:
    """Text for a framework's result object, or a list with some. Any other result comes back as it is.

    LangChain and OpenAI Agents also take a dict for a block. From any other tool, a dict is data.
    """
    parts = list(result) if isinstance(result, list | tuple) else [result]
    texts = [
        dict_block_text(part) if has_dict_blocks and isinstance(part, Mapping) else _object_text(part) for part in parts
    ]
    if all(text is None for text in texts):
        return result
    return "\n".join(plain_text(part) if text is None else text for part, text in zip(parts, texts, strict=True))


def plain_text(value: Any) -> str:
    return value if isinstance(value, str) else pydantic_core.to_json(value, fallback=str).decode()


def placeholder(kind: str, *details: Any) -> str:
    """What stands for data that is no text, as in `[image: image/png]`."""
    about = ", ".join(str(detail) for detail in details if detail)
    return f"[{kind}: {about}]" if about else f"[{kind}]"


def dict_block_text(block: Mapping[str, Any]) -> str | None:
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
    return placeholder(kind.removesuffix("_url"), fields.get("filename"), media_type)


def _object_text(part: Any) -> str | None:
    if not framework_classes(type(part)):
        return None
    text = look_up("framework result")(part)
    return look_up("mcp result")(part) if text is None else text
