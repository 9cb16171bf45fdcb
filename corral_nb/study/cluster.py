"""Run trials on dask.distributed. Keys and rendering are done here; only the loop runs on the workers.

A job carries its stored replies out. A worker posts each new one to a board on Dask's scheduler as it arrives, so that
it outlives the worker, and the run collects them from there.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import math
import uuid
from dataclasses import dataclass, field
from typing import Any

from corral_nb.background import describe_error, in_thread, wait_for
from corral_nb.store.records import Trial
from corral_nb.store.store import Replies
from corral_nb.study.meter import Meter
from corral_nb.study.replay import Desk, Purchase, Stopped, Work, carry_out_alone
from corral_nb.suites.suite import Suite

try:
    import cloudpickle
    import distributed
except ImportError:
    raise ImportError('An executor needs Dask. From the project\'s folder: pip install ".[cluster]"') from None

COLLECT_SECONDS = 0.2


class Cluster:
    def __init__(self, client: Any, suite: Suite, meter: Meter) -> None:
        if not isinstance(client, distributed.Client) or client.asynchronous:
            raise TypeError(f"executor must be a dask.distributed.Client that is not asynchronous, not {client!r}.")
        self._client, self._meter = client, meter
        self.threads = max(1, sum(client.nthreads().values()))
        self._name = f"corral-nb-{uuid.uuid4().hex}"
        self._suite = copy.copy(suite)
        self._suite.tasks, self._suite.loaded_as = [], None  # A job carries its own task alone.
        self._futures: set[Any] = set()
        self._ended: list[str] = []  # Conversations that the board may forget.
        self._collecting = asyncio.Lock()

    async def __aenter__(self) -> None:
        await in_thread(self._client.run_on_scheduler, _open_board, self._name, self._meter.max_cost)
        self._closed = asyncio.Event()
        self._collector = asyncio.create_task(self._keep_collecting())

    async def __aexit__(self, *_: object) -> None:
        self._closed.set()
        # Dask cannot stop a running task, so a trial asks the board before each request.
        with contextlib.suppress(Exception):  # The cluster may be gone.
            await self._collector
            await self._collect(_close_board)
            await in_thread(self._client.cancel, list(self._futures), timeout=10)

    async def _keep_collecting(self) -> None:
        while not self._closed.is_set():
            await self._collect(_collect)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), COLLECT_SECONDS)

    async def _collect(self, action: Any) -> None:
        async with self._collecting:
            ended, self._ended = self._ended, []
            purchases = await in_thread(self._client.run_on_scheduler, action, self._name, ended, timeout=60)
            await asyncio.gather(*(self._meter.record(Purchase(*each)) for each in purchases))

    async def carry_out(self, work: Work) -> Trial:
        stored = {name: await self._meter.replies(name) for name in (work.conversation, work.draw)}
        try:
            packed = cloudpickle.dumps(
                (dataclasses.replace(work, job=dataclasses.replace(work.job, suite=self._suite)), stored)
            )
        except Exception as error:
            advice = "Open connections and files in the suite's setup, and not in globals."
            raise TypeError(f"The suite or model cannot be sent to a worker: {error}. {advice}") from error
        future = self._client.submit(_run_on_worker, packed, self._name, pure=False)
        self._futures.add(future)
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(lambda _: loop.call_soon_threadsafe(done.set))
        await done.wait()
        self._futures.discard(future)
        self._ended.append(work.conversation)
        await asyncio.shield(self._collect(_collect))
        try:
            trial = await in_thread(future.result)
        except distributed.KilledWorker as error:
            return Trial("setup_error", error=f"The trial killed each worker that took it: {describe_error(error)}")
        if trial is None:
            self._meter.may_buy()  # So that the run says why it stopped.
            raise Stopped
        return trial


@dataclass
class _Board:
    """Lives on Dask's scheduler. The functions that follow run there."""

    cap: float | None
    spent: float = 0.0
    new: list[Any] = field(default_factory=list)
    replies: dict[str, Replies] = field(default_factory=dict)  # For a job that is run again, as its worker died.


def _open_board(name: str, cap: float | None, dask_scheduler: Any = None) -> None:
    dask_scheduler.task_metadata[name] = _Board(cap)


def _collect(name: str, ended: list[str], dask_scheduler: Any = None) -> list[Any]:
    board = dask_scheduler.task_metadata.get(name) or _Board(None)
    for conversation in ended:
        board.replies.pop(conversation, None)
    new, board.new = board.new, []
    return new


def _close_board(name: str, ended: list[str], dask_scheduler: Any = None) -> list[Any]:
    return dask_scheduler.task_metadata.pop(name).new


def _post(name: str, purchase: Purchase, dask_scheduler: Any = None) -> None:
    if board := dask_scheduler.task_metadata.get(name):
        board.new.append(tuple(purchase))
        board.spent += math.inf if math.isnan(purchase.cost) else purchase.cost
        if purchase.reply is not None:
            board.replies.setdefault(purchase.conversation, {})[purchase.request] = purchase.reply


def _posted(name: str, conversation: str, dask_scheduler: Any = None) -> Replies:
    board = dask_scheduler.task_metadata.get(name)
    return board.replies.get(conversation, {}) if board else {}


def _may_buy(name: str, dask_scheduler: Any = None) -> bool:
    board = dask_scheduler.task_metadata.get(name)
    return board is not None and (board.cap is None or board.spent < board.cap)


class _WorkerDesk(Desk):
    def __init__(self, name: str, stored: dict[str, Replies]) -> None:
        super().__init__()
        self._client, self._name, self._stored = distributed.get_client(), name, stored

    async def _on_board(self, action: Any, *args: Any) -> Any:
        return await in_thread(self._client.run_on_scheduler, action, self._name, *args)

    async def replies(self, conversation: str) -> Replies:
        return {**self._stored[conversation], **await self._on_board(_posted, conversation)}

    async def allow(self) -> None:
        if not await self._on_board(_may_buy):
            raise Stopped

    async def record(self, purchase: Purchase) -> None:
        await self._on_board(_post, purchase)


def _run_on_worker(packed: bytes, name: str) -> Trial | None:
    work, stored = cloudpickle.loads(packed)
    try:
        return wait_for(carry_out_alone(work, _WorkerDesk(name, stored)))
    except Stopped:
        return None
