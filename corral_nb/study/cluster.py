"""Run trials on dask.distributed. Keys and rendering are done here; only the loop runs on the workers."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import math
import uuid
from typing import TYPE_CHECKING, Any

from corral_nb.agent.loop import Job
from corral_nb.agent.models.model import Model
from corral_nb.agent.models.throttle import Throttle
from corral_nb.background import describe_error, in_thread, wait_for
from corral_nb.store import Trial
from corral_nb.study.scheduler import Meter, Stopped, run_job

if TYPE_CHECKING:
    from corral_nb.study.scheduler import Scheduler

try:
    import cloudpickle
    import distributed
except ImportError:
    raise ImportError('An executor needs Dask. From the project\'s folder: pip install ".[cluster]"') from None


class Cluster:
    def __init__(self, client: Any, scheduler: Scheduler) -> None:
        if not isinstance(client, distributed.Client) or client.asynchronous:
            raise TypeError(f"executor must be a dask.distributed.Client that is not asynchronous, not {client!r}.")
        self.client, self.scheduler = client, scheduler
        self.threads = max(1, sum(client.nthreads().values()))
        self.name = f"corral-nb-{uuid.uuid4().hex}"
        self._suite = copy.copy(scheduler.plan.suite)
        self._suite.tasks = []  # A job carries its own task alone.
        self._futures: set[Any] = set()

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        if self._futures:  # Dask cannot stop a running task, so trials look at this flag before each request.
            with contextlib.suppress(Exception):
                await in_thread(distributed.Event(self.name, self.client).set, timeout=10)
                await in_thread(self.client.cancel, list(self._futures), timeout=10)

    async def run(self, job: Job, model: Model, key: str) -> Trial:
        try:
            work = cloudpickle.dumps((dataclasses.replace(job, suite=self._suite), model))
        except Exception as error:
            advice = "Open connections and files in the suite's setup, and not in globals."
            raise TypeError(f"The suite or model cannot be sent to a worker: {error}. {advice}") from error
        cap = self.scheduler.study.max_cost
        future = self.client.submit(_run_on_worker, work, key, self.name, cap, pure=False)
        self._futures.add(future)
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(lambda _: loop.call_soon_threadsafe(done.set))
        await done.wait()
        self._futures.discard(future)
        try:
            trial, costs = await in_thread(future.result)
        except distributed.KilledWorker as error:
            return Trial("setup_error", error=f"The trial killed each worker that took it: {describe_error(error)}")
        for cost in costs:
            await self.scheduler.charge(cost)
        if trial is None:
            self.scheduler.stop_at_cap()
            raise Stopped
        return trial


class _WorkerMeter(Meter):
    """Keeps the cost cap across workers: each posts what it spends to the scheduler, and reads the sum."""

    def __init__(self, name: str, cap: float | None) -> None:
        self.client, self.name, self.cap = distributed.get_client(), name, cap
        self.costs: list[float] = []

    async def allow(self) -> None:
        if await in_thread(self._must_stop):
            raise Stopped

    def _must_stop(self) -> bool:
        if distributed.Event(self.name, self.client).is_set():
            return True
        return self.cap is not None and self.client.run_on_scheduler(_add_cost, self.name, 0.0) >= self.cap

    async def charge(self, cost: float) -> None:
        self.costs.append(cost)
        if self.cap is not None:
            await in_thread(self.client.run_on_scheduler, _add_cost, self.name, math.inf if math.isnan(cost) else cost)


def _add_cost(name: str, cost: float, dask_scheduler: Any = None) -> float:
    spent = dask_scheduler.task_metadata
    spent[name] = spent.get(name, 0.0) + cost
    return spent[name]


def _run_on_worker(work: bytes, key: str, name: str, cap: float | None) -> tuple[Trial | None, list[float]]:
    job, model = cloudpickle.loads(work)
    meter = _WorkerMeter(name, cap)
    try:
        return wait_for(run_job(job, model, key, Throttle(1), meter)), meter.costs
    except Stopped:
        return None, meter.costs
