"""One request outside any trial, such as a writer's, metered and kept as a trial's are."""

from __future__ import annotations

from typing import Any, NamedTuple

from corral_nb.models.completion import Completion
from corral_nb.store.store import Store
from corral_nb.study.clerk import Clerk
from corral_nb.study.fingerprint import digest
from corral_nb.study.keys import Snapshot
from corral_nb.study.meter import Meter, Progress
from corral_nb.study.replay import Conversation, Stopped
from corral_nb.study.settings import Settings


class Answer(NamedTuple):
    completion: Completion | None  # None if it might not be bought; `progress.stopped_because` says why.
    progress: Progress  # Its `cost` is 0 for a stored reply.


async def ask(settings: Settings, store: Store, messages: list[dict[str, Any]], repeat: int) -> Answer:
    """Ask the first model, and close the store."""
    clerk, progress, model = Clerk(store), Progress(total=1), settings.models[0]
    try:
        snapshot = Snapshot(settings)
        meter, draw = Meter(store, clerk, progress, settings.max_cost, snapshot), digest(settings.seed, repeat)
        name = digest(snapshot.models[model], draw, messages)
        conversation = Conversation(meter, name, await meter.replies(name), model, draw, settings.timeout)
        try:
            return Answer(await conversation.ask({"messages": messages}), progress)
        finally:
            snapshot.note_what_the_run_changed()
    except Stopped:
        return Answer(None, progress)
    finally:
        await clerk.close()
