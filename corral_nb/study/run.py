"""The one owner of a piece of work, however many plans it takes: its estimate, progress, spending and stop."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import json
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

from corral_nb.background import wait_for
from corral_nb.models.completion import Completion
from corral_nb.models.model import as_model
from corral_nb.progress_bars import progress_bar
from corral_nb.results.formatting import counted
from corral_nb.store.store import Store
from corral_nb.study.estimate import Estimate, estimate
from corral_nb.study.ledger import Stopped, require_price
from corral_nb.study.plan import Plan
from corral_nb.study.preflight import make_ready
from corral_nb.study.progress import Progress
from corral_nb.study.reply_cache import StudyReplyCache
from corral_nb.study.scheduler import Scheduler

if TYPE_CHECKING:
    from corral_nb.reporting.results import Results

TICK_SECONDS = 0.2
after_every_run: list[Callable[[Run], None]] = []  # Each is called once a run has ended, however it did.


class Run:
    """Made by `Study.start`. Await it or call `wait` for the results; `results` has those so far."""

    def __init__(
        self,
        first: Plan,
        then: Callable[[Run], Any] | None = None,
        *,
        estimate: Callable[[], Estimate] | None = None,
    ) -> None:
        """Nothing happens until `start` or `complete`.

        Args:
            first: The plan to begin with.
            then: The rest of the work. It may `execute` more plans, and returns the `outcome`. Those plans share the
                file, the cap and the trials, so they must not differ in their tools, scorer or targets.
            estimate: For all of the work, if that is more than the first plan.
        """
        self.first, self._then, self._estimate = first, then, estimate
        self.progress = Progress()
        self.note: Any = None  # JSON data to keep with each of its plans. It comes back as `Design.note`.
        self.outcome: Any = None
        self._cache = StudyReplyCache(self.progress)
        self._scored: dict[str, int] = {}  # By key, the number of each trial that it has scored.
        self._scheduler: Scheduler | None = None  # Of the latest plan.
        self._starts: list[int] = []  # The file's row for each plan that it began.
        self._is_cancelled = False
        self._bar: Any = None
        self._ended: concurrent.futures.Future[None] = concurrent.futures.Future()

    def estimate(self) -> Estimate:
        return self._estimate() if self._estimate else estimate(self.first)

    @property
    def spent(self) -> float:
        """The dollars that its cap counts: with those of earlier runs of this work, unless they ended it."""
        return self._cache.ledger.spent

    def keep_cap(self) -> None:
        """Before the start, for a widget: a cap that was met stays met, since a button is not a new grant."""
        self._cache.renews_cap = False

    def go_on_from(self, earlier: Run) -> None:
        """Before the start: take a stopped run's trials as its own, so that a function is not asked for them again."""
        self._scored, self._cache.last_earlier_reply = earlier._scored, earlier._cache.last_earlier_reply

    def start(self) -> Run:
        """Raise for what cannot run, and do the work in the background."""
        self._begin(self.first)

        def work() -> None:
            with contextlib.suppress(Exception):  # `wait` raises it.
                self._finish()

        threading.Thread(target=work, name="corral-nb-run", daemon=True).start()
        return self

    def complete(self) -> Any:
        """Do the work here, under a progress bar, and return its outcome."""
        self._begin(self.first)
        if self.progress.replayed_calls:
            calls = counted(self.progress.replayed_calls, "tool call")
            print(f"Replaying the stored trials repeats {calls}. Study(replay=False) skips them.", file=sys.stderr)
        with progress_bar(self.progress.total, self.first.suite.name) as self._bar:
            self._finish()
        return self.outcome

    def _finish(self) -> None:
        try:
            self._wait_for_plan()
            self.outcome = self._then(self) if self._then else None
            self._close_ledger()
        except BaseException as error:
            self._ended.set_exception(error)
            raise
        else:
            self._ended.set_result(None)
        finally:
            for tell in after_every_run:
                tell(self)

    def _close_ledger(self) -> None:
        """After any other ending, the next run of this work goes on under the same cap."""
        is_finished = not self.is_stopped and not self.progress.unscored
        if self.spent and (is_finished or self._cache.ledger.refusal):
            with self._writing() as store:
                self._cache.end(store, "finished" if is_finished else "capped")

    def _begin(self, plan: Plan) -> None:
        make_ready(plan)
        if not self._starts:
            self.progress.started = time.monotonic()
        writer = plan.settings.file.open_to_write()
        try:
            self._cache.use(writer, plan.work, plan.settings.max_cost)
            self._scheduler = Scheduler(plan, writer, self._cache, self._scored, self.note)
        except BaseException:
            writer.release()
            raise
        self._starts.append(self._scheduler.plan_writer.start)
        self._scheduler.start()
        if self._is_cancelled:
            self._scheduler.cancel()

    def _wait_for_plan(self) -> None:
        assert self._scheduler
        ended = self._scheduler.ended
        try:
            while not concurrent.futures.wait([ended], TICK_SECONDS).done:
                self._draw()
        except BaseException:  # After Ctrl-C, this frees the file for the next run.
            self.cancel()
            concurrent.futures.wait([ended])
            raise
        self._draw()
        ended.result()

    def _draw(self) -> None:
        if self._bar is not None:
            self.progress.draw(self._bar)

    def execute(self, plan: Plan, doing: str = "") -> Results:
        """For `then`: run one more plan to its end. Once the work `is_stopped`, a plan sends nothing."""
        self.progress.doing = doing
        self._begin(plan)
        self._wait_for_plan()
        return self.results

    def ask(self, model: Any, messages: list[dict[str, Any]], *, repeat: int = 0) -> Completion | None:
        """For `then`: one request outside any trial, paid for only once. None if it may not be sent."""
        settings, model = self.first.settings, as_model(model)
        model.prepare(native=False)
        require_price(model, settings.max_cost)
        self._draw()
        writer = settings.file.open_to_write()

        async def ask() -> Completion | None:
            try:
                self._cache.use(writer, self.first.work, settings.max_cost)
                return await self._cache.ask_once(model, messages, settings.seed, repeat, settings.timeout)
            except Stopped:
                return None
            finally:
                await writer.close()

        return wait_for(ask())

    def conclude(self, conclusion: Any) -> None:
        """For `then`: keep JSON data with each of the work's plans. It comes back as `Design.conclusion`."""
        with self._writing() as store:
            for start in self._starts:
                store.update_start(start, conclusion=json.dumps(conclusion))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Store]:
        writer = self.first.settings.file.open_to_write()
        try:
            with writer.store.transaction():
                yield writer.store
        finally:
            writer.release()

    def stop(self) -> None:
        """Send no further request. Those under way are waited for, and their replies kept."""
        self._cache.is_stopped = True

    def cancel(self) -> None:
        """Stop at once. Finished trials are kept. Those under way are torn down, and keep their replies."""
        self._is_cancelled = True
        if self._scheduler:
            self._scheduler.cancel()
        self.stop()

    @property
    def is_stopped(self) -> bool:
        """Whether it was told to stop, or has met its cap or given up."""
        return self._cache.is_stopped or self.progress.stopped_because is not None

    @property
    def done(self) -> bool:
        """Whether the run has ended, for whatever reason."""
        return self._ended.done()

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the end, for at most `timeout` seconds, and return whether it came. No results are read."""
        return bool(concurrent.futures.wait([self._ended], timeout).done)

    def wait(self, timeout: float | None = None) -> Results:
        """The results, once the run has ended. An error that stopped it is raised here."""
        if not self.join(timeout):
            raise TimeoutError(f"The run is still going after {timeout} seconds. Wait again, or cancel it.")
        self._ended.result()
        return self.results

    @property
    def results(self) -> Results:
        """The results so far."""
        from corral_nb.reporting.results import read_results

        assert self._scheduler
        results = read_results(self._scheduler.store, self._scheduler.plan_writer.number)
        assert results.origin
        results.origin.run_starts = self._starts
        return results

    def warn_of_failures(self, results: Results) -> None:
        """What a notebook's user must hear of a run that has ended."""
        from corral_nb.reporting.notes import unscored_note

        notes = self.progress.failure_notes()
        if self.progress.unscored and results.trials["score"].isna().any():
            notes.append(unscored_note(results))
        for note in notes:
            warnings.warn(note, stacklevel=3)

    def __await__(self) -> Generator[Any, None, Results]:
        yield from asyncio.shield(asyncio.wrap_future(self._ended)).__await__()
        return self.results

    def __repr__(self) -> str:
        return f"<Run: {self.progress.done} of {self.progress.total} trials, {'ended' if self.done else 'running'}>"
