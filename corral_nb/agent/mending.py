"""Mends a history that a provider refuses. One from a log was cut short by users, and written for another model.

Servers differ in what they take, and one's demand is another's fault. So a request goes out as it is, and is mended
only once it has been refused, which costs nothing. Its reply is filed under the request as it was.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterator

from corral_nb.agent.formats.base import Message, Request
from corral_nb.agent.formats.native import native_name
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ModelError, ProviderFault
from corral_nb.suites.task import arguments_of

NO_RESULT = "This call has no result."
_GEMINIS_STAND_IN = {"google": {"thought_signature": "skip_thought_signature_validator"}}


async def send_mending(send: Callable[[Request], Awaitable[Completion]], request: Request) -> Completion:
    while True:
        try:
            return await send(request)
        except ProviderFault as fault:
            if not fault.was_refused:
                raise
            if (messages := mended(request["messages"], str(fault))) == request["messages"]:
                _stop_if_it_needs_signed_thinking(messages, str(fault))
                raise
            request = {**request, "messages": messages}


def mended(messages: list[Message], refusal: str) -> list[Message]:
    """As every provider wants them, and with what this one asks for. To mend them again changes nothing."""
    messages = [_with_valid_calls(_with_plain_parts(message)) for message in _paired(messages)]
    ids = [call.get("id") for message in messages for call in message.get("tool_calls") or ()]
    if not all(ids) or len(set(ids)) < len(ids) or re.search(r"(?i)(\b|_)ids?\b", refusal):
        messages = list(_with_new_ids(messages))
    if "reasoning_content" in refusal:  # DeepSeek and Kimi want some in each reply.
        messages = [_with_reasoning(message) for message in messages]
    if "thought_signature" in refusal:
        messages = [_with_signature(message) for message in messages]
    return messages


def _paired(messages: list[Message]) -> list[Message]:
    """Each call once, with its result right after it. A result of no call becomes the user's words."""
    turns: list[tuple[Message, list[Message]]] = []  # A message, and the results of its calls.
    waiting: dict[str | None, list[Message]] = {}  # By id, the stand-ins that a result may yet fill.
    for message in messages:
        if message.get("role") == "tool":
            if stand_ins := waiting.get(message.get("tool_call_id")):
                stand_ins.pop(0).update(message)
            else:
                turns.append(({"role": "user", "content": message.get("content") or NO_RESULT}, []))
            continue
        given = message.get("tool_calls") or []
        calls = [call for index, call in enumerate(given) if not call.get("id") or call not in given[:index]]
        results = [{"role": "tool", "tool_call_id": call.get("id"), "content": NO_RESULT} for call in calls]
        waiting |= {result["tool_call_id"]: [] for result in results}
        for result in results:
            waiting[result["tool_call_id"]].append(result)
        turns.append(({**message, "tool_calls": calls} if calls else message, results))
    return [each for message, results in turns for each in (message, *results)]


def _with_plain_parts(message: Message) -> Message:
    if not isinstance(parts := message.get("content"), list):
        return message
    texts = [isinstance(part, dict) and part.get("type") in ("input_text", "output_text") for part in parts]
    plain = [
        {"type": "text", "text": part["text"]} if is_text else part for part, is_text in zip(parts, texts, strict=True)
    ]
    return {**message, "content": plain}


def _with_valid_calls(message: Message) -> Message:
    """Under the names that the tools are offered by, and with an object for arguments."""
    calls = []
    for call in message.get("tool_calls") or ():
        if isinstance(function := call.get("function"), dict):
            broken = {"arguments": "{}"} if arguments_of(function) is None else {}
            call = {**call, "function": {**function, "name": native_name(str(function.get("name"))), **broken}}
        calls.append(call)
    return {**message, "tool_calls": calls} if calls else message


def _with_new_ids(paired: list[Message]) -> Iterator[Message]:
    """Nine letters and digits, which is all that Mistral takes."""
    calls = results = 0
    for message in paired:
        if message.get("role") == "tool":
            message = {**message, "tool_call_id": f"call{results:05}"}
            results += 1
        elif given := message.get("tool_calls"):
            message = {**message, "tool_calls": [{**call, "id": f"call{n:05}"} for n, call in enumerate(given, calls)]}
            calls += len(given)
        yield message


def _with_reasoning(message: Message) -> Message:
    lacks_it = message.get("role") == "assistant" and not message.get("reasoning_content")
    return {**message, "reasoning_content": " "} if lacks_it else message


def _with_signature(message: Message) -> Message:
    """Gemini checks the first call of each reply, and has a stand-in for calls that it did not write."""
    first, *others = message.get("tool_calls") or [None]
    return {**message, "tool_calls": [{"extra_content": _GEMINIS_STAND_IN, **first}, *others]} if first else message


def _stop_if_it_needs_signed_thinking(messages: list[Message], refusal: str) -> None:
    """Claude's has no stand-in. To go on would leave just the turns that follow a call without a score."""
    unsigned = any(message.get("tool_calls") and not message.get("thinking_blocks") for message in messages)
    if unsigned and re.search(r"redacted_thinking|thinking block", refusal):
        raise ModelError(
            "The model takes a task's earlier calls only with its own signed thinking. Turn its thinking off, or use "
            f'formats=["json"], which writes those calls as text. {refusal}'
        )
