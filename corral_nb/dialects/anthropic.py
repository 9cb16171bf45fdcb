"""Anthropic's Messages. litellm translates its settings.

Its messages are read as a log's are. Replies are written here, since litellm would complete a call that was cut off.
"""

from __future__ import annotations

import json
from collections.abc import Iterator

from corral_nb.dialects.base import Dialect, Json, Untranslatable, named_events, new_id, require_known, token_counts
from corral_nb.dialects.bridges import bridges
from corral_nb.dialects.conversation import plain_messages
from corral_nb.models.completion import Completion
from corral_nb.suites.task import arguments_of

_SETTINGS = {
    "max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "tool_choice", "thinking", "output_config",
    "output_format",
}  # fmt: skip
_READ_HERE = {"messages", "system", "tools", "thread", "model", "stream"}
# These are about Anthropic's records, caches and bills. They change no reply, and other providers refuse them.
_BOOKKEEPING = {"metadata", "cache_control", "service_tier", "inference_geo", "diagnostics"}


class Messages(Dialect):
    name, path = "Anthropic's Messages", "/messages"

    def request(self, body: Json, model: str) -> Json:
        require_known(body, _SETTINGS | _READ_HERE | _BOOKKEEPING)
        if not body["messages"]:
            raise Untranslatable("a request with no messages.")
        request = _settings(body, is_for_claude="claude" in model)
        system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        request["messages"] = plain_messages([*system, *body["messages"]], is_log=False)
        if body.get("tools"):
            request["tools"] = [_chat_tool(tool) for tool in body["tools"]]
        return request

    def reply(self, completion: Completion, body: Json) -> Json:
        text, calls = completion.message.get("content"), completion.message.get("tool_calls", ())
        read, written = token_counts(completion)
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": body.get("model", ""),
            "content": [*([{"type": "text", "text": text}] if text else []), *map(_tool_use, calls)],
            "stop_reason": "max_tokens" if completion.cut_off else "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": read, "output_tokens": written},
        }

    def stream(self, reply: Json, body: Json) -> str:
        opening: Json = {**reply, "content": [], "stop_reason": None, "usage": {**reply["usage"], "output_tokens": 0}}
        events: list[Json] = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(reply["content"]):
            events += [{**event, "index": index} for event in _block_events(block)]
        ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        events += [{"type": "message_delta", "delta": ending, "usage": reply["usage"]}, {"type": "message_stop"}]
        return named_events(events)

    def previous_id(self, body: Json) -> str | None:
        thread = body.get("thread")
        return thread.get("previous_message_id") if isinstance(thread, dict) else None

    def continued(self, body: Json, earlier: Json, reply: Json) -> Json:
        """A thread keeps the system message and the tools that it was made with."""
        messages = [*earlier["messages"], {"role": "assistant", "content": reply["content"]}, *body["messages"]]
        return {"system": earlier.get("system"), "tools": earlier.get("tools"), **body, "messages": messages}

    def failed_calls(self, body: Json) -> set[str]:
        content = body["messages"][-1]["content"]
        return {block["tool_use_id"] for block in content if isinstance(block, dict) and block.get("is_error")}


def _settings(body: Json, *, is_for_claude: bool) -> Json:
    """Claude gets the thinking that was asked for, and another model the nearest reasoning_effort."""
    given = {name: body[name] for name in _SETTINGS if body.get(name) is not None}
    if not is_for_claude and given.get("thinking", {}).get("type") == "disabled":
        del given["thinking"]  # A model that cannot reason refuses any reasoning_effort.
    for_bridge = {**given, "model": "claude" if is_for_claude else "model", "messages": []}
    settings, _ = bridges().anthropic.translate_anthropic_to_openai(for_bridge)
    del settings["model"]
    if given.get("tool_choice", {}).get("disable_parallel_tool_use"):
        settings["parallel_tool_calls"] = False
    if effort := given.get("output_config", {}).get("effort"):
        settings |= {"output_config": {"effort": effort}} if is_for_claude else {"reasoning_effort": effort}
    return settings


def _chat_tool(tool: Json) -> Json:
    if "input_schema" not in tool:
        raise Untranslatable(f"the tool {tool['type']!r}, which only Claude knows. Leave it out for the study.")
    if unread := [name for name in ("input_examples", "defer_loading") if tool.get(name)]:
        raise Untranslatable(f"{unread[0]!r} in the tool {tool['name']}, which is not passed on. Leave it out.")
    function = {name: tool[name] for name in ("name", "description", "strict") if tool.get(name) is not None}
    return {"type": "function", "function": {**function, "parameters": tool["input_schema"]}}


def _tool_use(call: Json) -> Json:
    function = call["function"]
    if (arguments := arguments_of(function)) is None:  # The input must be an object. This one fits no tool.
        arguments = {"INVALID_JSON": function["arguments"]}
    return {"type": "tool_use", "id": call["id"], "name": function["name"], "input": arguments}


def _block_events(block: Json) -> Iterator[Json]:
    if block["type"] == "text":
        empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        empty, delta = {**block, "input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    yield {"type": "content_block_start", "content_block": empty}
    yield {"type": "content_block_delta", "delta": delta}
    yield {"type": "content_block_stop"}
