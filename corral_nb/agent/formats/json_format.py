"""The json format: `{"name": ..., "arguments": {...}}`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from corral_nb.agent.formats.coerce import make_call
from corral_nb.agent.formats.lenient_json import BadJSON, read_json
from corral_nb.agent.formats.prompted import PromptedFormat
from corral_nb.agent.formats.reply import Reply, Unreadable
from corral_nb.suites.task import Call
from corral_nb.tools.tool import Tool

_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "action_input")
_LOOKS_LIKE_CALL = re.compile(rf"""[{{,]\s*+["']?(?:{"|".join(_NAME_KEYS)}|arguments)["']?\s*+:""")
_PIECE_OF_CALL = re.compile(r"""["']arguments["']\s*+:""")


class JSONFormat(PromptedFormat):
    name = "json"
    instructions = (
        'To call a tool, reply with only a JSON object that has the tool\'s "name" and its "arguments". To make '
        "several calls, write one object for each. Then stop and wait for the result. When you have the final "
        "answer, reply with that alone and no call."
    )
    opener = r"""\{\s*+(?:["']|\w++\s*+:|\Z)"""

    def write_call(self, call: Call, tool: Tool | None) -> str:
        return json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)

    def read_at(self, text: str, start: int, tools: Mapping[str, Tool], reply: Reply) -> int:
        repairs: list[str] = []
        try:
            value, end = read_json(text, start, repairs)
        except BadJSON as error:
            opens_with_word = text[start + 1 : start + 50].lstrip()[:1].isalnum()
            if _LOOKS_LIKE_CALL.search(text, start, error.end) or (error.cut_off and not opens_with_word):
                raise
            return error.end
        if calls := list(_calls_in(value, tools, repairs)):
            reply.calls += calls
            reply.repairs += repairs
        return end

    def conclude(self, reply: Reply, prose: str, tools: Mapping[str, Tool]) -> None:
        if _PIECE_OF_CALL.search(prose):
            raise Unreadable('A call must be one JSON object with "name" and "arguments".')
        super().conclude(reply, prose, tools)


def _calls_in(value: Any, tools: Mapping[str, Tool], repairs: list[str]) -> Iterator[Call]:
    if isinstance(value, list):
        for item in value:
            yield from _calls_in(item, tools, repairs)
    if not isinstance(value, dict):
        return
    name_key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    argument_key = next((key for key in _ARGUMENT_KEYS if key in value), None)
    rest = {key: item for key, item in value.items() if key != name_key}
    if name_key and (value[name_key].strip() in tools or argument_key in ("arguments", "parameters")):
        tool = tools.get(value[name_key].strip())
        stray = set(rest) & set(tool.parameters["properties"]) if tool else set()
        if argument_key and argument_key != "arguments" and argument_key in stray:
            argument_key = None  # The tool's own argument has that name.
        if argument_key and stray - {argument_key}:
            raise Unreadable('Some arguments stand outside "arguments".')
        if (name_key, argument_key) != ("name", "arguments"):
            repairs.append("call_shape")
        yield make_call(value[name_key], value[argument_key] if argument_key else rest, tools, repairs)
    elif len(value) == 1 and (name := next(iter(value))) in tools and isinstance(value[name], dict):
        repairs.append("call_shape")
        yield make_call(name, value[name], tools, repairs)
    else:  # A wrapper, such as {"tool_calls": [...]}.
        repairs.append("call_shape")
        yield from _calls_in(list(value.values()), tools, repairs)
