"""The xml format: `<tool><request>name</request><field>...</field></tool>`.

No XML library reads it: they refuse the usual slips, and turn CRLF into LF even inside CDATA.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

from corral_nb.agent.formats.coerce import NO_READING, coerce, from_text
from corral_nb.agent.formats.prompted import PromptedFormat
from corral_nb.agent.formats.reply import Reply, Unreadable, check_depth
from corral_nb.suites.task import Call
from corral_nb.tools import spans
from corral_nb.tools.levels import Level
from corral_nb.tools.schemas import Schema, alternatives, member_schema
from corral_nb.tools.spans import Text
from corral_nb.tools.tool import Tool

_CDATA = "<![CDATA["
_REQUEST = re.compile(r"<request>([^<]*+)</request>")
_SPACE = re.compile(r"\s*+")
_ENTITIES = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
_REFERENCE = re.compile(r"&(?:(lt|gt|amp|quot|apos)|#([0-9]{1,7})|#x([0-9a-fA-F]{1,6}));")
_CUT_OFF = "is never closed; the call may be cut off."


class XMLFormat(PromptedFormat):
    name = "xml"
    instructions = (
        "To call a tool, reply with only a <tool> element that has the tool's name in <request> and one element for "
        "each argument. Write a list as <item> elements and an object as one element for each key, or either as "
        "JSON. To make several calls, write one <tool> for each. Then stop and wait for the result. When you have "
        "the final answer, reply with that alone and no call."
    )
    opener = r"(?-i:<tool\s*+>|<request>|</tool>|<(?:t|to|too|tool)?\Z)"
    mention = re.compile(r"(?:<tool>(?:</tool>)?+|<request>(?![^<]*+</request>))(?=\s*+[^<{\s])|</tool>")

    def show(self, tool: Tool, level: Level) -> Text:
        notes = [
            f"Write {name} exactly as it is, with no escaping, inside CDATA: <{name}>{_CDATA}...]]></{name}>"
            for name in sorted(tool.verbatim)
        ]
        text = super().show(tool, level)
        return spans.of_tool(tool.name, spans.join("\n", [text, *notes])) if notes else text

    def write_call(self, call: Call, tool: Tool | None) -> str:
        verbatim = tool.verbatim if tool else ()
        fields = [f"<{name}>{_write(value, name in verbatim)}</{name}>" for name, value in call.arguments.items()]
        return "\n".join(["<tool>", f"<request>{call.name}</request>", *fields, "</tool>"])

    def read_at(self, text: str, start: int, tools: Mapping[str, Tool], reply: Reply) -> int:
        opening = _opening([]).match(text, start)
        request = _REQUEST.search(text, start)
        if not opening or opening["name"] != "tool" or not request:
            raise Unreadable("A call is a <tool> element with the tool's name in <request>.")
        name = request[1].strip()
        reader = _Reader(text, opening.end(), tools.get(name), reply.repairs)
        reply.calls.append(Call(name, reader.call(name)))
        return reader.position


def _opening(schemas: Iterable[Schema]) -> re.Pattern[str]:
    """An element's opening tag. Real schemas also name fields `$top` or `page size`, and the prompt shows those."""
    declared = [re.escape(name) for schema in schemas for name in schema.get("properties", {})]
    names = "|".join([r"[^\W\d][\w.-]*+", *declared])
    return re.compile(rf"\s*+<(?P<name>{names})\s*+(?P<empty>/)?>")


def _write(value: Any, verbatim: bool) -> str:
    if not isinstance(value, str):
        return escape(json.dumps(value, ensure_ascii=False), quote=False)
    could_be_misread = value != value.strip() or not value or from_text(value, [{}], []) is not NO_READING
    if verbatim or could_be_misread:
        return _CDATA + value.replace("]]>", f"]]]]>{_CDATA}>") + "]]>"
    return escape(value, quote=False)


def _unescape(match: re.Match[str]) -> str:
    if match[1]:
        return _ENTITIES[match[1]]
    code = int(match[2]) if match[2] else int(match[3], 16)
    return chr(code) if code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else match[0]


class _Reader:
    """Reads one call. The schema says whether `<b>` inside a field is a child or the field's own text."""

    def __init__(self, text: str, position: int, tool: Tool | None, repairs: list[str]) -> None:
        self.text, self.position, self.repairs = text, position, repairs
        self.root = tool.parameters if tool else {}
        self.verbatim = tool.verbatim if tool else frozenset()

    def call(self, name: str) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        named, element = False, _opening([self.root])
        while opening := self.take(element):
            key = opening["name"]
            if key == "request" and not named:
                named = str(self.value(opening, {"type": "string"}, 1)) == name
            elif key == "arguments" and key not in self.root.get("properties", {}):
                self.repairs.append("call_shape")
                wrapped = self.value(opening, {**self.root, "type": "object"}, 0)
                if not isinstance(wrapped, dict):
                    raise Unreadable("Write one element for each argument.")
                for inner, value in wrapped.items():
                    _put(arguments, inner, value)
            else:
                _put(arguments, key, self.value(opening, member_schema(self.root, key), 1))
        self.close("tool")
        if not named:
            raise Unreadable("The call names no tool in <request>.")
        return arguments

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.position):
            self.position = match.end()
        return match

    def close(self, name: str) -> None:
        if not self.take(re.compile(rf"\s*+</{re.escape(name)}\s*+>")):
            raise Unreadable(f"<{name}> holds text outside its elements, or {_CUT_OFF}")

    def value(self, opening: re.Match[str], node: Any, depth: int) -> Any:
        check_depth(depth)
        name, options = opening["name"], alternatives(node, self.root)
        kinds = {option.get("type") for option in options}
        verbatim = depth == 1 and name in self.verbatim
        if opening["empty"]:
            return self.typed("", options, verbatim, depth)
        if kinds & {"array", "object", None} and not verbatim and _opening(options).match(self.text, self.position):
            return self.children(name, options, depth)
        start = self.position
        self.take(_SPACE)
        if self.text.startswith(_CDATA, self.position):
            text = self.cdata(name)
            return text if kinds & {"string", None} else self.typed(text, options, False, depth)
        closer = re.compile(rf"</{re.escape(name)}\s*+>").search(self.text, start)
        if not closer:
            raise Unreadable(f"<{name}> {_CUT_OFF}")
        raw, self.position = self.text[start : closer.start()], closer.end()
        if _CDATA in raw or "</tool>" in raw:
            raise Unreadable(f"It is not clear where <{name}> ends. Put its whole text inside one CDATA section.")
        is_escaped = "<" not in raw and "&" not in _REFERENCE.sub("", raw)
        if not is_escaped:
            self.repairs.append("unescaped_markup")
        if not verbatim:
            raw = raw.strip()
        return self.typed(
            _REFERENCE.sub(_unescape, raw) if is_escaped or not verbatim else raw, options, verbatim, depth
        )

    def cdata(self, name: str) -> str:
        """The text up to the `]]>` that ends the element. Code such as `a[b[0]]>2` holds earlier ones."""
        parts = []
        ending = re.compile(rf"\]\]>(?:{re.escape(_CDATA)}|(?P<last>\s*+</{re.escape(name)}\s*+>))")
        self.position += len(_CDATA)
        while end := ending.search(self.text, self.position):
            parts.append(self.text[self.position : end.start()])
            self.position = end.end()
            if "]]>" in parts[-1]:
                if re.search(r"\]\]>\s*+</?\w+>", parts[-1]):  # It may have run on into another field or call.
                    raise Unreadable(f"It is not clear where <{name}> ends. Close it straight after its CDATA.")
                self.repairs.append("cdata_end_in_text")
            if end["last"]:
                return "".join(parts)
        raise Unreadable(f"The CDATA in <{name}> {_CUT_OFF}")

    def typed(self, text: str, options: list[Schema], verbatim: bool, depth: int) -> Any:
        """XML has only text, so giving it the schema's type is no repair."""
        kinds = {option.get("type") for option in options}
        takes_text = bool(kinds & {"string", None})
        if verbatim and takes_text and (text != "null" or "null" not in kinds):
            return text
        if not text.strip() and not takes_text:
            empty_values: dict[str, Any] = {"array": [], "object": {}, "null": None}
            return next((empty for kind, empty in empty_values.items() if kind in kinds), text)
        repairs: list[str] = []
        value = from_text(text, options, repairs)
        if value is NO_READING or (repairs and takes_text):
            return text
        self.repairs += repairs
        return coerce(value, {"anyOf": options}, self.root, self.repairs, depth)

    def children(self, name: str, options: list[Schema], depth: int) -> Any:
        arrays = [option for option in options if option.get("type") in ("array", None)]
        objects = [option for option in options if option.get("type") in ("object", None)]
        items: list[Any] = []
        fields: dict[str, Any] = {}
        element = _opening(objects)
        while opening := self.take(element):
            key = opening["name"]
            if arrays and not fields and (key == "item" or not objects):
                if key != "item":
                    self.repairs.append("call_shape")
                node = {"anyOf": [member_schema(option, len(items)) for option in arrays]}
                items.append(self.value(opening, node, depth + 1))
            else:
                node = {"anyOf": [member_schema(option, key) for option in objects]}
                _put(fields, key, self.value(opening, node, depth + 1))
        self.close(name)
        if items and fields:
            raise Unreadable(f"<{name}> mixes <item> with other elements.")
        return items or fields


def _put(fields: dict[str, Any], key: str, value: Any) -> None:
    if key in fields:  # Even equal values: the model may have meant a list.
        raise Unreadable(f"<{key}> is given twice.")
    fields[key] = value
