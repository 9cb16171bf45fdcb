"""The four call formats."""

from __future__ import annotations

from typing import Any

from corral_nb.agent.formats.base import Format
from corral_nb.agent.formats.json_format import JSONFormat
from corral_nb.agent.formats.native import NativeFormat
from corral_nb.agent.formats.react import ReActFormat
from corral_nb.agent.formats.reply import Reply
from corral_nb.agent.formats.xml import XMLFormat
from corral_nb.tools.tool import as_tools

FORMATS: dict[str, Format] = {
    format.name: format for format in (NativeFormat(), JSONFormat(), ReActFormat(), XMLFormat())
}


def get_format(name: str) -> Format:
    try:
        return FORMATS[str(name).strip().lower()]
    except KeyError:
        raise ValueError(f"No format {name!r}. Choose from: {', '.join(FORMATS)}.") from None


def parse_reply(text: str | dict[str, Any], tools: Any, format: str) -> Reply:
    """Read a model's reply as a trial would. For the native format, give the whole assistant message."""
    message = text if isinstance(text, dict) else {"content": text}
    return get_format(format).read(message, {tool.name: tool for tool in as_tools(tools)})
