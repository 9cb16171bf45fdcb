"""Messages in any of the dialects, or in a mix of them as frameworks keep it, as plain Chat Completions messages.

What a provider would refuse from another, such as signed reasoning, is left out.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from corral_nb.dialects.base import Json, Untranslatable
from corral_nb.tools.content_blocks import TEXT_TYPES, readable

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_CALLS = ("tool_use", "tool_call", "function_call")  # LangChain has all three.
_REASONING = ("thinking", "redacted_thinking", "reasoning")
# Media, and the work of a provider's own tools. They hold no call of the agent's, so a log's task may just name them.
_ONLY_NAMED = re.compile(
    r"(input_)?(image|audio|video|file|document)(_url)?|refusal|search_result|container_upload|compaction"
    r"|(server|mcp)_tool_(use|call)|\w+_tool_result|(web_search|file_search|code_interpreter)_call"
)
_CALLS_OF_ANOTHER_SHAPE = ("toolCalls", "toolInvocations", "functionCall")


def plain_messages(given: Iterable[Any], *, is_log: bool) -> list[Json]:
    """In a log, a block that not every model can read is only named. An agent's request keeps it, or is refused."""
    messages: list[Json] = []
    for each in given:
        for message in _plain(each, is_log):
            _append(messages, message)
    return messages


def decoded(value: Any) -> Any:
    """Databases export a column of JSON as text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except json.JSONDecodeError:
            return value
    return value


def _plain(given: Any, is_log: bool) -> Iterator[Json]:
    role, content = _role_of(given), given.get("content")
    if role == "tool":
        yield _result(given.get("tool_call_id"), content, is_log)
        return
    calls = [_call(call.get("id"), call.get("function", call)) for call in decoded(given.get("tool_calls")) or ()]
    if given.get("function_call"):
        calls.append(_call(None, given["function_call"]))
    listed = {call["id"] for call in calls} - {None}
    parts, has_results = [], False
    for block in _blocks(content):
        if block["type"] in _CALLS:
            if (call_id := block.get("call_id") or block.get("id")) not in listed:  # LangChain keeps a call twice.
                calls.append(_call(call_id, block))
        elif block["type"] == "tool_result":
            has_results = True
            yield _result(block.get("tool_use_id"), block.get("content"), is_log)
        elif block["type"] not in _REASONING:
            parts.append(_part(block, is_log))
    if calls and role != "assistant":
        raise Untranslatable(f"a message with the role {role!r} that calls a tool. Only the assistant's can.")
    content = _content(parts)
    if calls:
        yield {"role": role, "content": content or None, "tool_calls": calls}
    elif content or not has_results:
        yield {"role": role, "content": content}


def _role_of(given: Any) -> str:
    if not isinstance(given, dict) or given.get("role") not in _ROLES:
        found = f"the role {given.get('role')!r}" if isinstance(given, dict) else "no role"
        raise Untranslatable(f"a message with {found}. The roles are: {', '.join(_ROLES)}.")
    is_read = given.keys() & {"content", "tool_calls", "function_call"} or given.keys() <= {"role", "tool_call_id"}
    if not is_read or any(map(given.get, (*_CALLS_OF_ANOTHER_SHAPE, "parts"))):
        raise Untranslatable(
            f"a message with the fields {', '.join(given)}, a shape that is not read. Give it content or tool_calls."
        )
    return _ROLES[given["role"]]


def _blocks(content: Any) -> list[Json]:
    blocks = content if isinstance(content, list) else [content] if content else []
    blocks = [block if isinstance(block, dict) else {"type": "text", "text": str(block)} for block in blocks]
    if untyped := [block for block in blocks if "type" not in block]:
        raise Untranslatable(f"a block with the fields {', '.join(untyped[0])} and no type, a shape that is not read.")
    return blocks


def _content(parts: list[Json]) -> str | list[Json]:
    return "\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts


def _part(block: Json, is_log: bool) -> Json:
    kind = block["type"]
    if kind in TEXT_TYPES:
        return {"type": "text", "text": block["text"]}
    if kind == "image_url" or (kind in ("file", "input_audio") and not is_log):
        return block
    if kind == "image" and isinstance(source := block.get("source"), dict) and "file_id" not in source:
        url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
        return {"type": "image_url", "image_url": {"url": url}}
    if kind == "input_image" and block.get("image_url"):
        return {"type": "image_url", "image_url": {"url": block["image_url"]}}
    if is_log and _ONLY_NAMED.fullmatch(kind):
        return {"type": "text", "text": f"[{kind}]"}
    raise Untranslatable(f"a block of the type {kind!r}, a shape that is not read. Convert it, or leave it out.")


def _call(call_id: Any, function: Json) -> Json:
    arguments = next((function[key] for key in ("arguments", "input", "args") if key in function), None)
    if arguments is None and function.keys() - {"name", "id", "type", "index", "arguments", "input", "args"}:
        raise Untranslatable(f"a call with the fields {', '.join(function)}, and none is its arguments.")
    if not function.get("name"):
        raise Untranslatable("a call that names no tool.")
    text = arguments if isinstance(arguments, str) and arguments else json.dumps(arguments or {}, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": str(function["name"]), "arguments": text}}


def _result(call_id: Any, content: Any, is_log: bool) -> Json:
    if is_log:  # Which may hold a tool's own data, where a request has text or blocks.
        content = readable("" if content is None else content, has_dict_blocks=True)
        content = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    else:
        content = _content([_part(block, is_log) for block in _blocks(content)])
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def _append(messages: list[Json], message: Json) -> None:
    """Responses, and some logs, give one reply as several messages: its text, and then each call."""
    earlier = messages[-1] if messages else {}
    if not earlier.get("role") == message["role"] == "assistant" or "tool_calls" not in message:
        messages.append(message)
        return
    texts = [part["content"] for part in (earlier, message) if isinstance(part["content"], str) and part["content"]]
    calls = [*earlier.get("tool_calls", ()), *message["tool_calls"]]
    messages[-1] = {"role": "assistant", "content": "\n".join(texts) or None, "tool_calls": calls}
