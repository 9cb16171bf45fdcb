"""Give tools and arguments new names in a schema and in prose, where a name is not just a plain word."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from corral_nb.tools import spans
from corral_nb.tools.schemas import IN_PLACE, Schema, map_children, transform, walk
from corral_nb.tools.spans import MARKUP, Span, Text

_CODE = re.compile(r"[_\d.$-]|[a-z][A-Z]")  # No plain word has these.
_UNSPACED = "\u0e00-\u0eff\u3041-\u9fff\uac00-\ud7af"  # Thai, Japanese, Chinese and Korean set no space around a name.
_LETTER = rf"[^\W{_UNSPACED}]"
_CALL = re.compile(rf"((?:{_LETTER}|[.-])++|[{_UNSPACED}]++)\((?:[^()]|\([^()]*+\))*+\)")
_BRACKET = re.compile(r"""(?:(?<![\w-])(?P<key>[\w-]++)["']?\s*[=:]\s*\w*+)?(?P<opens>[({[])|[)}\]]""", re.ASCII)
# What marks a plain word as a name: a pattern for the text before it, and one for the text after it.
_AMID_UNSPACED = (rf"[{_UNSPACED}] ?", rf"(?! ?{_LETTER})")  # There a lone Latin word is no plain one.
_TOOL_MARKS = [
    ("`", "`"),
    ("", r"\((?!e?s\))|\s+(?:tool|function)\b"),
    (r"""(?:name|tool)["']?: *["']|<request>|<action>""", ""),
    (r"(?i:\b(?:call|calling|invoke|invoking)) ", ""),
    (r"(?i:\b(?:use|using|run|see|try)) ", r"[.,;:)]|\s*$|\s+(?:first|instead|to|before|after|for|with|if|when)\b"),
]
_ARGUMENT_MARKS = [
    ("`", "`"),
    ("", r" ?=|\s+(?:argument|parameter)s?\b"),
    ("[\"']", "[\"'] *:"),
    ("</?", ">"),
    (r"(?i:\b(?:argument|parameter)) [\"']?", r"[\"'.,;:)]|\s*$"),
]


class Renames:
    """`tools` maps a tool's real name to its new one, and `arguments` does so for each tool's arguments."""

    def __init__(
        self, rename: Mapping[str, str], tool_names: Collection[str], parameters: Mapping[str, Schema] | None = None
    ) -> None:
        """With each tool's `parameters`, an argument is told from a nested field of the same name."""
        self._parameters = parameters or {}
        self.tools: dict[str, str] = {}
        self.arguments: dict[str, dict[str, str]] = {}
        for old, new in rename.items():
            tool, _, argument = old.rpartition(".")
            if old in tool_names or not tool:
                self.tools[old] = new
            else:
                self.arguments.setdefault(tool, {})[argument] = new
        names = {*rename, *(name for renamed in self.arguments.values() for name in renamed)}
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        # A part of a longer name, of a path or of a file's name is no mention.
        self._mention = re.compile(
            rf"(?<!{_LETTER}|[.$-])(?<![^<]/)(?:{longest_first})(?!{_LETTER}|[/-]|\.(?:py|js|md|txt|json)(?!{_LETTER}))"
        )

    def tool(self, name: str) -> str:
        return self.tools.get(name, name)

    def argument(self, tool: str, name: str) -> str:
        return self.arguments.get(tool, {}).get(name, name)

    def in_schema(self, tool: str, schema: Schema) -> Schema:
        """A rendered schema of the tool with this real name."""

        def with_prose(node: Schema) -> Schema:
            if "description" in node:
                node["description"] = self._in_text(tool, node["description"])
            return node

        parameters = transform(self.in_parameters(tool, schema["parameters"]), with_prose)
        return with_prose({**schema, "name": self.tool(tool), "parameters": parameters})

    def in_parameters(self, tool: str, node: Schema) -> Schema:
        """The names of the arguments, wherever the schema lists them. The fields of a nested object stay."""

        def renamed(names: Any) -> Any:
            if isinstance(names, dict):
                return {self.argument(tool, name): value for name, value in names.items()}
            return [self.argument(tool, name) for name in names]

        node = map_children(
            node, lambda place, child: self.in_parameters(tool, child) if place[0] in IN_PLACE else child
        )
        for key in node.keys() & {"properties", "required", "propertyOrdering", "dependentSchemas"}:
            node[key] = renamed(node[key])
        if "dependentRequired" in node:
            node["dependentRequired"] = {
                key: renamed(names) for key, names in renamed(node["dependentRequired"]).items()
            }
        if isinstance(node.get("examples"), list):
            node["examples"] = [renamed(item) if isinstance(item, dict) else item for item in node["examples"]]
        return node

    def _in_text(self, tool: str, text: Text) -> Text:
        def renamed(span: Span) -> str:
            if span.section == MARKUP and span.argument:  # An entry under `Args:`.
                return self._mention.sub(lambda match: self.argument(tool, match[0]), span.text)
            return self.in_prose(span.text, tool, fields=self._fields_described(tool, span))

        return spans.concat(span._replace(text=renamed(span)) for span in text.spans)

    def _fields_described(self, tool: str, span: Span) -> set[str]:
        """The nested fields of the argument, or of the recursive type, that this text is about."""
        parameters = self._parameters.get(tool, {})
        if "$defs" in span.place:
            nodes = list(parameters.get("$defs", {}).values())
        else:
            nodes = [parameters.get("properties", {}).get(span.argument.partition(".")[0], {})]
        fields = {name for node in nodes for _, inner in walk(node) for name in inner.get("properties", ())}
        return fields - {span.argument}

    def _is_in_a_value(self, tool: str, before: str, call: re.Match[str] | None) -> bool:
        """Whether an example has opened the value of one of the tool's arguments, and not closed it yet."""
        arguments = self._parameters.get(tool, {}).get("properties", {})
        opened: list[re.Match[str]] = []
        for bracket in _BRACKET.finditer(before, call.end(1) + 1 if call else 0):
            opened = [*opened, bracket] if bracket["opens"] else opened[:-1]
        is_by_position = bool(call and opened and before[call.end(1) + 1 : opened[0].start()].rstrip().endswith(","))
        return is_by_position or any(bracket["key"] in arguments for bracket in opened)

    def in_prose(self, text: str, tool: str = "", *, fields: Collection[str] = ()) -> str:
        """An argument is the one of the call that it stands in, or else of `tool`, whose documentation this is.

        Outside a call, a name among `fields` means that nested field, which keeps its name.
        """

        def new_name(match: re.Match[str]) -> str:
            name, before, after = match[0], text[max(match.start() - 20, 0) : match.start()], text[match.end() :]
            owner, _, argument = name.rpartition(".")
            if name not in self.tools and argument in self.arguments.get(owner, {}):
                return f"{self.tool(owner)}.{self.argument(owner, argument)}"
            enclosing = [call for call in calls if call.end(1) < match.start() < call.end()]
            if enclosing and before.endswith(('"', "'")) and not re.match("[\"'] *:", after):
                return name  # A value in an example.
            call = enclosing[0] if enclosing else None
            owner = call[1] if call else tool
            is_argument = name in self.arguments.get(owner, {}) and not after.startswith("(")
            if is_argument and _is_marked(name, before, after, _ARGUMENT_MARKS):
                is_field = (name in fields and not call) or self._is_in_a_value(owner, text[: match.start()], call)
                return name if is_field else self.argument(owner, name)
            is_keyword = after.startswith("=")
            return self.tool(name) if not is_keyword and _is_marked(name, before, after, _TOOL_MARKS) else name

        if not (self.tools or self.arguments) or not self._mention.search(text):
            return text
        calls = list(_CALL.finditer(text))
        return self._mention.sub(new_name, text)


def _is_marked(name: str, before: str, after: str, marks: list[tuple[str, str]]) -> bool:
    marks = [*marks, _AMID_UNSPACED] if name.isascii() else marks
    is_in_context = any(re.search(rf"(?:{ahead})\Z", before) and re.match(behind, after) for ahead, behind in marks)
    return is_in_context or bool(_CODE.search(name))
