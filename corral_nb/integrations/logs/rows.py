"""Read a log's rows, in OpenAI's or Anthropic's shape, as plain OpenAI-style messages."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corral_nb.files import json_rows, read_lines
from corral_nb.tools.content_blocks import readable

Message = dict[str, Any]

_ROWS_KEYS = ("data", "rows", "conversations", "traces", "logs")
_REQUEST_KEYS = ("request", "request_body", "body", "input", "kwargs")
_MESSAGES_KEYS = ("messages", "traj", "trajectory", "conversation")
_RESPONSE_KEYS = ("response", "response_body", "output")
_ID_KEYS = ("conversation_id", "session_id", "thread_id")
_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_LONGEST_FIELD = 200


@dataclass(frozen=True)
class LogRow:
    """A whole conversation, or one request with its reply."""

    place: str  # For messages, as in "line 3".
    messages: list[Message]
    tools: list[Any] | None
    conversation_id: str | None
    fields: dict[str, Any]  # Its other numbers and short texts, such as a reward.


def log_rows(path: Path, encoding: str | None) -> Iterator[LogRow]:
    rows = json_rows(read_lines(path, encoding=encoding), path, _rows_in)
    for place, record in _conversations((f"{row.unit} {row.number}", row.value) for row in rows):
        try:
            yield _row(place, record)
        except ValueError as error:
            raise ValueError(f"{path}, {place}: {error}") from None
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(
                f"{path}, {place}: a message is not in OpenAI's or Anthropic's shape ({error!r}). Mend or remove it."
            ) from None


def _rows_in(whole: Any) -> list[Any]:
    if isinstance(whole, dict):
        whole = next((whole[key] for key in _ROWS_KEYS if isinstance(whole.get(key), list)), whole)
    return whole if isinstance(whole, list) else [whole]


def _conversations(records: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Records that are single messages are gathered by their conversation's id."""
    gathered: dict[str | None, tuple[str, dict[str, Any]]] = {}
    for place, record in records:
        if isinstance(record, dict) and "role" in record:
            name = _conversation_id(record)
            _, row = gathered.setdefault(name, (f"the conversation from {place}", {"conversation_id": name}))
            row.setdefault("messages", []).append(record)
        else:
            yield place, record
    yield from gathered.values()


def _row(place: str, record: Any) -> LogRow:
    record = {"messages": record} if isinstance(record, list) else record
    if not isinstance(record, dict):
        raise ValueError('a row is an object with "messages", or a list of messages.')
    requests = [record, *(_decoded(record.get(key)) for key in _REQUEST_KEYS)]
    request = next((request for request in requests if _messages_in(request) is not None), {})
    if not request:
        raise ValueError(
            f"it has no list of messages. Its fields are: {', '.join(record)[:200]}. Put them under messages, in "
            "the shape of OpenAI's Chat Completions or Anthropic's Messages."
        )
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    messages: list[Message] = []
    for given in [*system, *_messages_in(request), *_reply_in(record)]:
        for message in _plain_messages(given):
            _append(messages, message)
    tools = _decoded(request.get("tools") or request.get("functions") or record.get("tools"))
    if not isinstance(tools, list | None):
        raise ValueError("its tools are no list.")
    taken = (*_REQUEST_KEYS, *_MESSAGES_KEYS, *_RESPONSE_KEYS, *_ID_KEYS, "system", "tools")
    fields = {
        key: value
        for key, value in record.items()
        if key not in taken and isinstance(value, str | int | float) and len(str(value)) <= _LONGEST_FIELD
    }
    return LogRow(place, messages, tools or None, _conversation_id(record) or _conversation_id(request), fields)


def _decoded(value: Any) -> Any:
    """Databases export a column of JSON as text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except json.JSONDecodeError:
            return value
    return value


def _messages_in(request: Any) -> Any:
    values = [_decoded(request.get(key)) for key in _MESSAGES_KEYS] if isinstance(request, dict) else []
    return next((value for value in values if isinstance(value, list)), None)


def _conversation_id(record: dict[str, Any]) -> str | None:
    for holder in (record, record.get("metadata")):
        if not isinstance(holder, dict):
            continue
        for key in _ID_KEYS:
            if holder.get(key) not in (None, ""):
                return str(holder[key])
    return None


def _reply_in(record: dict[str, Any]) -> list[Any]:
    """The logged response as a message, or nothing if there is none or the request failed."""
    response = next((_decoded(record[key]) for key in _RESPONSE_KEYS if record.get(key)), record)
    if isinstance(response, dict) and "body" in response and response is not record:  # As in a batch's results.
        response = _decoded(response["body"])
    if isinstance(response, dict) and response.get("choices"):
        return [response["choices"][0]["message"]]
    if isinstance(response, dict) and "role" in response:
        return [response]
    if response is record or isinstance(response, str) or (isinstance(response, dict) and response.get("error")):
        return []
    raise ValueError("its response is no Chat Completion and no message. Log the whole reply, not a stream's parts.")


def _plain_messages(given: Any) -> Iterator[Message]:
    """Without what a provider would refuse from another, such as signed reasoning."""
    if not isinstance(given, dict) or given.get("role") not in _ROLES:
        found = f"the role {given.get('role')!r}" if isinstance(given, dict) else "no role"
        raise ValueError(f"a message has {found}. The roles are: {', '.join(_ROLES)}.")
    role, content = _ROLES[given["role"]], given.get("content")
    if role == "tool":
        yield _result(given.get("tool_call_id"), content)
        return
    blocks = content if isinstance(content, list) else [content] if content else []
    blocks = [block if isinstance(block, dict) else {"type": "text", "text": str(block)} for block in blocks]
    calls = [_call(call.get("id"), call.get("function", call)) for call in _decoded(given.get("tool_calls")) or ()]
    if given.get("function_call"):
        calls.append(_call(None, given["function_call"]))
    parts, has_results = [], False
    for block in blocks:
        if block["type"] == "tool_use":
            calls.append(_call(block.get("id"), block))
        elif block["type"] == "tool_result":
            has_results = True
            yield _result(block.get("tool_use_id"), block.get("content"))
        elif block["type"] not in ("thinking", "redacted_thinking"):
            parts.append(_part(block))
    if calls and role != "assistant":
        raise ValueError(f"a message with the role {role!r} calls a tool. Only the assistant's can.")
    content = "\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts
    if calls:
        yield {"role": role, "content": content or None, "tool_calls": calls}
    elif content or not has_results:
        yield {"role": role, "content": content}


def _part(block: dict[str, Any]) -> dict[str, Any]:
    if block["type"] in ("text", "input_text", "output_text"):
        return {"type": "text", "text": block["text"]}
    if block["type"] == "image_url":
        return block
    if block["type"] == "image" and isinstance(source := block.get("source"), dict):
        url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "text", "text": f"[{block['type']}]"}


def _call(call_id: Any, function: dict[str, Any]) -> dict[str, Any]:
    arguments = next((function[key] for key in ("arguments", "input", "args") if key in function), None)
    if arguments is None and function.keys() - {"name", "id", "type", "index", "arguments", "input", "args"}:
        raise ValueError(f"a call has the fields {', '.join(function)}, and none is its arguments.")
    if not function.get("name"):
        raise ValueError("a call names no tool.")
    text = arguments if isinstance(arguments, str) and arguments else json.dumps(arguments or {}, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": str(function["name"]), "arguments": text}}


def _result(call_id: Any, content: Any) -> Message:
    content = readable("" if content is None else content, has_dict_blocks=True)
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def _append(messages: list[Message], message: Message) -> None:
    """Some logs give one reply as several messages: its text, and then each call."""
    if not messages or not messages[-1]["role"] == message["role"] == "assistant" or "tool_calls" not in message:
        messages.append(message)
        return
    earlier = messages.pop()
    texts = [part["content"] for part in (earlier, message) if isinstance(part["content"], str) and part["content"]]
    calls = [*earlier.get("tool_calls", ()), *message["tool_calls"]]
    messages.append({"role": "assistant", "content": "\n".join(texts) or None, "tool_calls": calls})
