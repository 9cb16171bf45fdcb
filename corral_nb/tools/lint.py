"""Find what would spoil a study of these tools before it is paid for."""

from __future__ import annotations

import ast
import difflib
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from corral_nb.tools.adapters.objects import each_tool
from corral_nb.tools.docstring import THE_ARGUMENT, Docstring
from corral_nb.tools.levels import ToolVerbosity
from corral_nb.tools.lint_prose import placeholders, unknown_tools, wrong_default
from corral_nb.tools.prose import descriptions, documents
from corral_nb.tools.render import DOCSTRING, argument_at
from corral_nb.tools.schemas import Place, json_literal, walk
from corral_nb.tools.source_lines import line_at
from corral_nb.tools.tags import Issue
from corral_nb.tools.tool import BadArguments, Tool, as_tool, as_tools, resources_of

NATIVE_LIMIT = 1024
CLIENT_LIMIT = 2048  # Of a description, and of a server's instructions: anthropics/claude-code, issues 81268 and 87650.
NOTES = ("undocumented-argument", "flat-levels", "long-description", "long-instructions")
MISTAKES = (
    "mistyped-tag", "unclosed-tag", "unopened-tag", "repeated-tag", "misplaced-tag", "unknown-tag", "ghost-argument",
    "bad-example", "wrong-default", "unknown-tool", "same-summary", "placeholder",
)  # fmt: skip


@dataclass(frozen=True)
class Finding:
    """One thing that `lint` found.

    Attributes:
        tool: The tool's name, or `instructions` in brackets for a server's.
        line: In its source, or without one in its docstring.
        code: The kind of finding, as `ignore` takes it.
        message: What is wrong.
    """

    tool: str
    line: int
    code: str
    message: str

    @property
    def severity(self) -> str:
        """`mistake` for something that is wrong, and `note` for what is true of many sound tools."""
        return "note" if self.code in NOTES else "mistake"

    def __str__(self) -> str:
        return f"{self.tool}, line {self.line}: {self.message} [{self.code}]"


class Findings(list[Finding]):
    """A list that prints its findings by kind, with the mistakes first."""

    def __str__(self) -> str:
        groups = []
        for code in (*MISTAKES, *NOTES):
            if found := [finding for finding in self if finding.code == code]:
                places: dict[str, list[str]] = {}
                for finding in found:
                    places.setdefault(finding.message, []).append(f"{finding.tool}, line {finding.line}")
                title = f"{code}: {len(found):,} {found[0].severity}{'s' if len(found) > 1 else ''}"
                groups.append("\n".join([title, *(f"  {'; '.join(at)}: {message}" for message, at in places.items())]))
        return "\n\n".join(groups) or "No findings."


def lint(tools: Any, *, ignore: str | Iterable[str] = (), beside: Any = ()) -> Findings:
    """Check a tool, a list of tools or a suite. Lines count in the source, or without one in the docstring.

    Args:
        tools: What to check.
        ignore: Codes to leave out.
        beside: Other tools that the model is offered, which these may mention.
    """
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    if unknown := ignored - {*MISTAKES, *NOTES}:
        raise ValueError(f"No lint code {min(unknown)!r}. Choose from: {', '.join(sorted(MISTAKES + NOTES))}.")
    others, checked = list(map(as_tool, each_tool(beside))), as_tools(tools)
    offers = [tools.tools_for(task) for task in tools.tasks] if hasattr(tools, "tools_for") else [checked]
    offer_of: dict[Tool, _Offer] = {}
    for together in dict.fromkeys(map(tuple, offers)):
        offer_of.update(dict.fromkeys(together, _Offer([*others, *together])))
    findings = [sorted(_findings(tool, offer_of[tool]), key=lambda finding: finding.line) for tool in checked]
    findings.append(list(_long_instructions(checked)))
    return Findings(finding for of_tool in findings for finding in of_tool if finding.code not in ignored)


class _Offer:
    """Tools that a model is offered together."""

    def __init__(self, tools: list[Tool]) -> None:
        self.names = {tool.name for tool in tools}
        nodes = [node for tool in tools for _, node in walk(tool.parameters)]
        self.words = {str(word) for node in nodes for word in (*node.get("properties", ()), *node.get("enum", ()))}
        self.words.update(name for tool in tools for name in tool.hidden_args)
        self.summaries = {tool: _summary(tool) for tool in tools}
        self.first_with_summary = {self.summaries[tool]: tool.name for tool in reversed(tools)}


def _summary(tool: Tool) -> str:
    return " ".join(tool.schema("minimal")["description"].lower().split()).rstrip(".")


def _findings(tool: Tool, offer: _Offer) -> Iterator[Finding]:
    written = descriptions(tool.parameters)
    for place, doc in documents(tool).items():
        issues = [*doc.issues, *placeholders(doc), *unknown_tools(doc, offer.names, offer.words)]
        issues += _wrong_defaults(tool, place, doc)
        if place == DOCSTRING:
            issues += [
                *_ghost_arguments(tool),
                *_bad_examples(tool, offer.names),
                *_level_notes(tool),
                *_same_summary(tool, offer),
            ]
        for issue in sorted(issues, key=lambda issue: issue.offset):
            if place == DOCSTRING:
                yield Finding(tool.name, line_at(tool, issue.offset), issue.code, issue.message)
            else:
                line = tool.text_lines.get(written[place]) or line_at(tool, 0)
                about = argument_at(place) or "the parameters"
                yield Finding(tool.name, line, issue.code, f"In the description of {about}: {issue.message}")
    for name, node in tool.schema("comprehensive")["parameters"]["properties"].items():
        if not any(option.get("description") for option in (node, *node.get("anyOf", ()))):
            line = tool.text_lines.get(name) or line_at(tool, tool.doc.entries.get(name, 0))
            cure = "Describe it under Args, or in its schema."
            yield Finding(tool.name, line, "undocumented-argument", f"The argument {name} is not documented. {cure}")


def _ghost_arguments(tool: Tool) -> Iterator[Issue]:
    for name, offset in tool.doc.entries.items():
        if name not in (*tool.parameter_names, "args", "kwargs"):
            message = f"{name} is documented but is no argument. Rename or remove its entry."
            yield Issue(offset, "ghost-argument", message)


def _wrong_defaults(tool: Tool, place: Place, doc: Docstring) -> Iterator[Issue]:
    for name in tool.parameters["properties"]:
        if place == DOCSTRING:
            yield from wrong_default(doc, name, name, tool.parameters)
        elif place == ("parameters", "properties", name, "description"):
            yield from wrong_default(doc, THE_ARGUMENT, name, tool.parameters)


def _same_summary(tool: Tool, offer: _Offer) -> Iterator[Issue]:
    if (summary := offer.summaries[tool]) and (twin := offer.first_with_summary[summary]) != tool.name:
        yield Issue(0, "same-summary", f"Its summary is that of {twin}. Say what sets them apart.")


def _level_notes(tool: Tool) -> Iterator[Issue]:
    if tool.schema("brief") == tool.schema("comprehensive"):
        message = "Nothing changes from brief to comprehensive. Add sections such as [DETAILED] or [EXAMPLES]."
        yield Issue(0, "flat-levels", message)
    levels = ToolVerbosity if len(tool.docstring) > NATIVE_LIMIT else ()
    if long := [level for level in levels if len(tool.schema(level)["description"]) > NATIVE_LIMIT]:
        message = (
            f"The description is over {NATIVE_LIMIT:,} characters at {', '.join(long)}. "
            "Some providers have refused that in the native format."
        )
        yield Issue(0, "long-description", message + _where_cut(tool.schema("full")["description"], "it at full"))


def _long_instructions(tools: Iterable[Tool]) -> Iterator[Finding]:
    for resource in resources_of(tools):
        for text in resource.instructions:
            if cut := _where_cut(text, "them"):
                message = f"The server's instructions have {len(text):,} characters.{cut}"
                yield Finding("(instructions)", text.count("\n", 0, CLIENT_LIMIT) + 1, "long-instructions", message)


def _where_cut(text: str, what: str) -> str:
    if len(text) <= CLIENT_LIMIT:
        return ""
    last_words = " ".join(text[CLIENT_LIMIT - 40 : CLIENT_LIMIT].split())
    return (
        f' Claude Code cuts {what} at {CLIENT_LIMIT:,}, after "...{last_words}", so its model misses the last '
        f"{len(text) - CLIENT_LIMIT:,}. Shorten the text, or put what matters first."
    )


def _bad_examples(tool: Tool, names: Collection[str]) -> Iterator[Issue]:
    text = tool.doc.text
    for piece in tool.doc.pieces:
        if piece.section not in ("examples", "syntactical"):
            continue
        for match in re.compile(r"(?<![\w.])([A-Za-z_]\w*)\(").finditer(text, piece.start, piece.end):
            call = _call_at(text, match.start())
            if call is None:
                continue
            if match[1] == tool.name:
                fault = _call_fault(call, tool)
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


def _call_fault(call: ast.Call, tool: Tool) -> str | None:
    names = list(tool.parameters["properties"])
    if any(isinstance(node, ast.Starred) or getattr(node, "value", None) is ... for node in call.args):
        return None
    if len(call.args) > len(names):
        return "it takes at most 1 argument" if len(names) == 1 else f"it takes at most {len(names)} arguments"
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
