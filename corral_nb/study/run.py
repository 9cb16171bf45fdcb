"""A study's run, on the background loop."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from corral_nb.background import background_loop, in_thread, submit
from corral_nb.store.store import Store
from corral_nb.study.clerk import Clerk
from corral_nb.study.plan import Plan
from corral_nb.study.record import describe
from corral_nb.study.scheduler import Scheduler

if TYPE_CHECKING:
    from corral_nb.results.results import Results


class Run:
    """Made by `Study.start`. Await it or call `wait` for the results; `results` has those so far."""

    def __init__(self, plan: Plan, store: Store) -> None:
        self._store, self._clerk, self._snapshot = store, Clerk(store), plan.snapshot
        self._scheduler = Scheduler(plan, store, self._clerk)
        self.progress, digest = self._scheduler.progress, plan.digest()
        with store.transaction():
            self._plan = store.find_plan(digest) or store.add_plan(digest, describe(plan), plan.rows())
            store.add_start(self._plan, self.progress.total)
        self._task: asyncio.Task[None] | None = None
        self._cancelled = False
        self._future = submit(self._run())

    async def _run(self) -> None:
        self.progress.started = time.monotonic()
        try:
            if not self._cancelled:
                self._task = asyncio.ensure_future(self._scheduler.run())
                with contextlib.suppress(asyncio.CancelledError):
                    await self._task
        finally:
            await self._clerk.close()
            if self.progress.total:
                await in_thread(self._snapshot.note_what_the_run_changed)

    def cancel(self) -> None:
        """Stop. Finished trials are kept. Those under way are torn down, and keep the replies that they have."""

        def stop() -> None:
            if self._task and not self._task.cancelling():
                self._task.cancel()

        self._cancelled = True
        background_loop().call_soon_threadsafe(stop)

    @property
    def done(self) -> bool:
        return self._future.done()

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the end without reading the results, and return whether it came."""
        return bool(concurrent.futures.wait([self._future], timeout).done)

    def wait(self, timeout: float | None = None) -> Results:
        """The results, once the run has ended. An error that stopped it is raised here."""
        if not self.join(timeout):
            raise TimeoutError(f"The run is still going after {timeout} seconds. Wait again, or cancel it.")
        self._future.result()
        return self.results

    @property
    def results(self) -> Results:
        from corral_nb.results.results import read_results

        return read_results(self._store, self._plan)

    def __await__(self) -> Generator[Any, None, Results]:
        yield from asyncio.shield(asyncio.wrap_future(self._future)).__await__()
        return self.results

    def __repr__(self) -> str:
        return f"<Run: {self.progress.done} of {self.progress.total} trials, {'ended' if self.done else 'running'}>"
