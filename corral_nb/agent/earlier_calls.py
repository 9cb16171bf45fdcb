"""A task's earlier calls, as the study's format writes them and under the variant's names."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from corral_nb.agent.formats.base import Format, Message
from corral_nb.agent.formats.prompted import PromptedFormat
from corral_nb.suites.session import Observation
from corral_nb.suites.task import Call, arguments_of
from corral_nb.tools.content_blocks import text_of
from corral_nb.tools.renaming import Renames
from corral_nb.tools.tool import Tool


def as_sent(
    messages: Sequence[Message], format: Format, tools: Mapping[str, Tool], renames: Renames | None
) -> Sequence[Message]:
    """A task gives its calls as OpenAI's `tool_calls`, with the real names."""
    if not any(message.get("tool_calls") or message["role"] == "tool" for message in messages):
        return messages
    if renames:
        messages = [_renamed(message, renames) for message in messages]
    return _as_text(messages, format, tools) if isinstance(format, PromptedFormat) else messages


def _renamed(message: Message, renames: Renames) -> Message:
    if message["role"] == "tool" and "name" in message:
        return {**message, "name": renames.tool(message["name"])}
    calls = []
    for call in message.get("tool_calls") or []:
        name, function = call["function"]["name"], dict(call["function"])
        if name in renames.arguments and (arguments := arguments_of(function)):
            renamed = {renames.argument(name, key): value for key, value in arguments.items()}
            function["arguments"] = json.dumps(renamed, ensure_ascii=False)
        calls.append({**call, "function": {**function, "name": renames.tool(name)}})
    return {**message, "tool_calls": calls} if calls else message


def _as_text(messages: Sequence[Message], format: PromptedFormat, tools: Mapping[str, Tool]) -> list[Message]:
    """As the loop would have written these turns."""
    written: list[Message] = []
    results: list[Observation] = []
    for message in messages:
        if message["role"] == "tool":
            results.append(Observation(text_of(message["content"])))
            continue
        if results and message["role"] == "user" and isinstance(message["content"], str):
            # Many chat templates refuse two turns of the user's in a row.
            message = {**message, "content": f"{format.observed(results)}\n\n{message['content']}"}
        elif results:
            written.append(format.results_message(results))
        results = []
        if calls := message.get("tool_calls"):
            lines = [text_of(message["content"]), *(_call_text(call["function"], format, tools) for call in calls)]
            message = {"role": "assistant", "content": "\n".join(filter(None, lines))}
        written.append(message)
    return [*written, format.results_message(results)] if results else written


def _call_text(function: Message, format: PromptedFormat, tools: Mapping[str, Tool]) -> str:
    if (arguments := arguments_of(function)) is None:
        return f"{function['name']}({function['arguments']})"
    return format.write_call(Call(function["name"], arguments), tools.get(function["name"]))
