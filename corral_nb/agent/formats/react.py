"""The react format: `<thought>`, `<action>` and `<action_input>`, then `<final_answer>`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from corral_nb.agent.formats.coerce import make_call
from corral_nb.agent.formats.lenient_json import read_json
from corral_nb.agent.formats.prompted import PromptedFormat
from corral_nb.agent.formats.reasoning import LANDMARKS
from corral_nb.agent.formats.reply import Reply, Unreadable
from corral_nb.suites.task import Call
from corral_nb.tools.tool import Tool

_FLAGS = re.IGNORECASE | re.DOTALL
_ACTION = re.compile(r"<action>([^<]*+)</action>\s*+", _FLAGS)
_INPUT = re.compile(r"<action_input>\s*+(?P<fence>```\w*+)?\s*+", _FLAGS)
_INPUT_END = re.compile(r"\s*+(?:```)?\s*+(?:(?P<closer></action_input>)|\Z|(?=<|Observation:))", _FLAGS)
_ANSWER = re.compile(r"<final_answer>(.*?)</final_answer>", _FLAGS)
_THOUGHT = re.compile(r"<thought>((?:(?!<thought>).)*?)</thought>", _FLAGS)


class ReActFormat(PromptedFormat):
    name = "react"
    instructions = (
        "Think in <thought>. To call a tool, put its name in <action> and its arguments, as a JSON object, in "
        "<action_input>. To make several calls, write one pair for each. Then stop and wait for the result. When "
        "you have the final answer, put that alone in <final_answer>."
    )
    reminder = "If that answers the question, give the answer now in <final_answer></final_answer>. If not, act again."
    reasoning = f"(?![ ]*+<thought>)(?:{LANDMARKS})"  # Here it is part of the format.
    opener = "<(?:thought|action|action_input|final_answer)>"
    mention = re.compile(
        r"<action>(?![^<]*+</action>)(?=\s*+[^<\s])|<action_input>(?=\s*+(?!```)[^<{\s])"
        r"|<final_answer>(?=[^<]*+<(?:thought|action|final_answer)>)",
        _FLAGS,
    )

    def write_call(self, call: Call, tool: Tool | None) -> str:
        return (
            f"<thought>I will call {call.name}.</thought>\n<action>{call.name}</action>\n"
            f"<action_input>{json.dumps(call.arguments, ensure_ascii=False)}</action_input>"
        )

    def read_at(self, text: str, start: int, tools: Mapping[str, Tool], reply: Reply) -> int:
        tag = text[start : text.index(">", start) + 1].lower()
        if tag == "<thought>":
            if thought := _THOUGHT.match(text, start):
                reply.thought = reply.thought or thought[1].strip()
                return thought.end()
            reply.repairs.append("unclosed_tag")
            return start + len(tag)
        if tag == "<final_answer>":
            if not (answer := _ANSWER.match(text, start)):
                if not reply.calls or _ACTION.search(text, start):
                    raise Unreadable("<final_answer> is never closed.")
                reply.repairs.append("early_answer")  # It would be dropped if it were whole, too.
                return len(text)
            if reply.final not in (None, answer[1].strip()):
                raise Unreadable("The reply has two different final answers.")
            reply.final = answer[1].strip()
            return answer.end()
        if not (action := _ACTION.match(text, start)):
            raise Unreadable("A call is <action>, the tool's name, </action>, and then <action_input>.")
        name, arguments, end = action[1].strip(), None, action.end()
        if opening := _INPUT.match(text, end):
            end = opening.end()
            if text[end : end + 2] != "</":
                arguments, end = read_json(text, end, reply.repairs)
            if not (ending := _INPUT_END.match(text, end)):
                raise Unreadable("<action_input> must hold one JSON object and nothing else.")
            if opening["fence"]:
                reply.repairs.append("code_fence")
            if not ending["closer"]:
                reply.repairs.append("unclosed_tag")
            end = ending.end()
        elif name not in tools or tools[name].parameters["properties"]:
            raise Unreadable("<action> must be followed by <action_input>.")
        reply.calls.append(make_call(name, arguments, tools, reply.repairs))
        return end

    def conclude(self, reply: Reply, prose: str, tools: Mapping[str, Tool]) -> None:
        if reply.calls and reply.final is not None:  # An answer given before the result is a guess.
            reply.final = None
            reply.repairs.append("early_answer")
