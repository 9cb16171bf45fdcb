"""The one controller of a run in a widget: it starts it, draws the view as it goes, and stops it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable

import ipywidgets

from corral_nb.credentials import redact
from corral_nb.store.records import Kind
from corral_nb.study.run import Run
from corral_nb.study.study import Study
from corral_nb.widgets.view import View

TICK_SECONDS = 0.3
SECONDS_FOR_LAST_REPLIES = 10  # When another widget takes over the file.
_running: dict[Hashable, RunControl] = {}  # By study file, so that no run goes on spending out of sight.


class RunControl:
    """`phase` is idle, preparing, running or stopping. `run` is the latest."""

    def __init__(
        self, view: View, study: Study, on_end: Callable[[Run], None], on_tick: Callable[[Run], None] = lambda _: None
    ) -> None:
        """Both callbacks may change the view's state. It is drawn after them, and shows their errors."""
        self._view, self._on_end, self._on_tick = view, on_end, on_tick
        self._file = study.file or study.suite.name
        self.run: Run | None = None
        self.phase = "idle"
        self.log = ipywidgets.Output()  # A first download shows its progress here.
        self._ticker: threading.Thread | None = None

    @property
    def is_busy(self) -> bool:
        return self.phase != "idle"

    @property
    def is_running(self) -> bool:
        return self.phase in ("running", "stopping")

    def take_over(self, kind: Kind | None = None) -> None:
        """End what a widget is running on this file, of this kind or of any. Running a cell again removes its Stop."""
        earlier = _running.get(self._file)
        if not (earlier and earlier.run and earlier._ticker) or kind not in (None, earlier.run.first.settings.kind):
            return
        del _running[self._file]
        earlier.run.stop()
        earlier.run.join(SECONDS_FOR_LAST_REPLIES)
        earlier.run.cancel()
        earlier.run.join()
        if earlier is not self:  # Its own ticker waits for the lock that an action holds.
            earlier._ticker.join()

    def start(self, run: Run) -> bool:
        """Whether it started. If not, the view's error says why."""
        self.take_over(run.first.settings.kind)
        run.keep_cap()
        with self._view.drawing():
            self.phase = "preparing"
        with self.log:
            try:
                self.run, self.phase = run.start(), "running"
            except Exception as error:  # Caught here, or the log would print its traceback.
                self.phase, self._view.error = "idle", redact(str(error))
        self.log.clear_output()
        if self.is_running:
            _running[self._file] = self
            self._ticker = threading.Thread(target=self._watch, args=(run,), name="corral-nb-ticker", daemon=True)
            self._ticker.start()
        return self.is_running

    def stop(self) -> None:
        """The first call waits for the requests under way, and the second abandons them."""
        if self.run and self.phase == "running":
            self.run.stop()
            self.phase = "stopping"
        elif self.run:
            self.run.cancel()

    def close(self) -> None:
        if self.run:
            self.run.stop()

    def _watch(self, run: Run) -> None:
        """The one thread that updates the view during a run. Whatever fails, the view learns of the run's end."""
        while not run.join(TICK_SECONDS):
            with self._view.drawing(), self._view.showing_errors():
                if run is self.run:
                    self._on_tick(run)
        with self._view.drawing(), self._view.showing_errors():
            if run is self.run:
                self.phase, self._view.error = "idle", ""
                self._on_end(run)
