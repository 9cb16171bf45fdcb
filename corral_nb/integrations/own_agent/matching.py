"""Which of an agent's tools are the suite's, though it may offer them under a prefix or with other arguments."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from corral_nb.agent.formats.native import native_name
from corral_nb.integrations.own_agent.documentation import documented, forms, sentences_of
from corral_nb.integrations.own_agent.exchange import AgentMistake
from corral_nb.suites.task import arguments_of
from corral_nb.tools.schemas import Schema
from corral_nb.tools.tool import Tool

_AFTER_A_PREFIX = "_-./:"


@dataclass(frozen=True)
class Match:
    """One of the suite's tools, as the agent offers it."""

    name: str  # Ours, as the native format writes it.
    parameters: Schema  # Ours at the level, laid out as the agent's are.
    renamed: Mapping[str, str | None] = field(default_factory=dict)  # None for an argument that is the agent's own.
    inside_theirs: str | None = None  # The agent's one argument, which holds all of ours.
    inside_ours: str | None = None  # Our one argument, whose fields are the agent's arguments.

    def call(self, function: Mapping[str, Any]) -> dict[str, Any]:
        """A call of the agent's tool, as one of ours."""
        given = arguments_of(function)
        if given is None or not (self.renamed or self.inside_theirs or self.inside_ours):
            return {**function, "name": self.name}
        if self.inside_theirs:
            arguments = given.get(self.inside_theirs, given)
        elif self.inside_ours:
            arguments = {self.inside_ours: given}
        else:
            arguments = {ours: value for name, value in given.items() if (ours := self.renamed.get(name, name))}
        return {"name": self.name, "arguments": json.dumps(arguments)}


class Offer(NamedTuple):
    """The tools of one request."""

    tools: list[Any]  # With the level's documentation.
    matches: dict[str, Match]  # By the agent's name.
    others: set[str]


@lru_cache(maxsize=32)
def offer_of(their_json: str, level_json: str, tools: tuple[Tool, ...]) -> Offer:
    """`level_json` has our schema of each tool, by name. Cached, since an agent sends the same tools again."""
    theirs, level = json.loads(their_json), json.loads(level_json)
    functions = {tool["function"].get("name"): tool["function"] for tool in theirs if "function" in tool}
    matches = {name: _same_tool(function, level[name]) for name, function in functions.items() if name in level}
    # The longest name first, so that lab_get_time is get_time and not time.
    for tool in sorted(tools, key=lambda tool: -len(tool.name)):
        if (name := native_name(tool.name)) in functions:
            continue
        unmatched = [function for their_name, function in functions.items() if their_name not in matches]
        if function := _under_a_prefix(tool, level[name], unmatched):
            matches[function["name"]] = _same_tool(function, level[name])
    prose = {name: {**level[match.name], "parameters": match.parameters} for name, match in matches.items()}
    return Offer([documented(tool, prose) for tool in theirs], matches, functions.keys() - matches.keys())


def _under_a_prefix(tool: Tool, ours: Schema, functions: list[Schema]) -> Schema | None:
    """The name alone would take cancel_order for order, so the description must show it too."""
    endings = tuple(mark + name for mark in _AFTER_A_PREFIX for name in (ours["name"], tool.name))
    named = [function for function in functions if str(function.get("name")).endswith(endings)]
    described = [function for function in named if _is_described_as(tool, function)]
    if len(described) == 1:
        return described[0]
    arguments = _fields(ours["parameters"]).keys()
    if unsure := described or [each for each in named if _fields(each.get("parameters")).keys() == arguments]:
        raise AgentMistake(
            f"The agent offers {' and '.join(function['name'] for function in unsure)}, and it is not clear whether "
            f"that is the suite's {tool.name}. Give the suite each of those tools under the agent's name for it, as "
            f"with cn.tool(..., name={unsure[0]['name']!r})."
        )
    return None


def _is_described_as(tool: Tool, function: Schema) -> bool:
    description = " ".join(str(function.get("description")).split())
    return any(sentence in description for sentence in sentences_of(tool))


def _same_tool(function: Schema, our_function: Schema) -> Match:
    name, parameters = our_function["name"], our_function["parameters"]
    their_parameters = function.get("parameters")
    ours, theirs = _fields(parameters), _fields(their_parameters)
    if theirs.keys() <= ours.keys():  # The agent fills in the rest.
        return Match(name, parameters)
    if ours.keys() <= theirs.keys():
        added = () if parameters.get("additionalProperties") else theirs.keys() - ours.keys()
        return Match(name, parameters, renamed=dict.fromkeys(added))
    (our_first, our_schema), (their_first, their_schema) = next(iter(ours.items())), next(iter(theirs.items()))
    if len(ours) == 1 and _fields(our_schema, parameters).keys() == theirs.keys():  # As pydantic-ai offers a model.
        return Match(name, {**parameters, "properties": {}, "allOf": [our_schema]}, inside_ours=our_first)
    if len(theirs) == 1 and _fields(their_schema, their_parameters).keys() == ours.keys():
        wrapped = {**parameters, "properties": {their_first: {"properties": ours}}}
        return Match(name, wrapped, inside_theirs=their_first)
    if len(ours) == len(theirs) == 1:  # As with LangChain's __arg1.
        return Match(name, {**parameters, "properties": {their_first: our_schema}}, renamed={their_first: our_first})
    raise AgentMistake(
        f"The agent offers {function['name']} with the arguments {', '.join(theirs)}, and the suite's has "
        f"{', '.join(ours)}, so the levels' text for them would not reach the model. Give both the same arguments."
    )


def _fields(schema: Any, root: Any = None) -> dict[str, Any]:
    return {name: each for form in forms(schema, root or schema) for name, each in form.get("properties", {}).items()}
