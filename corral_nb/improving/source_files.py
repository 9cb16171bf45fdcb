"""Find the string that holds a tool's prose in a Python or JSON file, and change only the words that differ."""

from __future__ import annotations

import ast
import io
import itertools
import json
import re
import tokenize
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from corral_nb.reporting.diffs import changes
from corral_nb.tools.docstring import parse_description
from corral_nb.tools.files.json_file import read_json
from corral_nb.tools.files.python_file import read_python
from corral_nb.tools.prose import texts
from corral_nb.tools.schemas import Place
from corral_nb.tools.source_lines import Definition, docstring_node
from corral_nb.tools.tool import Tool

_TOKEN = re.compile(r"\s+|\w+|\S")
_COMMENT_OR_STRING = re.compile(
    r"""(?s)#[^\r\n]*|(?P<prefix>[rRuU]?)(?P<quote>"{3}|'{3}|"|')(?P<body>(?:\\.|[^\\])*?)(?P=quote)"""
)
_PYTHON_CHARACTER = re.compile(r"""(?s)\\(?:N\{.*?\}|x..|u.{4}|U.{8}|[0-7]{1,3}|\r\n|[\\'"abfnrtv\r\n])|.""")
_JSON_CHARACTER = re.compile(r"(?i)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.")
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
_JSON_MEMBER = re.compile(rf"(?P<key>{_JSON_STRING})(?:\s*:\s*(?P<value>{_JSON_STRING}|null))?")


class Span(NamedTuple):
    """A part of the file's text. For a description that is missing, it is empty and marks where one would go."""

    start: int
    end: int


class Character(NamedTuple):
    """One character of a string's value, which an escape may spell with several."""

    value: str
    span: Span
    prefix: str = ""
    quote: str = '"'


Edits = dict[Span, str]


class SourceFile(ABC):
    def __init__(self, data: bytes, encoding: str) -> None:
        self.text, self.encoding = data.decode(encoding, "surrogateescape"), encoding

    def edited(self, edits: Edits) -> str:
        parts, position = [], 0
        for span in sorted(edits):
            parts += [self.text[position : span.start], edits[span]]
            position = span.end
        return "".join(parts) + self.text[position:]

    def read(self, edits: Edits) -> dict[str, Tool]:
        """Every tool that the file would have after these edits."""
        with warnings.catch_warnings(action="ignore"):  # They were given when the file was first read.
            return self._tools_in(self.edited(edits))

    def locate(self) -> dict[tuple[str, Place], Span]:
        """Put a mark in each string, and see where the reader brings it: through options, `$ref`s and all."""
        found: dict[tuple[str, Place], Span] = {}
        for spans in (self._missing_descriptions(), self._descriptions()):
            marks = {f"corral-nb mark {number}": span for number, span in enumerate(spans)}
            marked = self.read({span: self._new_string(span, mark) for mark, span in marks.items()})
            for name, tool in marked.items():
                found |= {(name, place): marks[text] for place, text in texts(tool).items() if text in marks}
        return found

    def reword(self, string: Span, text: str) -> Edits:
        """The edits that make a string say this. Words, spacing and comments that stay are not touched."""
        characters = self._characters(string)
        value = "".join(character.value for character in characters)
        if not value.strip():
            return {string: self._new_string(string, text.strip())}
        first, last = len(value) - len(value.lstrip(" \t")), len(value.rstrip())
        written = [characters[token.start() : token.end()] for token in _TOKEN.finditer(value, first, last)]
        # Dedenting changes what is in a run of white space, but not where one is. So `old` lines up with `written`.
        old, new = _TOKEN.findall(parse_description(value).text.rstrip()), _TOKEN.findall(text.lstrip(" ").rstrip())
        edits: Edits = {}
        end = 0
        for is_same, run in itertools.groupby(changes(old, new), lambda change: change[0] == "same"):
            tokens = list(run)
            start, end = end, end + sum(kind != "added" for kind, _ in tokens)
            if is_same:
                continue
            added = _indented("".join(token for kind, token in tokens if kind == "added"), _margin(value))
            if end == len(old) and start and old[start - 1] in "\"'":  # It could now run into the closing quotes.
                start, added = start - 1, old[start - 1] + added
            edits |= {character.span: "" for token in written[start:end] for character in token}
            if start < end or start == 0:
                neighbour, position = written[start][0], written[start][0].span.start
            else:
                neighbour, position = written[start - 1][-1], written[start - 1][-1].span.end
            edits[Span(position, position)] = self._spell(added, neighbour, string)
        return edits

    @abstractmethod
    def _tools_in(self, text: str) -> dict[str, Tool]: ...

    @abstractmethod
    def _descriptions(self) -> Iterable[Span]: ...

    @abstractmethod
    def _missing_descriptions(self) -> Iterable[Span]: ...

    @abstractmethod
    def _characters(self, string: Span) -> list[Character]: ...

    @abstractmethod
    def _new_string(self, span: Span, text: str) -> str: ...

    @abstractmethod
    def _spell(self, text: str, neighbour: Character, string: Span) -> str:
        """The source for text that is put beside a character of a string."""


def _margin(value: str) -> str:
    """The indentation of a string's later lines."""
    return min(re.findall(r"\n([ \t]*)(?=\S)", value) or re.findall(r"\n([ \t]*)\Z", value), key=len, default="")


def _indented(text: str, margin: str) -> str:
    return re.sub(r"\n(?!\n)", f"\n{margin}", text)


class PythonFile(SourceFile):
    """`functions` names the function behind each tool that was imported, which the file need not mark as a tool."""

    def __init__(self, data: bytes, functions: dict[str, str]) -> None:
        super().__init__(data, tokenize.detect_encoding(io.BytesIO(data).readline)[0])
        self._functions, self._newline = functions, "\r\n" if "\r\n" in self.text else "\n"
        self._lines = io.StringIO(self.text, newline="").readlines()
        self._line_starts = [0, *itertools.accumulate(map(len, self._lines))]
        self._nodes = list(ast.walk(_parse(self.text)))
        self._defs = [node for node in self._nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        for function in functions.values():
            if sum(node.name == function for node in self._defs) > 1:
                raise ValueError(f"it has more than one function called {function}")

    def is_in_a_function(self, span: Span) -> bool:
        """Another file can import what is not."""
        functions = (Span(self._line_starts[_first_line(node) - 1], self._span(node).end) for node in self._defs)
        return any(function.start <= span.start < function.end for function in functions)

    def _tools_in(self, text: str) -> dict[str, Tool]:
        text = text.replace("\r\n", "\n")
        tools = {tool.name: tool for tool in read_python(_parse(text), text)}
        if not self._functions:
            return tools
        aliases = {f"imported_{number}": name for number, name in enumerate(self._functions)}
        text += "".join(f"\ntool({self._functions[name]}, name={alias!r})" for alias, name in aliases.items())
        imported = {aliases[tool.name]: tool for tool in read_python(_parse(text), text) if tool.name in aliases}
        return {name: tool for name, tool in tools.items() if name not in self._functions.values()} | imported

    def _descriptions(self) -> Iterator[Span]:
        """Docstrings, `description=` and its like in a dict, and the notes in `Annotated`. No other is edited."""
        for node in self._nodes:
            values: list[Any] = []
            if isinstance(node, Definition):
                values = [docstring_node(node)]
            elif isinstance(node, ast.AnnAssign | ast.Assign):
                target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
                values = [node.value] if ast.unparse(target) in ("purpose", "description") else []
            elif isinstance(node, ast.keyword) and node.arg in ("description", "description_override"):
                values = [node.value]
            elif isinstance(node, ast.Dict):
                members = zip(node.keys, node.values, strict=True)
                values = [value for key, value in members if getattr(key, "value", None) == "description"]
            elif isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith("Annotated"):
                values = getattr(node.slice, "elts", [])[1:]
            for value in values:
                if isinstance(value, ast.Constant) and isinstance(value.value, str):
                    yield self._span(value)

    def _missing_descriptions(self) -> Iterator[Span]:
        for node in self._defs:
            if docstring_node(node) is None:
                start = self._offset(_first_line(node.body[0]), node.body[0].col_offset)
                yield Span(start, start)

    def _offset(self, line: int, column: int) -> int:
        return self._line_starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())  # ast counts bytes.

    def _span(self, node: Any) -> Span:
        return Span(self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset))

    def _characters(self, string: Span) -> list[Character]:
        characters = []
        for part in _COMMENT_OR_STRING.finditer(self.text, *string):
            if not part["quote"]:
                continue
            pattern = re.compile("(?s).") if part["prefix"].lower() == "r" else _PYTHON_CHARACTER
            for found in pattern.finditer(self.text, *part.span("body")):
                value = found[0] if len(found[0]) == 1 else _evaluate(f"'{found[0]}'")
                if value:  # A backslash that continues the line stands for nothing.
                    characters.append(Character(value, Span(*found.span()), part["prefix"], part["quote"]))
        return characters

    def _new_string(self, span: Span, text: str) -> str:
        before = self.text[self.text.rfind("\n", 0, span.start) + 1 : span.start]
        indent = before[: len(before) - len(before.lstrip())]
        source = self._spell(_indented(text, indent), Character("", span, quote='"""'), span)
        if span.start < span.end:
            return f'"""{source}"""'
        return f'"""{source}"""' + ("; " if before.strip() else self._newline + indent)

    def _spell(self, text: str, neighbour: Character, string: Span) -> str:
        """As it is, or else with escapes, or else in a string of its own: a raw string has no escapes."""
        opening, quote = neighbour.prefix + neighbour.quote, neighbour.quote
        escaped = text.replace("\\", "\\\\").replace(quote[0], f"\\{quote[0]}")
        if len(quote) == 1:
            escaped = escaped.replace("\n", "\\n")
        for source in (text, escaped):
            can_be_saved = source.encode(self.encoding, "ignore").decode(self.encoding) == source
            has_stray_backslash = source == text and "\\" in text and neighbour.prefix.lower() != "r"
            if can_be_saved and not has_stray_backslash and _evaluate(opening + source + quote) == text:
                return source.replace("\n", self._newline)
        return f"{quote} {text!a} {opening}"


def _parse(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # Of escapes such as \d, which are the file's own affair.
        return ast.parse(source)


def _evaluate(source: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(source)
    except (SyntaxError, ValueError, TypeError):
        return None


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


class JsonFile(SourceFile):
    def __init__(self, data: bytes, path: Path) -> None:
        super().__init__(data, json.detect_encoding(data))
        self._path = path
        self._members = [member for member in _JSON_MEMBER.finditer(self.text) if member["value"]]

    def _tools_in(self, text: str) -> dict[str, Tool]:
        return {tool.name: tool for tool in read_json(text, self._path)}

    def _descriptions(self) -> list[Span]:
        return [Span(*member.span("value")) for member in self._members if member["key"] == '"description"']

    def _missing_descriptions(self) -> list[Span]:
        return [Span(member.end(), member.end()) for member in self._members if member["key"] == '"name"']

    def _characters(self, string: Span) -> list[Character]:
        if not self.text.startswith('"', string.start):
            return []
        found = _JSON_CHARACTER.finditer(self.text, string.start + 1, string.end - 1)
        return [Character(json.loads(f'"{character[0]}"'), Span(*character.span())) for character in found]

    def _new_string(self, span: Span, text: str) -> str:
        return (', "description": ' if span.start == span.end else "") + json.dumps(text)

    def _spell(self, text: str, neighbour: Character, string: Span) -> str:
        """It escapes what is not ASCII, unless the string shows that the file does not."""
        return json.dumps(text, ensure_ascii=self.text[string.start : string.end].isascii())[1:-1]
