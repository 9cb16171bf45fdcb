"""Link a renamed tool or argument to its old name."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence

from corral_nb.tools.renaming import Renames
from corral_nb.tools.tool import Tool


def read_renames(pairs: Iterable[str], old_tools: Sequence[Tool], new_tools: Sequence[Tool]) -> Renames:
    """From `OLD=NEW` for a tool, and `TOOL.OLD=NEW` for an argument, with the tool's old name."""
    given = {old: new for old, _, new in (pair.partition("=") for pair in pairs)}
    renames = Renames(given, [tool.name for tool in old_tools])
    old_names, new_names = _names_in(old_tools), _names_in(new_tools)
    for old, new in given.items():
        if old not in old_names or not new:
            raise ValueError(f"--rename {old}={new} names nothing in --against. Write OLD=NEW, or OLD_TOOL.OLD=NEW.")
        tool = "" if old in renames.tools else old.rpartition(".")[0]
        if (f"{renames.tool(tool)}.{new}" if tool else new) not in new_names:
            raise ValueError(f"--rename {old}={new} gives a name that the suite does not have. Mend it.")
        if (f"{tool}.{new}" if tool else new) in old_names:
            raise ValueError(f"--rename {old}={new} gives a name that the old tools use too. Check without it.")
    return renames


def _names_in(tools: Sequence[Tool]) -> set[str]:
    arguments = {f"{tool.name}.{name}" for tool in tools for name in tool.parameters["properties"]}
    return arguments | {tool.name for tool in tools}


def under_new_names(old: Tool, renames: Renames) -> Tool:
    """So that today's code and targets fit it. In its prose, only the entries under `Args:` change."""
    if old.name not in renames.arguments:
        return dataclasses.replace(old, name=renames.tool(old.name))
    parts = []
    for piece in old.doc.pieces:
        text = old.doc.text[piece.start : piece.end]
        if piece.section is None and piece.arguments:
            text = re.sub(r"[\w$-]+", lambda word: renames.argument(old.name, word[0]), text)
        parts.append(text)
    parameters = renames.in_parameters(old.name, old.parameters)
    return dataclasses.replace(old, name=renames.tool(old.name), docstring="".join(parts), parameters=parameters)


def back_to_old_names(renames: Renames) -> dict[str, str]:
    """The `rename` of a variant that shows today's tools under their old names."""
    back = {new: old for old, new in renames.tools.items()}
    for tool, arguments in renames.arguments.items():
        back |= {f"{renames.tool(tool)}.{new}": old for old, new in arguments.items()}
    return back
