"""Notice a server that answers a prompt which its model did not read whole. That would flatten a study's curve.

Tokenizers, templates and caches differ, so a low count of prompt tokens proves nothing. It only leads to a test: the
request is sent again with a few more words. If the count stays exactly the same, the model did not read that place.
"""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

import pydantic_core

from corral_nb.models.completion import Completion
from corral_nb.models.faults import ModelError
from corral_nb.models.tokens import count_request, count_text
from corral_nb.tools.content_blocks import text_of

Body = dict[str, Any]

_MORE_WORDS = "Please read all of the following text with care.\n"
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

    def __init__(self, model: str) -> None:
        self._model = model
        self._reads_tools = False
        self._reads_system = False
        self._words_known_to_fit = 0
        self._longest_words = 0
        self._longest_tokens = 0.0  # What the server counted for that request.
        self._passed: set[float] = set()  # The counts of the replies that were let through.

    async def check(self, body: Body, reply: Completion, send: Callable[[Body], Awaitable[Completion]]) -> None:
        """Raise ModelError if the model did not read all of `body`. The price of a test is added to the reply's."""
        tokens = reply.input_tokens
        if reply.status != "ok" or math.isnan(tokens) or tokens <= 0:
            return

        async def counts_the_same(longer: Body) -> bool:
            second = await send(longer)
            reply.cost += second.cost
            return second.input_tokens == tokens

        words = _count_words(body)
        is_stuck = words > self._longest_words + 3 and tokens <= self._longest_tokens
        if words > self._longest_words:
            self._longest_words, self._longest_tokens = words, tokens
        if reply.message.keys() & {"tool_calls", "malformed_call"}:
            self._reads_tools = True
        may_lack_tools = False
        if _offers_functions(body) and not self._reads_tools:
            may_lack_tools = is_stuck or tokens < _tokens_with_brief_tools(body)

        # A cut hides a change to the tools as well, so it is tested for first.
        may_be_cut = is_stuck or tokens < words or _is_usual_window(tokens) or may_lack_tools
        if may_be_cut and tokens >= _SMALLEST_WINDOW and words > self._words_known_to_fit:
            if await counts_the_same(_with_longer_task(body)):
                raise self._error(_CUTS_PROMPTS, tokens)
            self._words_known_to_fit = max(words, self._words_known_to_fit)
        if may_lack_tools:
            if await counts_the_same(_with_longer_tool(body)):
                raise self._error(_DROPS_TOOLS, tokens)
            self._reads_tools = True
        if not self._reads_system and _opens_a_prompt_format(body):
            may_lack_system = tokens < _tokens_with_brief_system(body)
            ignores_system = may_lack_system and await counts_the_same(_with_longer_message(body, 0))
            # If nothing changes the count, it is made up, as a mock's is.
            if ignores_system and not await counts_the_same(_with_longer_task(body)):
                raise self._error(_DROPS_SYSTEM, tokens)
            self._reads_system = True
        self._passed.add(tokens)

    def _error(self, what_it_does: str, tokens: float) -> ModelError:
        message = f"The server of {self._model} {what_it_does.format(tokens=int(tokens))}"
        if tokens in self._passed:
            message += " An earlier reply had that count too, and is stored, so then give the study a new path."
        return ModelError(message)


def _is_usual_window(tokens: float) -> bool:
    """Windows are round numbers, and some servers keep one token free."""
    return any(size in (256, 512) or size % 1024 == 0 or size % 1000 == 0 for size in (tokens, tokens + 1))


def _offers_functions(body: Body) -> bool:
    """A user's own agent may send other kinds of tools, or forbid calls, and then a server may leave the tools out."""
    return bool(body.get("tools")) and "function" in body["tools"][0] and body.get("tool_choice") != "none"


def _opens_a_prompt_format(body: Body) -> bool:
    """Whether this is a trial's first request, with the documentation in its system message."""
    roles = [message["role"] for message in body["messages"]]
    return roles[0] == "system" and "assistant" not in roles and not body.get("tools")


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


def _with_longer_task(body: Body) -> Body:
    """The words go in the oldest message after the system's, since some servers drop that one and cut no other."""
    first_task = next((index for index, message in enumerate(body["messages"]) if message["role"] != "system"), 0)
    return _with_longer_message(body, first_task)


def _with_longer_message(body: Body, index: int) -> Body:
    body = copy.deepcopy(body)
    message = body["messages"][index]
    if isinstance(message.get("content"), list):
        message["content"].insert(0, {"type": "text", "text": _MORE_WORDS})
    else:
        message["content"] = _MORE_WORDS + (message.get("content") or "")
    return body


def _with_longer_tool(body: Body) -> Body:
    body = copy.deepcopy(body)
    tool = body["tools"][0]["function"]
    tool["description"] = _MORE_WORDS + (tool.get("description") or "")
    return body
