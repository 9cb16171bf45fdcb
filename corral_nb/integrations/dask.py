"""Run trials on dask.distributed. Keys and rendering are done here; only the loop runs on the workers.

A job carries its stored replies out. A worker posts each new one to a board on Dask's scheduler as it arrives, so that
it outlives the worker, and the run collects them from there.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from corral_nb.agent.loop import Job
from corral_nb.background import describe_error, in_thread, wait_for
from corral_nb.store.records import Trial
from corral_nb.store.store import Replies
from corral_nb.study.executors import Executor
from corral_nb.study.ledger import Hold, Ledger, Settlement, Stopped
from corral_nb.study.reply_cache import ReplyCache, StudyReplyCache
from corral_nb.study.trial import Act, Execution, run_trial
from corral_nb.suites.suite import Suite

try:
    import cloudpickle
    import distributed
except ImportError:
    raise ImportError('An executor needs Dask. From the project\'s folder: pip install ".[cluster]"') from None

COLLECT_SECONDS = 0.2


class _Reply(NamedTuple):
    conversation: str
    request: str
    reply: dict[str, Any]


Posted = Hold | Settlement | _Reply


class Cluster(Executor):
    shares_memory = False  # Each job on a worker has its own copy of a notebook's globals.

    def __init__(self, client: Any, suite: Suite, cache: StudyReplyCache) -> None:
        if not isinstance(client, distributed.Client) or client.asynchronous:
            raise TypeError(f"executor must be a dask.distributed.Client that is not asynchronous, not {client!r}.")
        super().__init__(cache)
        self._client = client
        self.threads = max(1, sum(client.nthreads().values()))
        self._name = f"corral-nb-{uuid.uuid4().hex}"
        self._suite = copy.copy(suite)
        self._suite.tasks = []  # A job carries its own task alone.
        self._suite.loaded_as = self._suite.selected_from = None
        self._futures: set[Any] = set()
        self._ended: list[str] = []  # Conversations that the board may forget.
        self._collecting = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await in_thread(self._client.run_on_scheduler, _open_board, self._name, self.cache.ledger)
        self._closed = asyncio.Event()
        collector = asyncio.create_task(self._keep_collecting())
        try:
            yield
        finally:
            self._closed.set()
            # Dask cannot stop a running task, so a trial asks the board before each request.
            with contextlib.suppress(Exception):  # The cluster may be gone.
                await collector
                await self._collect(_close_board)
                await in_thread(self._client.cancel, list(self._futures), timeout=10)
            for ticket in list(self.cache.ledger.under_way):  # Abandoned.
                await self.cache.post(Settlement(ticket, None))

    async def _keep_collecting(self) -> None:
        while not self._closed.is_set():
            await self._collect(_collect)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), COLLECT_SECONDS)

    async def _collect(self, action: Any) -> None:
        async with self._collecting:
            ended, self._ended = self._ended, []
            ask = partial(self._client.run_on_scheduler, action, self._name, ended, self.cache.is_stopped)
            await asyncio.gather(*map(self._take, await in_thread(ask, timeout=60)))

    async def _take(self, posted: Posted) -> None:
        await (self.cache.store(*posted) if isinstance(posted, _Reply) else self.cache.post(posted))

    async def run_trial(self, job: Job, act: Act) -> Execution:
        stored = {name: await self.cache.load(name) for name in (job.key, job.sample)}
        cache = (self._name, stored, self.cache.ledger.cap, self.cache.last_earlier_reply)
        try:
            # Unpickling the first puts a suite file's folder on the path, which the rest may need.
            parts = self._suite.before_run, act, dataclasses.replace(job, suite=self._suite), cache
            packed = cloudpickle.dumps(parts)
        except Exception as error:
            advice = "Open connections and files in the suite's setup, and not in globals."
            raise TypeError(f"The suite or model cannot be sent to a worker: {error}. {advice}") from error
        future = self._client.submit(_run_on_worker, packed, pure=False)
        self._futures.add(future)
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(lambda _: loop.call_soon_threadsafe(done.set))
        await done.wait()
        self._futures.discard(future)
        self._ended.append(job.key)
        await asyncio.shield(self._collect(_collect))
        try:
            execution = await in_thread(future.result)
        except distributed.KilledWorker as error:
            cause = f"The trial killed each worker that took it: {describe_error(error)}"
            return Execution(Trial("setup_error", error=cause))
        if isinstance(execution.cut_short_by, Stopped):
            self.cache.may_send()  # So that the run says why it stopped.
        return execution


@dataclass
class _Board:
    """Lives on Dask's scheduler. The functions that follow run there."""

    ledger: Ledger = field(default_factory=Ledger)
    is_stopped: bool = False
    new: list[Posted] = field(default_factory=list)
    replies: dict[str, Replies] = field(default_factory=dict)  # For a job that is run again, as its worker died.


def _open_board(name: str, ledger: Ledger, dask_scheduler: Any = None) -> None:
    dask_scheduler.task_metadata[name] = _Board(copy.deepcopy(ledger))


def _collect(name: str, ended: list[str], is_stopped: bool, dask_scheduler: Any = None) -> list[Posted]:
    board = dask_scheduler.task_metadata.get(name) or _Board()
    for conversation in ended:
        board.replies.pop(conversation, None)
    new, board.new, board.is_stopped = board.new, [], is_stopped
    return new


def _close_board(name: str, ended: list[str], is_stopped: bool, dask_scheduler: Any = None) -> list[Posted]:
    return dask_scheduler.task_metadata.pop(name).new


def _post(name: str, posted: Posted, dask_scheduler: Any = None) -> bool:
    """Whether it was taken. A hold is not, once no request may be sent."""
    board = dask_scheduler.task_metadata.get(name)
    if board is None or (isinstance(posted, Hold) and (board.is_stopped or board.ledger.refusal)):
        return False
    board.new.append(posted)
    if isinstance(posted, _Reply):
        board.replies.setdefault(posted.conversation, {})[posted.request] = posted.reply
    else:
        board.ledger.post(posted)
    return True


def _posted(name: str, conversation: str, dask_scheduler: Any = None) -> Replies:
    board = dask_scheduler.task_metadata.get(name)
    return board.replies.get(conversation, {}) if board else {}


class _WorkerReplyCache(ReplyCache):
    def __init__(self, board: str, stored: dict[str, Replies], max_cost: float | None, last_earlier_reply: int) -> None:
        super().__init__(max_cost, last_earlier_reply)
        self._client, self._board, self._stored = distributed.get_client(), board, stored

    async def _on_board(self, action: Any, *args: Any) -> Any:
        return await in_thread(self._client.run_on_scheduler, action, self._board, *args)

    async def load(self, conversation: str) -> Replies:
        return {**self._stored[conversation], **await self._on_board(_posted, conversation)}

    async def store(self, conversation: str, request: str, reply: dict[str, Any]) -> None:
        await self._on_board(_post, _Reply(conversation, request, reply))

    async def admit(self, hold: Hold) -> None:
        if not await self._on_board(_post, hold):
            raise Stopped

    async def post(self, entry: Hold | Settlement) -> None:
        await self._on_board(_post, entry)


def _run_on_worker(packed: bytes) -> Execution:
    _, act, job, cache = cloudpickle.loads(packed)

    async def run(cache: ReplyCache) -> Execution:
        async with job.suite.running():
            return await run_trial(job, act, cache)

    return wait_for(run(_WorkerReplyCache(*cache)))
