"""Finds the messages, the tools and the reply in each record of a log."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from corral_nb.dialects.anthropic import Messages
from corral_nb.dialects.base import Json
from corral_nb.dialects.conversation import decoded, plain_messages
from corral_nb.dialects.responses import ITEM_TYPES, Responses, item_messages, items_in, logged_tools
from corral_nb.integrations.logs import inspect_logs, otel
from corral_nb.integrations.logs.sources import Records

_REQUEST_KEYS = ("request", "request_body", "body", "input", "kwargs")
_MESSAGES_KEYS = ("messages", "traj", "trajectory", "conversation")
_RESPONSE_KEYS = ("response", "response_body", "output")
_ID_KEYS = ("conversation_id", "session_id", "thread_id")
_LONGEST_FIELD = 200


@dataclass(frozen=True)
class LogRow:
    """A whole conversation, or one request with its reply."""

    place: str  # For messages, as in "line 3".
    system: list[Json]  # If it was given apart from the messages.
    messages: list[Json]
    tools: list[Any] | None
    conversation_id: str | None
    fields: dict[str, Any]  # Its other numbers and short texts, such as a reward.
    # For a request that may leave its history to the server.
    reply_id: str | None
    previous_id: str | None
    is_in_thread: bool  # Of Anthropic's.
    kept_in: str | None  # The id of a conversation of OpenAI's.

    @property
    def asks_only_with_results(self) -> bool:
        roles = [message["role"] for message in self.messages if message["role"] != "system"]
        return set(roles[:-1]) == {"tool"}


def log_rows(records: Records, source: object) -> Iterator[LogRow]:
    for place, record in _conversations(records):
        with _naming(f"{source}, {place}"):
            yield from _rows_of(place, {"messages": record} if isinstance(record, list) else record)


def _rows_of(place: str, record: Any) -> Iterator[LogRow]:
    if not isinstance(record, dict):
        raise ValueError(f'a {type(record).__name__}. A row is an object with "messages", or a list of messages.')
    if found := _request_in(record):
        yield _row(place, record, *found)
    elif otel.has_spans(record):
        yield from (_row(place, request, request, request["input"]) for request in otel.requests_in(record))
    elif inspect_logs.is_inspects(record):
        for sample in inspect_logs.conversations_in(record):
            yield _row(sample["conversation_id"], sample, sample, sample["messages"])
    else:
        raise ValueError(
            f"no list of messages. Its fields are: {', '.join(record)[:200]}. A row is a conversation or a request in "
            "Chat Completions, Responses or Anthropic's Messages, or has OpenTelemetry's spans or Inspect AI's samples."
        )


@contextlib.contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: it has {error}") from None
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"{place}: a message is in no shape that is read ({error!r}). Mend or remove it.") from None


def _conversations(records: Records) -> Records:
    """Records that are single messages are gathered by their conversation's id."""
    gathered: dict[str | None, tuple[str, Json]] = {}
    for place, record in records:
        if _is_message(record):
            name = _conversation_id(record)
            _, row = gathered.setdefault(name, (f"the conversation from {place}", {"conversation_id": name}))
            row.setdefault("messages", []).append(record)
        else:
            yield place, record
    yield from gathered.values()


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or (value.get("type") in ITEM_TYPES and not _request_in(value)))


def _row(place: str, record: Json, request: Json, given: list[Any]) -> LogRow:
    is_responses = _messages_in(request) is None
    response = _response_in(record)
    system = request.get("instructions" if is_responses else "system")
    tools = decoded(request.get("tools") or request.get("functions") or record.get("tools"))
    if not isinstance(tools, list | None):
        raise ValueError("tools that are no list.")
    if is_responses:
        tools = logged_tools(tools or [], given)
    taken = [*_REQUEST_KEYS, *_MESSAGES_KEYS, *_RESPONSE_KEYS, *_ID_KEYS, "system", "tools"]
    taken += ["instructions", "previous_response_id"] if is_responses else []
    is_in_thread = isinstance(request.get("thread"), dict)
    kept_in = request.get("conversation") if is_responses else None
    return LogRow(
        place,
        system=plain_messages([{"role": "system", "content": system}] if system else [], is_log=True),
        messages=plain_messages(item_messages([*given, *_reply_in(response)]), is_log=True),
        tools=tools or None,
        conversation_id=_conversation_id(record) or _conversation_id(request),
        fields={key: value for key, value in record.items() if key not in taken and _is_short(value)},
        reply_id=_text(response.get("id")) if is_responses or is_in_thread else None,
        previous_id=_text((Responses() if is_responses else Messages()).previous_id(request)),
        is_in_thread=is_in_thread,
        kept_in=_text(kept_in.get("id") if isinstance(kept_in, dict) else kept_in),
    )


def _is_short(value: Any) -> bool:
    return isinstance(value, str | int | float) and len(str(value)) <= _LONGEST_FIELD


def _text(value: Any) -> str | None:
    return str(value) if value else None


def _request_in(record: Json) -> tuple[Json, list[Any]] | None:
    """The request, and its messages or items."""
    requests = [
        each for each in (record, *(decoded(record.get(key)) for key in _REQUEST_KEYS)) if isinstance(each, dict)
    ]
    for request in requests:
        if (messages := _messages_in(request)) is not None:
            return request, messages
    for request in reversed(requests):
        items = decoded(request.get("input", request.get("items")))
        if isinstance(items, list) and all(isinstance(item, dict) for item in items):
            return request, items
        if isinstance(request.get("input"), str) and request.keys() & {"model", "tools", "instructions"}:
            return request, items_in(request["input"])
    return None


def _messages_in(request: Json) -> list[Any] | None:
    return next((value for key in _MESSAGES_KEYS if isinstance(value := decoded(request.get(key)), list)), None)


def _conversation_id(record: Json) -> str | None:
    for holder in (record, record.get("metadata")):
        if not isinstance(holder, dict):
            continue
        for key in _ID_KEYS:
            if holder.get(key) not in (None, ""):
                return str(holder[key])
    return None


def _response_in(record: Json) -> Json:
    """Empty if the request failed, or if only the text of its answer was logged."""
    response = next((decoded(record[key]) for key in _RESPONSE_KEYS if record.get(key)), None)
    if response is None:
        return record if record.get("choices") else {}
    if isinstance(response, dict) and "body" in response:  # As in a batch's results.
        response = decoded(response["body"])
    if isinstance(response, list) and all(map(_is_message, response)):  # The items stand beside the reply's id.
        return {"id": record.get("id"), "output": response}
    if isinstance(response, dict) and (response.get("choices") or "role" in response):
        return response
    if isinstance(response, dict) and response.get("error"):
        return {}
    if isinstance(response, dict) and isinstance(response.get("output"), list):
        return response
    if isinstance(response, str) and not response.lstrip().startswith(("data: {", "event: ")):
        return {}
    raise ValueError("a response that is no whole reply in a shape that is read. Log that, and not a stream's parts.")


def _reply_in(response: Json) -> list[Any]:
    if response.get("choices"):
        return [response["choices"][0]["message"]]
    return [response] if "role" in response else response.get("output", [])
