"""A shorter text in the forms in which it can leave the notebook."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from corral_nb.ablating.ladder import Ladder
from corral_nb.checking.snapshot import instructions_of, snapshot_entry
from corral_nb.credentials import redact
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import Variant
from corral_nb.tools.schemas import Schema, without
from corral_nb.tools.tool import Tool
from corral_nb.tools.toolset import ToolSet

FORMS = {"Diff": "shorter.diff", "JSON": "tools.json", "Python": "shorter.py"}  # With each one's file name.


class Takeaway(NamedTuple):
    file_name: str
    text: str
    caption: str


def takeaway(form: str, ladder: Ladder, cut: Collection[int], variant: Variant, standing: str) -> Takeaway:
    """`variant` is the start less `cut`. `standing` says whether it was tested, and goes along where a comment can."""
    plan = ladder.measurement.plan
    if form == "Diff":
        text, caption = f"# {standing}\n{ladder.diff(cut)}", "What the model is shown, before and after."
    elif form == "JSON":
        text = tools_list(plan.source.suite, variant)
        caption = "Each tool's name, description and input schema, as a server's tools/list gives them."
        if variant.system != plan.level.system:
            caption += " The system message is in the diff."
    else:
        text, caption = f"# {standing}\n{python(variant, plan.tools)}", "A level for any study of these tools."
    return Takeaway(FORMS[form], redact(text.rstrip("\n")) + "\n", caption)


def tools_list(suite: Suite, variant: Variant) -> str:
    """Tasks may each have tools of their own. One that several have is listed once."""
    listed = []
    for tools in dict.fromkeys(tuple(suite.tools_for(task)) for task in suite.tasks):
        for tool in ToolSet(tools, variant).offered.values():
            entry = snapshot_entry(tool.schema(variant))
            if entry not in listed:
                listed.append(entry)
    # With its server's instructions, it is a snapshot that `corral-nb check` can confirm an edit against.
    instructions = instructions_of(suite.all_tools) if variant.system is None else []
    snapshot = {"tools": listed, **({"instructions": instructions} if instructions else {})}
    return json.dumps(snapshot, indent=2, ensure_ascii=False)


def python(variant: Variant, tools: Mapping[str, Tool]) -> str:
    """It has a line for each tool that changes."""
    arguments = {name: value for name, value in variant.arguments().items() if value or name == "system"}
    lines = [repr(arguments.pop("level"))]
    versions = arguments.pop("replace", {})
    lines += [f"{name}={value!r}" for name, value in arguments.items()]
    if versions:
        entries = []
        for name, version in versions.items():
            shortest = _shortest(tools[name], version, variant) if name in tools else version
            entries.append(f"        {name!r}: {shortest!r},\n")
        lines.append(f"replace={{\n{''.join(entries)}    }}")
    return "import corral_nb as cn\n\nshorter = cn.Variant(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def _shortest(tool: Tool, version: str | Schema, variant: Variant) -> str | Schema:
    """A variant takes only prose from a version. Often the docstring is all that it needs."""
    if isinstance(version, str):
        return version
    prose = without(version["parameters"], "type", "required", "enum", "default", "additionalProperties")
    for shorter in version["description"], {**version, "parameters": prose}:
        if tool.schema(variant.changed(replace={tool.name: shorter})) == tool.schema(variant):
            return shorter
    return version
