"""Lint's checks of what prose says: defaults, other tools, and text that was never written."""

from __future__ import annotations

import difflib
import json
import math
import re
from collections.abc import Collection, Iterator
from typing import Any

from corral_nb.tools.docstring import Docstring
from corral_nb.tools.schemas import Schema, alternatives, type_of
from corral_nb.tools.tags import Issue

_STATED_DEFAULT = re.compile(
    r"""(?i)(?:\bdefaults?(?:\s+value)?(?:\s+(?:to|is)\s|\s*[:=])|[(,]\s*default\s)\s*`*"""
    r"""(?:(?P<number>-?\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?)(?![\d/:*-]|\.\d)(?P<unit>\s?[a-z%])?"""
    r"""|(?P<quote>["'])(?P<text>[^"'\n]*)(?P=quote)|(?P<word>[\w-]+)(?=`|[.,;)]?\s*(?:[\[\n)]|$)|[.,;]\s))"""
)
_UNIT_RATIOS = (60, 100, 1000, 1024, 3600, 60_000, 86_400, 1000**2, 1024**2)  # "5 minutes" may well be 300.
_MENTION = re.compile(
    r"(?i:\b(?P<verb>call(?:ing)?|invoke|us(?:e|ing)|run|see|try|after|before|from|by|with)\s+(?:the\s+)?)?"
    r"(?<![\w./=\"'-])(?P<tick>`?)(?P<name>[a-z][a-zA-Z0-9]*(?:[_-][a-zA-Z0-9]+)*)(?![\w/=]|\.\w)"
    r"(?P<called>\()?`?(?P<tool>\s+tool\b)?"
)
_PLACEHOLDER = re.compile(
    r"(?m)(?:^|[\].:] ) *(?P<mark>TODO|TBD|FIXME|XXX|\.\.\.(?=\s*\Z))(?=:|\.?\s*(?:$|\[)|\s+(?!or\b|and\b)[a-z(])"
    r"|(?P<words>(?i:lorem ipsum|description (?:goes )?here)|\b_(?:summary|description)_\b|\[(?:summary|description)\])"
)


def wrong_default(doc: Docstring, pieces_of: str, name: str, parameters: Schema) -> Iterator[Issue]:
    """A default that the argument's prose states, and that its schema contradicts."""
    pieces = [piece for piece in doc.pieces if piece.arguments == (pieces_of,)]
    node = parameters["properties"][name]
    for match in _STATED_DEFAULT.finditer(doc.text, pieces[0].start, pieces[-1].end) if pieces else ():
        choices = [value for option in alternatives(node, parameters) for value in option.get("enum", ())]
        stated = _stated_value(match, choices)
        if stated is None:
            continue
        if "default" not in node and name in parameters["required"]:
            fact = "it is required"
        elif _contradicts(stated, node.get("default"), has_unit=bool(match["unit"])):
            fact = f"its default is {json.dumps(node['default'], ensure_ascii=False)}"
        else:
            continue
        said = match["number"] or match["word"] or json.dumps(match["text"], ensure_ascii=False)
        yield Issue(match.start(), "wrong-default", f"{name} is said to default to {said}, but {fact}.")


def _stated_value(match: re.Match[str], choices: list[Any]) -> Any:
    if match["number"]:
        return float(match["number"].replace(",", ""))
    if match["word"]:  # Any other word, such as "today", describes the default and does not spell it.
        return match["word"] if match["word"] in choices else {"true": True, "false": False}.get(match["word"].lower())
    return match["text"]


def _contradicts(stated: Any, actual: Any, *, has_unit: bool) -> bool:
    """A default of None stands for one that the body works out, which the prose may rightly state."""
    if type_of(actual) in ("integer", "number") and isinstance(stated, float):
        ratios = (1, *_UNIT_RATIOS) if has_unit else (1,)
        return not any(math.isclose(stated * ratio, actual) or math.isclose(actual * ratio, stated) for ratio in ratios)
    return type(stated) is type(actual) and str(stated).lower() != str(actual).lower()


def unknown_tools(doc: Docstring, tools: Collection[str], other_words: Collection[str]) -> Iterator[Issue]:
    """Names that are plainly meant as tools. `other_words` are the arguments and allowed values."""
    for piece in doc.pieces:
        if piece.section in (None, "examples", "args_examples", "syntactical", "args_syntactical") or piece.is_tag:
            continue
        for match in _MENTION.finditer(doc.text, piece.start, piece.end):
            name, is_code = match["name"], bool(re.search(r"_|[a-z][A-Z]", match["name"]) or match["tick"])
            if name in tools or name in other_words or not (is_code or "-" in name):
                continue
            if not (match["verb"] or match["tool"] or piece.section == "workflow"):
                continue
            close = difflib.get_close_matches(name, tools, n=1, cutoff=0.8)
            first_word = re.split(r"[_-]", name)[0]
            is_akin = "_" in name and any(tool.startswith(f"{first_word}_") for tool in tools)
            is_call = (match["verb"] or "").lower() in ("call", "calling", "invoke") or match["called"] or match["tool"]
            is_directed = (match["verb"] or "").lower() not in ("from", "by", "with")
            if (is_code and is_call) or close or (is_akin and is_directed):
                hint = f" Did you mean {close[0]}?" if close else ""
                yield Issue(match.start("name"), "unknown-tool", f"{name} is mentioned, but is no tool here.{hint}")


def placeholders(doc: Docstring) -> Iterator[Issue]:
    for match in _PLACEHOLDER.finditer(doc.text):
        start, word = (match.start("mark"), match["mark"]) if match["mark"] else (match.start(), match["words"])
        section = next(piece.section for piece in doc.pieces if piece.end > start)
        if section not in ("examples", "args_examples"):
            yield Issue(start, "placeholder", f"{word!r} looks like a placeholder. Write the text, or remove it.")
