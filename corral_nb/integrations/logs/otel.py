"""OpenTelemetry's GenAI spans, as requests in Responses. It takes plain messages, and chains them in the same way."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from corral_nb.dialects.base import Json
from corral_nb.dialects.conversation import decoded

_MODEL_CALLS = ("chat", "generate_content", "text_completion")
_OLDER_MARKS = ("gen_ai.request.model", "llm.model_name", "ai.prompt.messages")  # Of other conventions' model calls.
_NO_CONTENT = (
    "Record the messages in the spans, whole: with OpenTelemetry's own instrumentation, set "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY."
)


def has_spans(record: Json) -> bool:
    return "resourceSpans" in record or ("attributes" in record and bool(record.keys() & {"context", "spanId"}))


def requests_in(record: Json) -> Iterator[Json]:
    """The spans of agents and tools only repeat what those of the model's calls hold."""
    for span in _spans(record):
        attributes = span.get("attributes") or {}
        attributes = _from_otlp({"kvlistValue": {"values": attributes}}) if isinstance(attributes, list) else attributes
        operation = attributes.get("gen_ai.operation.name")
        if operation in _MODEL_CALLS or (operation is None and any(map(attributes.get, _OLDER_MARKS))):
            yield _request(span.get("name"), attributes)


def _spans(record: Json) -> list[Json]:
    if "resourceSpans" not in record:
        return [record]
    scopes = [scope for resource in record["resourceSpans"] for scope in resource.get("scopeSpans", ())]
    return [span for scope in scopes for span in scope.get("spans", ())]


def _from_otlp(value: Json) -> Any:
    """OTLP wraps each value in the name of its type."""
    if not value:
        return None
    ((kind, inner),) = value.items()
    if kind == "kvlistValue":
        return {pair["key"]: _from_otlp(pair.get("value", {})) for pair in inner.get("values", ())}
    if kind == "arrayValue":
        return [_from_otlp(each) for each in inner.get("values", ())]
    return int(inner) if kind == "intValue" else inner


def _request(name: str | None, attributes: Json) -> Json:
    def listed(key: str) -> list[Any]:
        if not isinstance(value := decoded(attributes.get(key, [])), list):
            raise ValueError(f"the span {name!r}, whose {key} is no JSON list, and may be cut off. {_NO_CONTENT}")
        return value

    if not (asked := listed("gen_ai.input.messages")):
        raise ValueError(
            f"the span {name!r} with no gen_ai.input.messages. Other conventions, such as gen_ai.prompt and "
            f"OpenInference's, are not read. {_NO_CONTENT}"
        )
    functions = [tool for tool in listed("gen_ai.tool.definitions") if tool.get("type", "function") == "function"]
    replies = listed("gen_ai.output.messages")  # The parts of one reply, unless several were asked for.
    if attributes.get("gen_ai.request.choice.count", 1) > 1:
        replies = replies[:1]
    return {
        "conversation_id": attributes.get("gen_ai.conversation.id"),
        "model": attributes.get("gen_ai.request.model"),
        "previous_response_id": attributes.get("gen_ai.request.previous_response.id"),
        "instructions": [_block(part) for part in listed("gen_ai.system_instructions")],
        "input": [_message(message) for message in asked],
        # Some record only a tool's name, which is no tool to offer.
        "tools": [tool for tool in functions if tool.get("parameters") is not None],
        "response": {"id": attributes.get("gen_ai.response.id"), "output": [_message(reply) for reply in replies]},
    }


def _message(message: Json) -> Json:
    role = "user" if message["role"] == "tool" else message["role"]  # Results are then blocks, as in Anthropic's.
    return {"role": role, "content": [_block(part) for part in message["parts"]]}


def _block(part: Json) -> Json:
    kind = part["type"]
    if kind == "text":
        if "content" not in part:
            raise ValueError(f"a span whose texts were left out. {_NO_CONTENT}")
        return {"type": "text", "text": part["content"]}
    if kind == "tool_call_response":  # pydantic-ai calls it the result.
        return {
            "type": "tool_result",
            "tool_use_id": part.get("id"),
            "content": part.get("response", part.get("result")),
        }
    if kind in ("uri", "blob") and part.get("modality") == "image":
        url = part.get("uri") or f"data:{part['mime_type']};base64,{part['content']}"
        return {"type": "image_url", "image_url": {"url": url}}
    only_named = {"uri": "file", "blob": "file", "server_tool_call_response": "server_tool_result"}
    return {"type": only_named[kind]} if kind in only_named else part
