"""The seam for where trials run: here, or on a cluster."""

from __future__ import annotations

import contextlib
from typing import Any

from corral_nb.agent.loop import Job
from corral_nb.lookup import look_up
from corral_nb.study.reply_cache import StudyReplyCache
from corral_nb.study.trial import Act, Execution, run_trial
from corral_nb.suites.suite import Suite


class Executor:
    """Runs trials in this process. Another place is a subclass."""

    threads: int | None = None  # How many trials it has room for, if that is known.
    shares_memory = True  # Whether two trials see the same globals.

    def __init__(self, cache: StudyReplyCache) -> None:
        self.cache = cache

    def running(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Held for as long as a plan runs."""
        return contextlib.nullcontext()

    async def run_trial(self, job: Job, act: Act) -> Execution:
        return await run_trial(job, act, self.cache)


def executor_for(client: Any, suite: Suite, cache: StudyReplyCache) -> Executor:
    return Executor(cache) if client is None else look_up("dask cluster")(client, suite, cache)
