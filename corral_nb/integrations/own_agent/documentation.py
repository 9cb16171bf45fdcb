"""Put a level's documentation into the tools of an agent's request. Their structure stays the agent's own."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from corral_nb.agent.formats.native import native_name
from corral_nb.tools.prose import descriptions, sentences
from corral_nb.tools.schemas import Schema, prose_section, target_of, transform
from corral_nb.tools.tool import Tool

_UNIONS = ("anyOf", "oneOf", "allOf")
FEWEST_WORDS = 3  # A shorter sentence may stand in a prompt by chance.


def documented(tool: Any, level: Mapping[str, Schema]) -> Any:
    """`level` has our schema of each tool, by name. A tool that is not among them is left as it is."""
    match tool:
        case {"function": {"name": str(name)} as theirs} if name in level:
            function = {**theirs, "description": level[name].get("description", "")}
            if isinstance(theirs.get("parameters"), dict):
                function["parameters"] = _with_prose(theirs["parameters"], level[name]["parameters"])
            return {**tool, "function": function}
    return tool


@lru_cache(maxsize=1024)
def sentences_of(tool: Tool) -> list[str]:
    return [sentence.text for sentence in sentences(tool)]


@lru_cache(maxsize=32)
def hidden_sentences(level_json: str, tools: tuple[Tool, ...]) -> dict[str, list[str]]:
    """By tool, those that a level leaves out. `level_json` has our schema of each tool, by name."""
    level, hidden = json.loads(level_json), {}
    for tool in tools:
        schema = level[native_name(tool.name)]
        shown = " ".join(
            " ".join([schema.get("description", ""), *descriptions(schema["parameters"]).values()]).split()
        )
        hidden[tool.name] = [
            text for text in sentences_of(tool) if text not in shown and len(text.split()) >= FEWEST_WORDS
        ]
    return hidden


def _is_prose(keyword: str, value: Any) -> bool:
    return keyword not in ("title", "$schema", "$id") and prose_section(keyword, value) is not None


def _with_prose(theirs: Schema, ours: Schema) -> Schema:
    root = transform(theirs, lambda node: {key: value for key, value in node.items() if not _is_prose(key, value)})
    visited: set[tuple[int, int]] = set()  # A type may hold itself.

    def copy_prose(their_node: Any, our_node: Any) -> None:
        pair = id(their_node), id(our_node)
        if pair in visited or not isinstance(their_node, dict) or not isinstance(our_node, dict):
            return
        visited.add(pair)
        our_forms = list(forms(our_node, ours))
        for form in reversed(our_forms):  # So that the outermost wins.
            their_node.update({key: value for key, value in form.items() if _is_prose(key, value)})
        for their_form in list(forms(their_node, root)):
            for our_form in our_forms:
                for name, member in our_form.get("properties", {}).items():
                    copy_prose(their_form.get("properties", {}).get(name), member)
                for keyword in ("items", "additionalProperties"):
                    copy_prose(their_form.get(keyword), our_form.get(keyword))

    copy_prose(root, ours)
    return root


def forms(node: Any, root: Schema, seen: tuple[str, ...] = ()) -> Iterator[Schema]:
    """A schema, the members of its unions and what it refers to. Frameworks write one type in any of these ways."""
    if not isinstance(node, dict):
        return
    yield node
    if isinstance(reference := node.get("$ref"), str) and reference not in seen:
        yield from forms(target_of(reference, root), root, (*seen, reference))
    for keyword in _UNIONS:
        for member in node.get(keyword, ()):
            yield from forms(member, root, seen)
