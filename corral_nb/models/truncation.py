"""Notice a server that answers a prompt which its model did not read whole. That would flatten a study's curve.

Tokenizers, templates and caches differ, so a low count of prompt tokens proves nothing. It only leads to a test: the
request is sent again with a few more words. If the count stays exactly the same, the model is asked for code words that
are put in that place. Only if it cannot give them does the run stop.
"""

from __future__ import annotations

import asyncio
import copy
import json
import math
import uuid
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

import pydantic_core

from corral_nb.models.completion import Completion
from corral_nb.models.faults import ModelError
from corral_nb.models.tokens import count_request, count_text
from corral_nb.tools.content_blocks import text_of

Body = dict[str, Any]
Send = Callable[[Body], Awaitable[Completion]]
Place = Callable[[Body, str], Body]  # It gives a copy of a request, with more text in one place.

_MORE_WORDS = "Please read all of the following text with care.\n"
_CODE_WORDS = ("PELICAN", "GRANITE", "SAFFRON")
_QUESTION = "\n\nLeave the task aside. Reply with every code word that you were given, in any message or tool."
_SMALLEST_WINDOW = 255
_CUTS_PROMPTS = (
    "cuts long prompts, so the model did not read all that was sent: it counted {tokens} tokens for a prompt, and the "
    "same for a longer one. Give the server a larger window. For Ollama, set OLLAMA_CONTEXT_LENGTH, or use "
    'cn.Model("ollama_chat/NAME", num_ctx=...).'
)
_DROPS_TOOLS = (
    "drops native tools, so the model read no documentation: it counted {tokens} tokens for a request, and the same "
    'with a longer description. Give the server a chat template that shows tools, or use formats=["json"].'
)
_DROPS_SYSTEM = (
    "drops the system message, so the model read no documentation: it counted {tokens} tokens for a request, and the "
    "same with a longer system message. Give the server a chat template that shows that message."
)


class PromptCheck:
    """What one server's counts have shown so far."""

    def __init__(self, model: str, name: str = "") -> None:
        self._model, self._name = model, name or uuid.uuid4().hex
        self._reads_tools = False
        self._reads_system = False
        self._words_known_to_fit = 0
        self._longest_words = 0
        self._longest_tokens = 0.0  # What the server counted for that request.
        self._passed: set[float] = set()  # The counts of the replies that were let through.
        self._testing = asyncio.Lock()  # One test answers for all the replies that wait.
        self._failure: ModelError | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Each trial on a Dask worker has a copy of the model. They share what the worker has found."""
        return _shared_check, (self._model, self._name)

    def note_calls(self, reply: Completion) -> None:
        """A model that calls a tool, however badly, has read of it."""
        if reply.message.keys() & {"tool_calls", "malformed_call"}:
            self._reads_tools = True

    async def check(self, body: Body, reply: Completion, send: Send) -> None:
        """Raise ModelError if the model did not read all of `body`."""
        self.note_calls(reply)
        tokens = reply.input_tokens
        if reply.status != "ok" or math.isnan(tokens) or tokens <= 0:
            return
        words = _count_words(body)
        is_stuck = words > self._longest_words + 3 and tokens <= self._longest_tokens
        if words > self._longest_words:
            self._longest_words, self._longest_tokens = words, tokens

        may_be_cut = is_stuck or tokens < words or _is_usual_window(tokens)
        may_lack_tools = may_lack_system = False
        if not self._reads_tools and _offers_functions(body):
            may_lack_tools = is_stuck or tokens < _tokens_with_brief_tools(body)
        if not self._reads_system and _opens_a_prompt_format(body):
            may_lack_system = tokens < _tokens_with_brief_system(body)
            self._reads_system = not may_lack_system

        if may_lack_tools or may_lack_system or (may_be_cut and self._may_not_fit(words, tokens)):
            earlier_failure = self._failure
            async with self._testing:
                if self._failure is not earlier_failure:
                    raise ModelError(str(self._failure))
                if may_lack_tools and not self._reads_tools:
                    await self._test_documentation(body, tokens, send, _in_first_tool, _DROPS_TOOLS)
                    self._reads_tools = True
                if may_lack_system and not self._reads_system:
                    await self._test_documentation(body, tokens, send, _in_first_message, _DROPS_SYSTEM)
                    self._reads_system = True
                if may_be_cut:
                    await self._test_window(body, tokens, send)
        self._passed.add(tokens)

    def _may_not_fit(self, words: int, tokens: float) -> bool:
        return tokens >= _SMALLEST_WINDOW and words > self._words_known_to_fit

    async def _test_documentation(self, body: Body, tokens: float, send: Send, place: Place, flaw: str) -> None:
        if (await send(place(body, _MORE_WORDS))).input_tokens != tokens:
            if _is_first_request(body):  # A later one may have lost its oldest messages.
                self._note_fit(body)
            return
        is_read, asked_tokens = await _ask_for_code_words(body, [place], send)
        if is_read:  # But a cut elsewhere would keep the count the same, too.
            return await self._test_window(body, tokens, send)
        is_constant = asked_tokens == tokens
        if is_constant and tokens >= _SMALLEST_WINDOW:
            raise self._error(_CUTS_PROMPTS, tokens)
        # A small count that nothing changes is made up, as a mock's is. A model that calls no tool gets no such doubt.
        if not is_constant or place is _in_first_tool:
            raise self._error(flaw, tokens)

    async def _test_window(self, body: Body, tokens: float, send: Send) -> None:
        if not self._may_not_fit(_count_words(body), tokens):
            return
        if (await send(_in_first_task(body, _MORE_WORDS))).input_tokens == tokens:
            places: list[Place] = [_in_first_message, _in_first_task]
            if _offers_functions(body):
                places.append(_in_first_tool)
            is_read, _ = await _ask_for_code_words(body, places, send)
            if not is_read:
                raise self._error(_CUTS_PROMPTS, tokens)
        self._note_fit(body)

    def _note_fit(self, body: Body) -> None:
        """The test's request was longer by the added words, and it fitted."""
        self._words_known_to_fit = max(_count_words(body) + _words_in(_MORE_WORDS), self._words_known_to_fit)

    def _error(self, what_it_does: str, tokens: float) -> ModelError:
        message = f"The server of {self._model} {what_it_does.format(tokens=int(tokens))}"
        if tokens in self._passed:
            message += " An earlier reply had that count too, and is stored, so then give the study a new path."
        self._failure = ModelError(message)
        return self._failure


@lru_cache(maxsize=64)
def _shared_check(model: str, name: str) -> PromptCheck:
    return PromptCheck(model, name)


async def _ask_for_code_words(body: Body, places: list[Place], send: Send) -> tuple[bool, float]:
    """Whether the model can tell a word from each of these places, and the server's count for that request."""
    words = _CODE_WORDS[: len(places)]
    for place, word in zip(places, words, strict=True):
        body = place(body, f"One code word is {word}.\n")
    last = body["messages"][-1]
    if isinstance(last.get("content"), list):
        last["content"].append({"type": "text", "text": _QUESTION})
    else:
        last["content"] = (last.get("content") or "") + _QUESTION
    answer = await send(body)
    said = json.dumps(answer.message).upper()
    return all(word in said for word in words), answer.input_tokens


def _is_usual_window(tokens: float) -> bool:
    """Windows are round numbers, and some servers keep one token free."""
    return any(size in (256, 512) or size % 1024 == 0 or size % 1000 == 0 for size in (tokens, tokens + 1))


def _offers_functions(body: Body) -> bool:
    """A user's own agent may send other kinds of tools, or forbid calls, and then a server may leave the tools out."""
    return bool(body.get("tools")) and "function" in body["tools"][0] and body.get("tool_choice") != "none"


def _opens_a_prompt_format(body: Body) -> bool:
    """Whether this is a trial's first request, with the documentation in its system message."""
    return body["messages"][0]["role"] == "system" and _is_first_request(body) and not body.get("tools")


def _is_first_request(body: Body) -> bool:
    return all(message["role"] != "assistant" for message in body["messages"])


def _count_words(body: Body) -> int:
    """Quick to count, and fewer than the tokens of any usual tokenizer."""
    words = sum(_words_in(text_of(message.get("content"))) for message in body["messages"])
    return words + _words_in(pydantic_core.to_json(body.get("tools", [])).decode())


@lru_cache(maxsize=256)
def _words_in(text: str) -> int:
    """Most of a request's texts were in the last one too."""
    return len(text.split())


def _tokens_with_brief_tools(body: Body) -> float:
    """Some templates write tools in little more than half the tokens of JSON."""
    return count_request(body) - count_text(json.dumps(body["tools"])) / 2


def _tokens_with_brief_system(body: Body) -> float:
    """With a third of our count for the system message, which even a far better tokenizer seldom reaches."""
    return count_request(body) - count_text(text_of(body["messages"][0]["content"])) * 2 / 3


def _in_first_message(body: Body, text: str) -> Body:
    return _in_message(body, text, 0)


def _in_first_task(body: Body, text: str) -> Body:
    """The words go in the oldest message after the system's, since some servers drop that one and cut no other."""
    first_task = next((index for index, message in enumerate(body["messages"]) if message["role"] != "system"), 0)
    return _in_message(body, text, first_task)


def _in_message(body: Body, text: str, index: int) -> Body:
    body = copy.deepcopy(body)
    message = body["messages"][index]
    if isinstance(message.get("content"), list):
        message["content"].insert(0, {"type": "text", "text": text})
    else:
        message["content"] = text + (message.get("content") or "")
    return body


def _in_first_tool(body: Body, text: str) -> Body:
    body = copy.deepcopy(body)
    tool = body["tools"][0]["function"]
    tool["description"] = text + (tool.get("description") or "")
    return body
