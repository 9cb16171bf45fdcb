"""The replies to a user's own agent. Each is filed under the whole request, since the agent writes all of it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from corral_nb.agent.formats.base import Request
from corral_nb.agent.loop import Job
from corral_nb.agent.mending import send_mending
from corral_nb.credentials import without_secrets
from corral_nb.models.completion import Completion
from corral_nb.store.store import Replies
from corral_nb.study.reply_cache import ReplyCache, as_completion, digest
from corral_nb.study.trial import Noisy
from corral_nb.suites.volatile_ids import without_ids_or_dates

_NO_SETTINGS = ("user", "safety_identifier", "store", "prompt_cache_key", "prompt_cache_retention")


def limits_the_reply(request: Request) -> bool:
    """Whether the agent set a limit itself, so that a cut-off reply is not the server's doing."""
    return bool(request.keys() & {"max_tokens", "max_completion_tokens"})


class AgentReplies:
    def __init__(self, job: Job, cache: ReplyCache, replies: Replies, *, pays_for_any_change: bool) -> None:
        self._job, self._cache, self._replies = job, cache, replies
        self._outlines = set() if pays_for_any_change else {reply.get("outline") for reply in replies.values()}
        self._asked: Counter[str] = Counter()
        self._pays_for_any_change = pays_for_any_change
        self.diverged = False
        self.parameters: list[dict[str, Any]] = []  # Each set that the model was sent, for these replies.

    @property
    def is_replaying(self) -> bool:
        """Whether a stored trial is being checked, and all replies so far were its own."""
        return self._job.stored is not None and not self.diverged and not self._pays_for_any_change

    async def ask(self, request: Request, restore: Callable[[Request], Request]) -> Completion:
        """`restore` puts back what the client dropped. That comes from earlier replies, so it is no part of a key."""
        # Message by message, since most of them were in the last request too.
        parts = [{**request, "messages": None}, *request["messages"]]
        texts = [json.dumps(part, sort_keys=True, ensure_ascii=False) for part in parts]
        whole = digest(texts)
        repeat = self._asked[whole]  # An agent that asks the same again wants another sample.
        self._asked[whole] += 1
        key = digest(whole, repeat)
        if key in self._replies and not self._was_lost(stored := as_completion(self._replies[key]), request):
            # A reply that does not say was given the model's defaults.
            self._note(self._replies[key].get("parameters", self._job.model.with_parameters(request)))
            return stored
        # The agent runs once, so no second execution can tell an id from a change. Its looks must do.
        outline = digest([_outline(text) for text in texts], repeat)[:16]
        if outline in self._outlines and self._job.stored:
            raise Noisy("a request of the agent differs from the stored one only in a date, a time or an id")
        self.diverged = self._job.stored is not None
        sample = digest(self._job.sample, repeat) if repeat else self._job.sample
        request = {"temperature": None, **restore(request)}  # None keeps out the default, which nobody chose.
        completion = await send_mending(
            lambda body: self._cache.send(self._job.model, body, sample, self._job.timeout), request
        )
        sent = self._note(self._job.model.with_parameters(request))
        await self._cache.keep(
            self._job.key, key, completion, self._asked.total() - 1, outline=outline, parameters=sent
        )
        return completion

    def _note(self, body: Request) -> dict[str, Any]:
        plain = {name: value for name, value in body.items() if isinstance(value, str | int | float)}
        sent = {name: without_secrets(value) for name, value in plain.items() if name not in _NO_SETTINGS}
        if sent not in self.parameters:
            self.parameters.append(sent)
        return sent

    def _was_lost(self, reply: Completion, request: Request) -> bool:
        """Whether the server's own limit cut it off before a whole call. That limit may have been raised since."""
        if not self._job.model.is_cut_off_by_server(reply) or limits_the_reply(request):
            return False
        return not (reply.message.get("tool_calls") and self._job.format.read(reply.message, {}, cut_off=True).calls)


@lru_cache(maxsize=256)
def _outline(text: str) -> str:
    return digest(without_ids_or_dates(text))
