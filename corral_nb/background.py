"""The one event loop that runs trials, and the threads that run users' blocking code."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}  # By process too: a fork has a loop without its thread.
_lock = threading.Lock()


def background_loop(name: str = "loop") -> asyncio.AbstractEventLoop:
    """One loop for the life of the process: Jupyter's own is busy, and a new one for each run leaks sockets."""
    with _lock:
        if (key := (os.getpid(), name)) not in _loops:
            loop = _loops[key] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=f"corral-nb-{name}", daemon=True).start()
        return _loops[key]


def submit(coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, background_loop())


def wait_for(coroutine: Coroutine[Any, Any, T], *, loop: asyncio.AbstractEventLoop | None = None) -> T:
    loop = loop or background_loop()
    try:
        would_deadlock = asyncio.get_running_loop() is loop
    except RuntimeError:  # No loop runs on this thread.
        would_deadlock = False
    if would_deadlock:
        coroutine.close()
        raise RuntimeError("This call blocks. In an async tool, setup or scorer, make it through asyncio.to_thread.")
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C.


class Exited(Exception):
    """A user's code raised SystemExit or its like, which must not reach the loop."""


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, Exited) else f"{type(error).__name__}: {error}"


class Hung(Exception):
    pass


class Worker:
    """Runs one trial's calls in turn on one thread, so that a connection opened in setup works in a tool.

    While a call that timed out still holds that thread, another takes its place.
    """

    def __init__(self) -> None:
        self._threads: list[_Thread] = []
        self._limit: asyncio.Timeout | None = None

    async def call(self, function: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        """Call a function, sync or async. Past the timeout, raise Hung."""
        try:
            async with asyncio.timeout(timeout) as limit:
                self._limit = limit
                result = function(*args) if inspect.iscoroutinefunction(function) else await self._run(function, args)
                return await result if inspect.isawaitable(result) else result
        except TimeoutError:
            if not limit.expired():
                raise
            raise Hung(f"no result after {timeout:g} seconds") from None
        except (SystemExit, KeyboardInterrupt) as error:
            raise Exited(describe_error(error)) from None
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise Exited("CancelledError") from None
        finally:
            self._limit = None

    async def _run(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if not (thread := next((thread for thread in self._threads if not thread.is_busy), None)):
            self._threads.append(thread := _Thread())
        result, error = await asyncio.shield(thread.submit(function, args))
        if error:
            raise error
        return result

    @contextlib.contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """Time spent inside does not count against the call under way."""
        limit, loop = self._limit, asyncio.get_running_loop()
        deadline, stopped = limit and limit.when(), loop.time()
        if limit and deadline:
            limit.reschedule(None)
        try:
            yield
        finally:
            if limit and deadline and limit is self._limit:
                limit.reschedule(deadline + loop.time() - stopped)

    @property
    def is_stuck(self) -> bool:
        """Whether the trial's own thread is still in a call that was given up."""
        return any(thread.is_busy for thread in self._threads[:1])

    async def settle(self, timeout: float) -> None:
        """Give such a call time to end."""
        if self.is_stuck:
            await asyncio.wait([self._threads[0].latest], timeout=timeout)

    def afterwards(self, function: Callable[..., Any], *args: Any) -> None:
        """Make a call on the trial's own thread if that ever comes free, and do not wait for it."""
        self._threads[0].submit(function, args)

    def close(self) -> None:
        while self._threads:
            self._threads.pop().jobs.put(None)


class _Thread:
    """A daemon thread, unlike an executor's, so that a hung tool cannot keep Python from exiting."""

    latest: asyncio.Future[Any]

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        context = contextvars.copy_context()  # It says which secrets to hide.
        threading.Thread(target=context.run, args=[self._work], name="corral-nb-trial", daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return not self.latest.done()

    def submit(self, function: Callable[..., Any], args: tuple[Any, ...]) -> asyncio.Future[Any]:
        """The future gets the result and the error."""
        self.latest = asyncio.get_running_loop().create_future()
        self.jobs.put((self.latest, function, args))
        return self.latest

    def _work(self) -> None:
        while job := self.jobs.get():
            future, function, args = job
            outcome: tuple[Any, BaseException | None]
            try:
                outcome = function(*args), None
            except BaseException as error:
                is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
                outcome = None, error if is_plain else Exited(describe_error(error))
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                future.get_loop().call_soon_threadsafe(future.set_result, outcome)


async def in_thread(function: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
    worker = Worker()
    try:
        return await worker.call(function, *args, timeout=timeout)
    finally:
        worker.close()
