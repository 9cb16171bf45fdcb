"""A scorer's way to ask a model, through the reply cache."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from corral_nb.models.completion import Completion
from corral_nb.models.faults import ModelError, ProviderFault
from corral_nb.models.model import Model
from corral_nb.study.ledger import Stopped
from corral_nb.study.reply_cache import ReplyCache, as_completion, digest, model_key
from corral_nb.suites.session import ScorerFault


class Grader:
    """Grades are filed under the trial's sample, so conditions that made the same attempt get the same grade."""

    def __init__(self, cache: ReplyCache, sample: str, timeout: float) -> None:
        self._cache, self._sample, self._timeout = cache, sample, timeout
        self._interruption: Exception | None = None

    async def consult(self, given: Any, messages: list[dict[str, Any]], read: Callable[[str], Any]) -> Any:
        try:
            model = await self._cache.judge(given)
            key = digest(model_key(model), messages)
            async with self._cache.grading.setdefault(self._sample + key, asyncio.Lock()):
                grades = await self._cache.load(self._sample)
                if key in grades and self._cache.usable({key: grades[key]}, model):
                    return _read(as_completion(grades[key]), read)
                return await self._send(model, messages, key, read)
        except ProviderFault as error:
            raise ScorerFault(f"The judge gave no grade: {error}") from None
        except (Stopped, ModelError, OSError) as error:
            self._interruption = error
            raise

    def raise_interruption(self) -> None:
        """What should stop the run came up through the user's scorer, which may have caught it."""
        if self._interruption:
            raise self._interruption

    async def _send(self, model: Model, messages: list[dict[str, Any]], key: str, read: Callable[[str], Any]) -> Any:
        completion = await self._cache.send(model, {"messages": messages}, self._sample, self._timeout)
        grade = _read(completion, read)  # One that cannot be read is not kept.
        await self._cache.keep(self._sample, key, completion, step=0)
        return grade


def _read(completion: Completion, read: Callable[[str], Any]) -> Any:
    if completion.cut_off:
        raise ScorerFault("The judge's reply was cut off at the length limit. Raise its max_tokens.")
    if completion.status != "ok":
        raise ScorerFault(f"The judge gave no grade ({completion.status}). {completion.detail}")
    try:
        return read(completion.message.get("content") or "")
    except ValueError as error:
        raise ScorerFault(str(error)) from None
