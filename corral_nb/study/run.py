"""A study's run, on the background loop."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from corral_nb.background import background_loop, submit
from corral_nb.store.store import Store
from corral_nb.study.plan import Plan
from corral_nb.study.reply_cache import RunState
from corral_nb.study.scheduler import Scheduler
from corral_nb.study.store_writer import StoreWriter

if TYPE_CHECKING:
    from corral_nb.reporting.results import Results


class Run:
    """Made by `Study.start`. Await it or call `wait` for the results; `results` has those so far."""

    def __init__(self, plan: Plan, store: Store, state: RunState) -> None:
        self._store, self._writer = store, StoreWriter(store)
        self._scheduler = Scheduler(plan, self._writer, state)
        self.progress = self._scheduler.progress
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
            try:
                await self._writer.do(self._scheduler.plan_writer.end)
            finally:
                await self._writer.close()

    def stop(self) -> None:
        """Send no further request. Those under way are waited for, and their replies kept."""
        self._scheduler.cache.is_stopped = True

    def cancel(self) -> None:
        """Stop at once. Finished trials are kept. Those under way are torn down, and keep their replies."""

        def stop() -> None:
            if self._task and not self._task.cancelling():
                self._task.cancel()

        self._cancelled = True
        background_loop().call_soon_threadsafe(stop)

    @property
    def done(self) -> bool:
        """Whether the run has ended, for whatever reason."""
        return self._future.done()

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the end, for at most `timeout` seconds, and return whether it came. No results are read."""
        return bool(concurrent.futures.wait([self._future], timeout).done)

    def follow(self, show: Callable[[], None]) -> None:
        """Wait for the end, and call `show` as the run goes."""
        try:
            while not self.join(0.2):
                show()
        finally:
            self.cancel()  # After Ctrl-C, this frees the file for the next run.
            self.join()
        show()

    def wait(self, timeout: float | None = None) -> Results:
        """The results, once the run has ended. An error that stopped it is raised here."""
        if not self.join(timeout):
            raise TimeoutError(f"The run is still going after {timeout} seconds. Wait again, or cancel it.")
        self._future.result()
        return self.results

    @property
    def results(self) -> Results:
        """The results so far."""
        from corral_nb.reporting.results import read_results

        return read_results(self._store, self._scheduler.plan_writer.number)

    def __await__(self) -> Generator[Any, None, Results]:
        yield from asyncio.shield(asyncio.wrap_future(self._future)).__await__()
        return self.results

    def __repr__(self) -> str:
        return f"<Run: {self.progress.done} of {self.progress.total} trials, {'ended' if self.done else 'running'}>"
