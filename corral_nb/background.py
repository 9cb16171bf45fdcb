"""The one event loop that runs trials, and the threads that run users' blocking code."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import inspect
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process, since a fork has the loop without its thread.
_lock = threading.Lock()


def background_loop() -> asyncio.AbstractEventLoop:
    """One loop for the life of the process: Jupyter's own is busy, and a new one for each run leaks sockets."""
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="corral-nb-loop", daemon=True).start()
        return _loops[os.getpid()]


def submit(coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, background_loop())


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    future = submit(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C.


class Exited(Exception):
    """A user's code raised SystemExit or its like, which must not reach the loop."""


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, Exited) else f"{type(error).__name__}: {error}"


class Worker:
    """Runs one trial's calls in turn on one thread, so that a connection opened in setup works in a tool.

    It is a daemon thread, unlike an executor's, so that a hung tool cannot keep Python from exiting.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Any] | None = None

    async def call(self, function: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        """Call a function, sync or async. Past the timeout, raise Hung and leave its thread behind."""
        try:
            async with asyncio.timeout(timeout) as limit:
                result = function(*args) if inspect.iscoroutinefunction(function) else await self._run(function, args)
                return await result if inspect.isawaitable(result) else result
        except TimeoutError:
            if not limit.expired():
                raise
            self.close()
            raise Hung(f"no result after {timeout:g} seconds") from None
        except (SystemExit, KeyboardInterrupt) as error:
            raise Exited(describe_error(error)) from None
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise Exited("CancelledError") from None

    async def _run(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            threading.Thread(target=_work, args=(self._jobs,), name="corral-nb-trial", daemon=True).start()
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((future, function, args))
        result, error = await future
        if error:
            raise error
        return result

    def close(self) -> None:
        if self._jobs is not None:
            self._jobs.put(None)
            self._jobs = None


class Hung(Exception):
    pass


def _work(jobs: queue.SimpleQueue[Any]) -> None:
    while job := jobs.get():
        future, function, args = job
        outcome: tuple[Any, Exception | None]
        try:
            outcome = function(*args), None
        except BaseException as error:
            is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
            outcome = None, error if is_plain else Exited(describe_error(error))  # type: ignore[assignment]
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(_settle, future, outcome)


def _settle(future: asyncio.Future[Any], outcome: Any) -> None:
    if not future.done():
        future.set_result(outcome)


async def in_thread(function: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
    worker = Worker()
    try:
        return await worker.call(function, *args, timeout=timeout)
    finally:
        worker.close()
