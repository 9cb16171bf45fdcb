"""Find what would spoil a study of these tools before it is paid for."""

from __future__ import annotations

import ast
import difflib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from corral_nb.tools.levels import ToolVerbosity
from corral_nb.tools.schemas import json_literal
from corral_nb.tools.sources.lines import line_at
from corral_nb.tools.tags import Issue
from corral_nb.tools.tool import BadArguments, Tool, as_tools

NATIVE_LIMIT = 1024


@dataclass(frozen=True)
class Finding:
    tool: str
    line: int
    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.tool}, line {self.line}: {self.message} [{self.code}]"


def lint(tools: Any) -> list[Finding]:
    """Check a tool, a list of tools or a suite. Lines count in the source, or without one in the docstring."""
    tools = as_tools(tools)
    names = {tool.name for tool in tools}
    return [
        Finding(tool.name, line_at(tool, issue.offset), issue.code, issue.message)
        for tool in tools
        for issue in sorted(
            [*tool.doc.issues, *_arguments(tool), *_examples(tool, names), *_levels(tool)],
            key=lambda issue: issue.offset,
        )
    ]


def _arguments(tool: Tool) -> Iterator[Issue]:
    for name, node in tool.schema("comprehensive")["parameters"]["properties"].items():
        if not node.get("description"):
            message = f"The argument {name} is not documented. Describe it under Args."
            yield Issue(tool.doc.entries.get(name, 0), "undocumented-argument", message)
    for name, offset in tool.doc.entries.items():
        if name not in (*tool.parameter_names, "args", "kwargs"):
            message = f"{name} is documented but is no argument. Rename or remove its entry."
            yield Issue(offset, "ghost-argument", message)


def _levels(tool: Tool) -> Iterator[Issue]:
    if tool.schema("brief") == tool.schema("comprehensive"):
        message = "Nothing changes from brief to comprehensive. Add sections such as [DETAILED] or [EXAMPLES]."
        yield Issue(0, "flat-levels", message)
    levels = ToolVerbosity if len(tool.docstring) > NATIVE_LIMIT else ()
    if long := [level for level in levels if len(tool.schema(level)["description"]) > NATIVE_LIMIT]:
        message = (
            f"The description is over {NATIVE_LIMIT:,} characters at {', '.join(long)}. "
            "Some providers have refused that in the native format."
        )
        yield Issue(0, "long-description", message)


def _examples(tool: Tool, names: Collection[str]) -> Iterator[Issue]:
    text = tool.doc.text
    for piece in tool.doc.pieces:
        if piece.section not in ("examples", "syntactical"):
            continue
        for match in re.compile(r"(?<![\w.])([A-Za-z_]\w*)\(").finditer(text, piece.start, piece.end):
            call = _call_at(text, match.start())
            if call is None:
                continue
            if match[1] == tool.name:
                fault = _misfit(call, tool)
            elif match[1] not in names and difflib.get_close_matches(match[1], [tool.name], cutoff=0.55):
                fault = f"this tool is called {tool.name}"
            else:
                continue
            if fault:
                yield Issue(match.start(), "bad-example", f"The example {ast.unparse(call)} does not fit: {fault}.")


def _call_at(text: str, start: int) -> ast.Call | None:
    for closer in re.compile(r"\)").finditer(text, start, start + 1000):
        try:
            node = ast.parse(text[start : closer.end()], mode="eval").body
        except (SyntaxError, ValueError):
            continue
        return node if isinstance(node, ast.Call) else None
    return None


def _misfit(call: ast.Call, tool: Tool) -> str | None:
    names = list(tool.parameters["properties"])
    if any(isinstance(node, ast.Starred) or getattr(node, "value", None) is ... for node in call.args):
        return None
    if len(call.args) > len(names):
        return f"it takes at most {len(names)} argument{'s' * (len(names) != 1)}"
    nodes = dict(zip(names, call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg is None:
            return None
        if keyword.arg not in names or keyword.arg in nodes:
            return f"{keyword.arg} is {'given twice' if keyword.arg in nodes else 'no argument'}"
        nodes[keyword.arg] = keyword.value
    if missing := [name for name in tool.parameters["required"] if name not in nodes]:
        return f"{', '.join(missing)} is missing"
    try:
        tool.check({name: json_literal(node) for name, node in nodes.items()})
    except BadArguments as error:
        return str(error)
    except (ValueError, TypeError):  # A variable stands for a value, which cannot be checked.
        pass
    return None
