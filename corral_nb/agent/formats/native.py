"""The native format: the provider's own `tools` and `tool_calls`."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from corral_nb.agent.formats.base import Format, Message, Request
from corral_nb.agent.formats.coerce import make_call
from corral_nb.agent.formats.json_format import JSONFormat
from corral_nb.agent.formats.lenient_json import read_whole_json
from corral_nb.agent.formats.other_notations import holds_call
from corral_nb.agent.formats.reasoning import without_reasoning
from corral_nb.agent.formats.reply import Reply, Unreadable
from corral_nb.suites.session import Observation
from corral_nb.suites.task import Call
from corral_nb.tools import spans
from corral_nb.tools.levels import Level
from corral_nb.tools.render_text import render_json
from corral_nb.tools.spans import NAME, Span, Text
from corral_nb.tools.tool import Tool

_INSTRUCTIONS = "You can use the tools provided. When you have the final answer, reply with that alone and no call."


@lru_cache(maxsize=1024)
def native_name(name: str) -> str:
    """The name as every provider takes it: at most 64 letters, digits, _ and -, and no digit or - first."""
    safe = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
    if len(safe) > 64 or not name.isascii():  # Too little may be left to tell it from another.
        return f"{safe[:55]}_{_digest(name)[:8]}"
    return safe


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _labelled_schema(tool: Tool, level: Level) -> dict[str, Any]:
    return {**tool.rendering(level).schema, "name": spans.concat([Span(native_name(tool.name), section=NAME)])}


class NativeFormat(Format):
    name = "native"

    def preamble(self, tools: Sequence[Tool], level: Level) -> Request:
        taken: dict[str, str] = {}
        for tool in tools:
            if (other := taken.setdefault(sent := native_name(tool.name), tool.name)) != tool.name:
                raise ValueError(f"The native format would send both {other} and {tool.name} as {sent}. Rename one.")
        schemas = [{**tool.schema(level), "name": native_name(tool.name)} for tool in tools]
        offered = [{"type": "function", "function": schema} for schema in schemas]
        return {"messages": [{"role": "system", "content": _INSTRUCTIONS}], **({"tools": offered} if offered else {})}

    def documentation(self, tools: Sequence[Tool], level: Level) -> Text:
        entries = []
        for tool in tools:
            entry = render_json({"type": "function", "function": _labelled_schema(tool, level)}, indent="  ")
            entries.append(spans.of_tool(tool.name, spans.concat(["  ", entry])))
        return spans.concat(["[\n", spans.join(",\n", entries), "\n]"] if entries else ["[]"])

    def show(self, tool: Tool, level: Level) -> Text:
        return spans.of_tool(tool.name, render_json(_labelled_schema(tool, level)))

    def scan(self, text: str, message: Message, tools: Mapping[str, Tool]) -> Reply:
        known = {**{native_name(name): tool for name, tool in tools.items()}, **tools}
        if message.get("tool_calls"):
            reply = _read_calls(text, message["tool_calls"], known)
        elif holds_call(text, known):
            # Most open models write a native call as JSON, and a server that misses its marker passes that on.
            reply = JSONFormat().scan(text, message, known)
            if reply.calls:
                reply.repairs.append("call_as_text")
        else:
            reply = Reply(final=without_reasoning(text) or None, text=text)
        reply.calls = [
            Call(known[call.name].name, call.arguments) if call.name in known else call for call in reply.calls
        ]
        return reply

    def write(self, calls: Sequence[Call], tools: Mapping[str, Tool]) -> Message:
        written = [_written(index, call, {}, keep_text=False) for index, call in enumerate(calls)]
        return {"role": "assistant", "content": None, "tool_calls": written}

    def follow_up(self, message: Message, reply: Reply, observations: Sequence[Observation]) -> list[Message]:
        if not reply.calls:
            # Providers refuse a history with arguments that are no JSON, so a broken call goes back as text.
            broken = [json.dumps(call["function"])[:2000] for call in message.get("tool_calls") or []]
            said = "\n".join([reply.text, *broken]).strip() or "(empty)"
            return [{"role": "assistant", "content": said}, {"role": "user", "content": observations[0].text}]
        if not (sent := message.get("tool_calls")):
            message, sent = {**message, "content": None}, [{} for _ in reply.calls]  # The text was the call.
        calls = [
            _written(index, call, as_sent, keep_text=not reply.repairs)
            for index, (call, as_sent) in enumerate(zip(reply.calls, sent, strict=True))
        ]
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": observation.text}
            for call, observation in zip(calls, observations, strict=True)
        ]
        return [{**message, "tool_calls": calls}, *results]


def _written(index: int, call: Call, sent: Message, *, keep_text: bool) -> Message:
    """A call for a request. It stays as the model `sent` it where it can, since a signature may cover its text."""
    arguments = sent["function"].get("arguments") if keep_text else None
    if not isinstance(arguments, str):
        arguments = json.dumps(call.arguments)
    function = {"name": native_name(call.name), "arguments": arguments}
    id = sent.get("id") or _digest(f"{index} {function}")[:9]  # Mistral takes only nine letters and digits.
    return {**sent, "id": id, "type": "function", "function": function}


def _read_calls(text: str, calls: Sequence[Message], tools: Mapping[str, Tool]) -> Reply:
    reply = Reply(text=text)
    with contextlib.suppress(Unreadable):  # A call may end reasoning that was never closed.
        reply.thought = without_reasoning(text)
    for call in calls:
        arguments = call["function"].get("arguments")
        if isinstance(arguments, str) and arguments.strip():
            arguments = read_whole_json(arguments, reply.repairs)
        reply.calls.append(make_call(call["function"].get("name"), arguments, tools, reply.repairs))
    return reply
