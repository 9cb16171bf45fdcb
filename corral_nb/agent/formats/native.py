"""The native format: the provider's own `tools` and `tool_calls`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

from corral_nb.agent.formats.base import Format, Message, Request
from corral_nb.agent.formats.coerce import make_call
from corral_nb.agent.formats.lenient_json import read_whole_json
from corral_nb.agent.formats.reply import Reply
from corral_nb.suites.session import Observation
from corral_nb.suites.task import Call
from corral_nb.tools.levels import Level
from corral_nb.tools.tool import Tool

_INSTRUCTIONS = "You can use the tools provided. When you have the final answer, reply with that alone and no call."


class NativeFormat(Format):
    name = "native"

    def preamble(self, tools: Sequence[Tool], level: Level) -> Request:
        offered = [{"type": "function", "function": tool.schema(level)} for tool in tools]
        return {"messages": [{"role": "system", "content": _INSTRUCTIONS}], **({"tools": offered} if offered else {})}

    def documentation(self, tools: Sequence[Tool], level: Level) -> str:
        return json.dumps(self.preamble(tools, level).get("tools", []), indent=2, ensure_ascii=False)

    def show(self, tool: Tool, level: Level) -> str:
        return json.dumps(tool.schema(level), indent=2, ensure_ascii=False)

    def scan(self, message: Message, tools: Mapping[str, Tool]) -> Reply:
        text = message.get("content") or ""
        said = re.sub(r"\A\s*<think>.*?(</think>|\Z)", "", text, count=1, flags=re.DOTALL).strip()
        reply = Reply(text=text)
        for call in message.get("tool_calls") or []:
            arguments = call["function"].get("arguments")
            if isinstance(arguments, str) and arguments.strip():
                arguments = read_whole_json(arguments, reply.repairs)
            reply.calls.append(make_call(call["function"].get("name"), arguments, tools, reply.repairs))
        if reply.calls:
            reply.thought = said
        else:
            reply.final = said or None
        return reply

    def write(self, calls: Sequence[Call], tools: Mapping[str, Tool]) -> Message:
        functions = [{"name": call.name, "arguments": json.dumps(call.arguments)} for call in calls]
        written = [
            {"id": f"call_{index}", "type": "function", "function": each} for index, each in enumerate(functions)
        ]
        return {"role": "assistant", "content": None, "tool_calls": written}

    def follow_up(self, message: Message, reply: Reply, observations: Sequence[Observation]) -> list[Message]:
        if not reply.calls:
            # Providers refuse a history with arguments that are no JSON, so a broken call goes back as text.
            broken = [json.dumps(call["function"])[:2000] for call in message.get("tool_calls") or []]
            said = "\n".join([reply.text, *broken]).strip() or "(empty)"
            return [{"role": "assistant", "content": said}, {"role": "user", "content": observations[0].text}]
        calls = [
            {**sent, **clean, "id": sent.get("id") or clean["id"]}
            for sent, clean in zip(message["tool_calls"], self.write(reply.calls, {})["tool_calls"], strict=True)
        ]
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": observation.text}
            for call, observation in zip(calls, observations, strict=True)
        ]
        return [{**message, "tool_calls": calls}, *results]
