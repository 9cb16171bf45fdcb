"""OpenAI's Responses. litellm translates it; what that would drop is translated here, or refused."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from corral_nb.dialects.base import Dialect, Json, Untranslatable, named_events, new_id, require_known, token_counts
from corral_nb.dialects.bridges import bridges
from corral_nb.dialects.chat import NO_LOGPROBS, ChatCompletions
from corral_nb.dialects.conversation import plain_messages
from corral_nb.models.completion import Completion

_SETTINGS = {
    "instructions", "tool_choice", "parallel_tool_calls", "temperature", "top_p", "max_output_tokens", "reasoning",
    "text",
}  # fmt: skip
_READ_HERE = {"input", "tools", "previous_response_id", "include", "model", "stream", "stream_options"}
# These are about OpenAI's records, caches and bills. They change no reply, and other providers refuse them.
_BOOKKEEPING = {
    "store", "metadata", "user", "safety_identifier", "service_tier", "prompt_cache_key", "prompt_cache_retention",
    "prompt_cache_options",
}  # fmt: skip
_CALLS = ("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output")
_RUN_BY_OPENAI = (
    "web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call",
    "mcp_list_tools", "tool_search_call", "tool_search_output",
)  # fmt: skip
ITEM_TYPES = ("reasoning", *_CALLS, *_RUN_BY_OPENAI)


class Responses(Dialect):
    name, path = "Responses", "/responses"

    def request(self, body: Json, model: str) -> Json:
        defaults = {"truncation": "disabled", "background": False}
        changed = {name: value for name, value in body.items() if value != defaults.get(name)}
        require_known(changed, _SETTINGS | _READ_HERE | _BOOKKEEPING)
        if "message.output_text.logprobs" in (body.get("include") or ()):
            raise Untranslatable(NO_LOGPROBS)
        if not (items := items_in(body["input"])):
            raise Untranslatable("a request with no input.")
        if hosted := [tool["type"] for tool in body.get("tools") or () if not _is_run_by_client(tool)]:
            raise Untranslatable(f"the tool {hosted[0]!r}, which only OpenAI can run. Leave it out for the study.")
        settings = {name: body[name] for name in _SETTINGS if body.get(name) is not None}
        settings["tools"] = _loaded_tools(body.get("tools") or [], items)
        bridge = bridges().responses.transform_responses_api_request_to_chat_completion_request
        request = bridge("model", [], settings, custom_llm_provider="openai")
        request["messages"] = plain_messages([*request["messages"], *item_messages(items)], is_log=False)
        request["verbosity"] = settings.get("text", {}).get("verbosity")
        for litellms_own in ("custom_llm_provider", "reasoning_summary"):
            request.pop(litellms_own, None)
        return ChatCompletions().request(request, model)

    def reply(self, completion: Completion, body: Json) -> Json:
        chat = ChatCompletions().reply(completion, body)
        said = {name: completion.message.get(name) for name in ("role", "content", "tool_calls")}
        chat["choices"][0]["message"] = said  # With no reasoning: not every client would bring it back.
        items = items_in(body["input"])
        asked = {**body, "tools": _loaded_tools(body.get("tools") or [], items)}
        reply = bridges().responses.transform_chat_completion_response_to_responses_api_response(items, asked, chat)
        read, written = token_counts(completion)
        usage: Json = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        return {**reply.model_dump(mode="json", exclude_none=True), "id": new_id("resp_"), "usage": usage}

    def stream(self, reply: Json, body: Json) -> str:
        opening: Json = {**reply, "status": "in_progress", "output": [], "usage": None}
        events = [{"type": f"response.{stage}", "response": opening} for stage in ("created", "in_progress")]
        for index, item in enumerate(reply["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            events += [{**fields, **place, "type": f"response.{kind}"} for kind, fields in _item_events(item)]
        events.append({"type": f"response.{reply['status']}", "response": reply})
        return named_events({**event, "sequence_number": number} for number, event in enumerate(events))

    def previous_id(self, body: Json) -> str | None:
        return body.get("previous_response_id")

    def continued(self, body: Json, earlier: Json, reply: Json) -> Json:
        """OpenAI carries over neither the instructions nor the tools."""
        return {**body, "input": [*items_in(earlier["input"]), *reply["output"], *items_in(body.get("input"))]}


def items_in(given: Any) -> list[Json]:
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given or ())


def _is_item(given: Any) -> bool:
    """Whether it is one of the items that are no message."""
    return isinstance(given, dict) and "role" not in given and isinstance(given.get("type"), str)


def item_messages(items: list[Any]) -> Iterator[Any]:
    """A message for each item. One that is a message already stays as it is, for `plain_messages` to read."""
    for item in items:
        if not _is_item(item):
            yield item
        elif item["type"] in _CALLS:
            # The last only: before a result, litellm puts any call of that id that this process has seen.
            yield bridges().responses.transform_responses_api_input_to_messages([item], {})[-1]
        elif item["type"] == "tool_search_call" and item.get("execution") == "client":
            call = {"id": item["call_id"], "name": "tool_search", "arguments": item["arguments"]}
            yield {"role": "assistant", "tool_calls": [call]}
        elif item["type"] == "tool_search_output" and item.get("execution") == "client":
            found = [tool["function"]["name"] for tool in _chat_tools(item["tools"])]
            yield {"role": "tool", "tool_call_id": item["call_id"], "content": json.dumps(found)}
        elif item["type"] in _RUN_BY_OPENAI:
            yield {"role": "assistant", "content": f"[{item['type']}]"}
        elif item["type"] != "reasoning":
            raise Untranslatable(f"an item of the type {item['type']!r}, which is not read. Leave it out.")


def logged_tools(tools: list[Json], items: list[Any]) -> list[Json]:
    """Those that the client runs and the model was shown, under the names that their calls get."""
    if not all(tool.get("type") and "function" not in tool for tool in tools):  # In another dialect's shape.
        return tools
    own = [tool for tool in _loaded_tools(tools, items) if _is_run_by_client(tool)]
    return own if all(tool["type"] == "function" for tool in own) else _chat_tools(own)


def _chat_tools(tools: list[Json]) -> list[Json]:
    translated, _ = bridges().responses.transform_responses_api_tools_to_chat_completion_tools(tools)
    return translated


def _is_run_by_client(tool: Json) -> bool:
    return tool["type"] in ("function", "custom", "namespace") or tool.get("execution") == "client"


def _found_tools(items: list[Any]) -> list[Json]:
    return [tool for item in items if _is_item(item) and item["type"] == "tool_search_output" for tool in item["tools"]]


def _loaded_tools(tools: list[Json], items: list[Json]) -> list[Json]:
    """A deferred tool is shown once a search has found it. A search may find some of a namespace's tools."""
    loaded: dict[tuple[str, str | None], Json] = {}
    for tool in [*_undeferred(tools), *_found_tools(items)]:
        key = tool["type"], tool.get("name")
        if tool["type"] == "namespace":
            members = [*loaded.get(key, {}).get("tools", ()), *tool["tools"]]
            tool = {**tool, "tools": list({member["name"]: member for member in members}.values())}
        loaded[key] = tool
    return list(loaded.values())


def _undeferred(tools: list[Json]) -> Iterator[Json]:
    for tool in tools:
        if tool["type"] == "namespace":
            if members := list(_undeferred(tool["tools"])):
                yield {**tool, "tools": members}
        elif not tool.get("defer_loading"):
            yield tool


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    opening = {**item, "status": "in_progress"}
    if item["type"] == "message":
        yield "output_item.added", {"item": {**opening, "content": []}}
        for index, part in enumerate(item["content"]):
            yield "content_part.added", {"content_index": index, "part": {**part, "text": ""}}
            yield "output_text.delta", {"content_index": index, "delta": part.get("text", ""), "logprobs": []}
            yield "output_text.done", {"content_index": index, "text": part.get("text", ""), "logprobs": []}
            yield "content_part.done", {"content_index": index, "part": part}
    elif item["type"] == "function_call":
        yield "output_item.added", {"item": {**opening, "arguments": ""}}
        yield "function_call_arguments.delta", {"delta": item["arguments"]}
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
    else:
        yield "output_item.added", {"item": opening}
    yield "output_item.done", {"item": item}
