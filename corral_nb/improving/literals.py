"""Find the string that holds a tool's prose in a Python or JSON file, and spell another in its place."""

from __future__ import annotations

import ast
import difflib
import io
import itertools
import json
import re
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from corral_nb.sources.json_file import read_json
from corral_nb.tools.docstring import parse_description
from corral_nb.tools.lines import Definition, docstring_node
from corral_nb.tools.prose import DOCSTRING, texts
from corral_nb.tools.schemas import Place
from corral_nb.tools.signature import underlying
from corral_nb.tools.tool import Tool

_QUOTED = re.compile(r"""(?s)(?P<prefix>[rRuU]?)(?P<quote>"{3}|'{3}|"|')(?P<body>.*)(?P=quote)""")
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
_JSON_MEMBER = re.compile(rf"(?P<key>{_JSON_STRING})(?:\s*:\s*(?P<value>{_JSON_STRING}|null))?")


class Literal(NamedTuple):
    """A span of the file's text. It is empty where a description is missing, and one would go."""

    start: int
    end: int
    value: str = ""


def _dedented(value: str) -> str:
    return parse_description(value).text


def _holds(literal: Literal, tool: Tool, place: Place) -> bool:
    return _dedented(literal.value).strip() == texts(tool)[place].strip()


class PythonFile:
    def __init__(self, data: bytes) -> None:
        self.encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        self.text = data.decode(self.encoding)
        self._lines = io.StringIO(self.text, newline="").readlines()
        self._starts = [0, *itertools.accumulate(map(len, self._lines))]
        self._newline = "\r\n" if "\r\n" in self.text else "\n"
        self._tree = _parse(self.text)

    def find(self, tool: Tool, place: Place) -> Literal | None:
        """The one description with this text in the tool's definition, or failing any, in the file."""
        definitions = _definitions_of(tool, self._tree)
        if place == DOCSTRING and not tool.docstring and len(definitions) == 1:
            (definition,) = definitions
            if not isinstance(definition, ast.ClassDef) and docstring_node(definition) is None:
                return self._room_in(definition)
        for scopes in (definitions, [self._tree]):
            literals = {self._literal(node) for scope in scopes for node in _descriptions(scope)}
            if found := [each for each in literals if _holds(each, tool, place)]:
                return found[0] if len(found) == 1 else None
        return None

    def _offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())  # ast counts bytes.

    def _literal(self, node: Any) -> Literal:
        start, end = self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)
        return Literal(start, end, node.value)

    def _room_in(self, definition: Definition) -> Literal:
        start = self._offset(_first_line(definition.body[0]), definition.body[0].col_offset)
        return Literal(start, start)

    def spellings(self, literal: Literal, text: str) -> Iterator[tuple[str, str]]:
        """Sources for a text, each with its value: in the old one's quotes and lines, in new ones, and on one line."""
        before = self.text[self.text.rfind("\n", 0, literal.start) + 1 : literal.start]
        indent, after = before[: len(before) - len(before.lstrip())], ""
        if literal.start == literal.end:
            after = "; " if before.strip() else self._newline + indent
        old = _dedented(literal.value)
        new = old[: len(old) - len(old.lstrip())] + text.strip() + old[len(old.rstrip()) :]
        sources = [self._quoted(new.split("\n"), {}, "", '"""', indent), ascii(text)]
        if quoted := _QUOTED.fullmatch(self.text[literal.start : literal.end]):
            sources[:0] = self._in_place(quoted, old.split("\n"), new.split("\n"), indent)
        for source in sources:
            try:
                source.encode(self.encoding)
                value = ast.literal_eval(_parse(source, mode="eval"))
            except (SyntaxError, ValueError):
                continue
            if isinstance(value, str):
                yield source + after, value

    def _in_place(self, quoted: re.Match[str], old: list[str], new: list[str], indent: str) -> list[str]:
        """Lines that did not change keep their bytes. That takes a source with a line for each of the text's."""
        written = quoted["body"].split(self._newline)
        if len(written) != len(old):
            return []
        blocks = difflib.SequenceMatcher(None, old, new, False).get_matching_blocks()
        kept = {to + step: written[start + step] for start, to, size in blocks for step in range(size)}
        kept = {index: line for index, line in kept.items() if index or old[0] == new[0]}
        outermost = (line for line, text in zip(written[1:], old[1:], strict=True) if text[:1].strip())
        indent = next((line[: len(line) - len(line.lstrip())] for line in outermost), indent)
        return [self._quoted(new, kept, quoted["prefix"], quoted["quote"], indent)]

    def _quoted(self, lines: list[str], kept: dict[int, str], prefix: str, quote: str, indent: str) -> str:
        written = []
        for index, line in enumerate(lines):
            is_last = index == len(lines) - 1
            if prefix.lower() != "r":
                closes = rf"(?={quote}){quote[0]}|{quote[0]}\Z" if is_last else rf"(?={quote}){quote[0]}"
                line = re.sub(rf"\\|{closes}", r"\\\g<0>", line)
            written.append(kept.get(index, indent + line if index and (line or is_last) else line))
        return f"{prefix}{quote}{self._newline.join(written)}{quote}"


def _parse(source: str, mode: str = "exec") -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of escapes such as \d, which are the file's own affair.
        return ast.parse(source, mode=mode)


def _definitions_of(tool: Tool, tree: ast.AST) -> list[Definition]:
    definitions = [node for node in ast.walk(tree) if isinstance(node, Definition)]
    if not tool.source_lines:
        return [node for node in definitions if node.name == underlying(tool.function).__name__]
    around = [node for node in definitions if _first_line(node) <= tool.source_lines[0] <= (node.end_lineno or 0)]
    return around[-1:]  # The innermost.


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _descriptions(scope: ast.AST) -> Iterator[ast.Constant]:
    """Docstrings, `description=` and its like in a dict, and the notes in `Annotated`. No other string is edited."""
    for node in ast.walk(scope):
        found: list[Any] = []
        if isinstance(node, Definition):
            found = [docstring_node(node)]
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            found = [node.value] if ast.unparse(target) in ("purpose", "description") else []
        elif isinstance(node, ast.keyword) and node.arg == "description":
            found = [node.value]
        elif isinstance(node, ast.Dict):
            members = zip(node.keys, node.values, strict=True)
            found = [value for key, value in members if getattr(key, "value", None) == "description"]
        elif isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith("Annotated"):
            found = getattr(node.slice, "elts", [])[1:]
        yield from (each for each in found if isinstance(each, ast.Constant) and isinstance(each.value, str))


class JsonFile:
    def __init__(self, data: bytes, path: Path) -> None:
        self._path, self.encoding = path, json.detect_encoding(data)
        self.text = data.decode(self.encoding, "surrogateescape")
        members = [each for each in _JSON_MEMBER.finditer(self.text) if each["value"]]
        described = [each for each in members if each["key"] == '"description"']
        self._found = {
            **self._trace([Literal(each.end(), each.end()) for each in members if each["key"] == '"name"']),
            **self._trace([Literal(*each.span("value"), json.loads(each["value"]) or "") for each in described]),
        }

    def _trace(self, literals: list[Literal]) -> dict[tuple[str, Place], Literal]:
        """Put a mark in each literal, and see where the reader brings it: through wrappers, `$ref`s and all."""
        marks, parts, position = {f"\N{PILCROW SIGN}{index}": each for index, each in enumerate(literals)}, [], 0
        for mark, literal in marks.items():
            parts += [self.text[position : literal.start], next(self.spellings(literal, mark))[0]]
            position = literal.end
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They were given when the file was first read.
            tools = read_json("".join([*parts, self.text[position:]]), self._path)
        found = {(tool.name, place): text for tool in tools for place, text in texts(tool).items()}
        return {where: marks[text] for where, text in found.items() if text in marks}

    def find(self, tool: Tool, place: Place) -> Literal | None:
        literal = self._found.get((tool.name, place))
        return literal if literal and _holds(literal, tool, place) else None

    def spellings(self, literal: Literal, text: str) -> Iterator[tuple[str, str]]:
        """It escapes what is not ASCII, unless the old one shows that the file does not."""
        key = ', "description": ' if literal.start == literal.end else ""
        yield key + json.dumps(text, ensure_ascii=self.text[literal.start : literal.end].isascii()), text
