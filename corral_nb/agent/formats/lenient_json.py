"""Read JSON with the slips that have one reading. A value that was cut off is never completed."""

from __future__ import annotations

import contextlib
import json
import math
import re
from typing import Any

from corral_nb.agent.formats.reply import MAX_DEPTH, Unreadable, check_depth

# Possessive quantifiers keep a failed match linear.
_TOKEN = re.compile(
    r"""\s*+(?:(?P<string>"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')|(?P<mark>[][{}:,])|(?P<word>[\w.+-]++))""",
    re.DOTALL,
)
_ESCAPE = re.compile(r'\\(u[0-9a-fA-F]{4}|.)|"', re.DOTALL)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_CUT_OFF = re.compile(r"""\s*+(?:["']|\Z)""")


class BadJSON(Unreadable):
    def __init__(self, message: str, end: int, cut_off: bool = False) -> None:
        super().__init__(message)
        self.end, self.cut_off = end, cut_off


def read_json(text: str, start: int, repairs: list[str]) -> tuple[Any, int]:
    """Return the value at `start` and where it ends. Repairs are noted only if the value is read."""
    tokens: list[str] = []
    made: list[str] = []
    depth, position = 0, start
    while not tokens or depth > 0:
        match = _TOKEN.match(text, position)
        if not match:
            if _CUT_OFF.match(text, position):
                raise BadJSON("The JSON is cut off, or a quote or bracket is not closed.", len(text), cut_off=True)
            raise BadJSON(f"The JSON is not valid near {text[position : position + 20].strip()!r}.", position)
        token, position = match[str(match.lastgroup)], match.end()
        if match.lastgroup == "string":
            token = _string(token, made, position)
        elif token in _PYTHON_WORDS:
            token = _PYTHON_WORDS[token]
            made.append("python_literal")
        elif token in "{[":
            check_depth(depth := depth + 1)
        elif token in "}]":
            depth -= 1
            if tokens[-1:] == [","] and tokens[-2] not in "{[,":
                tokens.pop()
                made.append("trailing_comma")
        elif token == ":" and tokens and tokens[-1].isidentifier():
            tokens[-1] = f'"{tokens[-1]}"'
            made.append("unquoted_key")
        tokens.append(token)
    try:
        value = _DECODER.decode(" ".join(tokens))
    except ValueError as error:
        raise BadJSON(f"The JSON is not valid: {getattr(error, 'msg', error)}.", position) from None
    repairs += made
    return value, position


def read_whole_json(text: str, repairs: list[str]) -> Any:
    if text.count("{") + text.count("[") <= MAX_DEPTH:
        with contextlib.suppress(ValueError):  # Most JSON needs no repair, and this is many times quicker.
            return _STRICT_DECODER.decode(text)
    made: list[str] = []
    value, end = read_json(text, 0, made)
    if text[end:].strip():
        raise BadJSON("Other text follows the JSON.", end)
    repairs += made
    return value


def _string(token: str, repairs: list[str], end: int) -> str:
    """The token as a valid JSON string."""
    body = token[1:-1]
    escapes = {match[1] for match in _ESCAPE.finditer(body) if match[1]}
    invalid = {escape for escape in escapes if len(escape) == 1 and escape not in "\"\\/bfnrt'"}
    if invalid and (escapes - invalid - {'"', "'"} or (token[0] == "'" and invalid & set("xuUav01234567\n"))):
        # In "data\new\ui.txt", \n may be a newline or a folder.
        raise BadJSON("A string has backslashes with two readings. Write each backslash as two.", end)
    found = {
        "python_literal": token[0] == "'",
        "invalid_escape": bool(invalid) or (token[0] == '"' and "'" in escapes),
        "unescaped_newline": bool(re.search(r"[\x00-\x1f]", body)),
    }
    repairs += [name for name, present in found.items() if present]

    def mend(match: re.Match[str]) -> str:
        if match[1] == "'":
            return "'"
        is_bare_quote = match[1] is None
        return f"\\{match[0]}" if is_bare_quote or match[1] in invalid else match[0]

    return f'"{_ESCAPE.sub(mend, body)}"'


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key[:50]} has two different values")
    return found


def _finite(word: str) -> float:
    if not math.isfinite(number := float(word)):
        raise ValueError(f"{word[:20]} is no finite number")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite, strict=False)
_STRICT_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
