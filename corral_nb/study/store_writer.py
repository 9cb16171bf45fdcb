"""A run's reads and writes of its study file, off the loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from corral_nb.background import Worker
from corral_nb.store.store import Store


class StoreWriter:
    """All that waits goes in one transaction, so that many trials share each wait for the disk."""

    def __init__(self, store: Store) -> None:
        self.store, self._worker = store, Worker()
        self._waiting: list[tuple[asyncio.Future[Any], Callable[[], Any]]] = []
        self._working: asyncio.Task[None] | None = None

    async def do(self, action: Callable[..., Any], *args: Any) -> Any:
        """Return once it is on the disk. It is done even if the caller is cancelled."""
        if self.store.path is None:
            return self._transact([partial(action, *args)])[0]
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((future, partial(action, *args)))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await future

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
        self.store.close()
