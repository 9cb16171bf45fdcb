"""Enter and leave a trial's setups: functions, generators and context managers, sync or async."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any

from corral_nb.background import Hung, Worker, describe_error
from corral_nb.credentials import redact
from corral_nb.suites.task import Task
from corral_nb.tools.outage import Outage

LEAST_PATIENCE_SECONDS = 60  # For a setup, a scorer or a teardown, however short the study's timeout.


class Setups:
    def __init__(self, worker: Worker, timeout: float) -> None:
        self._worker, self.timeout = worker, timeout
        self._teardowns: list[Callable[[], Awaitable[Any]]] = []

    @property
    def are_open(self) -> bool:
        return bool(self._teardowns)

    async def enter(self, setup: Callable[[Task], Any], task: Task) -> dict[str, Any]:
        """The hidden arguments that a setup gives, or Outage."""
        try:
            made = await self._worker.call(setup, task, timeout=self.timeout)
            if isinstance(made, contextlib.AbstractContextManager):
                made = _within(made)
            elif isinstance(made, contextlib.AbstractAsyncContextManager):
                made = _within_async(made)
            if inspect.isgenerator(made):
                made = await self._enter_generator(made)
            elif inspect.isasyncgen(made):
                made = await self._enter_async_generator(made)
        except Hung as error:
            raise Outage(f"The setup timed out, with {error}. Mend it, or raise the study's timeout.") from None
        except Exception as error:
            raise Outage(f"The setup failed: {describe_error(error)}") from error
        if made is not None and not isinstance(made, Mapping):
            raise Outage(f"The setup gave a {type(made).__name__}. It must give a dict of hidden arguments.")
        return made if isinstance(made, dict) else dict(made or {})

    async def _enter_generator(self, steps: Iterator[Any]) -> Any:
        advance = partial(self._worker.call, next, steps, None, timeout=self.timeout)
        try:
            made = await advance()
        except Hung:
            self._worker.afterwards(next, steps, None)
            raise
        self._teardowns.append(advance)
        return made

    async def _enter_async_generator(self, steps: AsyncIterator[Any]) -> Any:
        """In a task of its own: a task group or a cancel scope must be left in the task that entered it."""
        entered, leave = asyncio.get_running_loop().create_future(), asyncio.Event()

        async def hold() -> None:
            entered.set_result(await anext(steps, None))
            try:
                await leave.wait()
            finally:  # Also if something that the setup started has failed, and so cancelled this task.
                await anext(steps, None)

        holder = asyncio.create_task(Worker().call(hold))

        async def tear_down() -> None:
            leave.set()
            await self._worker.call(asyncio.wait_for, holder, None, timeout=self.timeout)

        await asyncio.wait([entered, holder], timeout=self.timeout, return_when=asyncio.FIRST_COMPLETED)
        if entered.done():
            self._teardowns.append(tear_down)
            return entered.result()
        if holder.done():
            holder.result()
        holder.cancel()
        raise Hung(f"no result after {self.timeout:g} seconds")

    async def leave(self, suite_name: str) -> None:
        while self._teardowns:
            try:
                await self._teardowns.pop()()
            except Exception as error:
                warnings.warn(redact(f"A teardown in {suite_name} failed: {describe_error(error)}"), stacklevel=1)


def _within(manager: contextlib.AbstractContextManager[Any]) -> Iterator[Any]:
    with manager as value:
        yield value


async def _within_async(manager: contextlib.AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
    async with manager as value:
        yield value
