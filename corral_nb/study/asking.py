"""One request outside any trial, such as a writer's."""

from __future__ import annotations

from typing import Any, NamedTuple

from corral_nb.background import wait_for
from corral_nb.models.completion import Completion
from corral_nb.models.model import Model
from corral_nb.store.store import Store
from corral_nb.study.budget import Stopped
from corral_nb.study.keys import digest, model_key
from corral_nb.study.progress import Progress
from corral_nb.study.reply_cache import ReplyCache, RunState, StudyReplyCache, as_completion
from corral_nb.study.settings import Settings
from corral_nb.study.store_writer import StoreWriter

SECONDS_WITHOUT_A_STUDY = 120


class Answer(NamedTuple):
    completion: Completion | None  # None if the request might not be sent; `progress.stopped_because` says why.
    progress: Progress  # Its `cost` is 0 for a stored reply.


def ask_model(model: Model, messages: list[dict[str, Any]], *, repeat: int = 0) -> Completion:
    """With a study's retries, but outside any study: the reply is not stored."""
    return wait_for(ReplyCache().send(model, {"messages": messages}, digest(repeat), SECONDS_WITHOUT_A_STUDY))


async def ask_and_store(
    settings: Settings, store: Store, state: RunState, model: Model, messages: list[dict[str, Any]], repeat: int
) -> Answer:
    """It closes the store."""
    writer, progress = StoreWriter(store), Progress(total=1)
    try:
        cache, sample = StudyReplyCache(writer, state, progress, settings.max_cost), digest(settings.seed, repeat)
        conversation, request = digest(model_key(model), sample, messages), digest(messages)
        if stored := cache.usable(await cache.load(conversation), model).get(request):
            return Answer(as_completion(stored), progress)
        completion = await cache.send(model, {"messages": messages}, sample, settings.timeout)
        await cache.keep(conversation, request, completion, step=0)
        return Answer(completion, progress)
    except Stopped:
        return Answer(None, progress)
    finally:
        await writer.close()
