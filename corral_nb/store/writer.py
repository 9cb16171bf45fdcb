"""Where a study is kept, and a run's reads and writes of it, off the loop."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from corral_nb.background import Worker
from corral_nb.store.store import Store


class StudyFile:
    """With no path, the study is kept in memory. One run at a time may write it."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()  # The working folder may change.
        self._memory, self._writing_memory = Store(None), threading.Lock()

    @property
    def identity(self) -> Path | Store:
        """Equal for all that share their trials."""
        return self.path or self._memory

    def at(self, path: str | os.PathLike[str] | None) -> StudyFile:
        """Another path. What is in memory is shared."""
        other = StudyFile(path)
        other._memory, other._writing_memory = self._memory, self._writing_memory
        return other

    def open(self) -> contextlib.closing[Store]:
        """For reading. It is empty if nothing has run."""
        if self.path is None:
            return contextlib.closing(self._memory)
        return contextlib.closing(Store(self.path if self.path.exists() and self.path.stat().st_size else None))

    def save_choices(self, suite: str, choices: Any) -> None:
        """Also while a run is writing, since no run reads them."""
        if self.path is not None and not (self.path.exists() and self.path.stat().st_size):
            Store(self.path, write=True).close()
        with self.open() as store, store.transaction():
            store.set_choices(suite, choices)

    def open_to_write(self) -> StoreWriter:
        if self.path is not None:
            store = Store(self.path, write=True)
            return StoreWriter(store, store.close)
        if not self._writing_memory.acquire(blocking=False):
            raise RuntimeError("Another run is writing this study. Wait for it, or cancel it.")
        return StoreWriter(self._memory, self._writing_memory.release)


class StoreWriter:
    """All that waits goes in one transaction, so that many trials share each wait for the disk."""

    def __init__(self, store: Store, release: Callable[[], None]) -> None:
        self.store, self.release, self._worker = store, release, Worker()
        self._waiting: list[tuple[asyncio.Future[Any], Callable[[], Any]]] = []
        self._working: asyncio.Task[None] | None = None

    async def do(self, action: Callable[..., Any], *args: Any) -> Any:
        """Return once it is on the disk. It is done even if the caller is cancelled."""
        return await self.soon(action, *args)

    def soon(self, action: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        """As `do`, for a caller that need not wait. Actions are done in the order in which they were given."""
        future = asyncio.get_running_loop().create_future()
        if self.store.path is None:
            future.set_result(self._transact([partial(action, *args)])[0])
            return future
        self._waiting.append((future, partial(action, *args)))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return future

    async def _work(self) -> None:
        while self._waiting:
            futures, actions = zip(*self._waiting, strict=True)
            self._waiting = []
            try:
                results = await self._worker.call(self._transact, actions)
            except Exception as error:
                for future in futures:
                    if not future.cancelled():
                        future.set_exception(error)
                        future.exception()  # Nobody may be waiting, and the next write fails in the same way.
            else:
                for future, result in zip(futures, results, strict=True):
                    if not future.cancelled():
                        future.set_result(result)

    def _transact(self, actions: list[Callable[[], Any]]) -> list[Any]:
        with self.store.transaction():
            return [action() for action in actions]

    async def close(self) -> None:
        if self._working:
            await self._working
        self._worker.close()
        self.release()
