"""The preview's "what matters": choose an ablation, see its price, run it, and get its heat map."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any

import ipywidgets

from corral_nb.ablating.ablation import Ablation
from corral_nb.ablating.plan import AblationPlan
from corral_nb.ablating.units import UNITS
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.credentials import redact
from corral_nb.results.formatting import dollars
from corral_nb.study.run import Run
from corral_nb.study.study import Study, one_run, set_note
from corral_nb.tools.levels import ToolVerbosity, Variant
from corral_nb.widgets.heat_map import HeatMap
from corral_nb.widgets.last_run import spent_on
from corral_nb.widgets.launcher import TICK_SECONDS, Launcher
from corral_nb.widgets.markup import render
from corral_nb.widgets.view import View

DRAWS = ("10", "20", "30", "50", "100")


def _spent_unfinished(plan: AblationPlan) -> float:
    """What the file says that this ablation has cost, if it was stopped short of its end."""
    results = plan.study.results
    return spent_on(results.design, plan.study) if results.design and results.interim else 0.0


class AblationPanel(View):
    """It ablates the study of `launcher`. `heat_map` is that of the last ablation that was finished."""

    def __init__(self, launcher: Launcher, format: str, variant_at: Callable[[ToolVerbosity], Variant]) -> None:
        """`variant_at` gives a level with the preview's changes."""
        self.run: Run | None = None
        self.heat_map: HeatMap | None = None
        self._launcher, self._variant_at = launcher, variant_at
        self._chosen = {"unit": "sentence", "level": "comprehensive", "model": "", "format": format, "draws": DRAWS[0]}
        self._models: list[str] = []
        self._plan: AblationPlan | None = None
        self._subject: list[Any] = []  # What the plan ablates, whatever its draws and its cap.
        self._price = self._problem = self._ending = ""
        self._state = "idle"  # Or preparing, running, stopping; or unfinished, after a run that can go on.
        self._is_stale = False
        self._log = ipywidgets.Output()  # A first download shows its progress here.
        super().__init__(
            {"choose": self._choose, "refresh": self._refresh, "start": self._start, "stop": self._stop}, self._log
        )
        launcher.screen.observe(self._note_stale, "html")

    @property
    def _is_busy(self) -> bool:
        return self._state in ("preparing", "running", "stopping")

    def _note_stale(self, _change: Any) -> None:
        """Planning takes a while, so it waits until the browser asks, which it does when this view is seen."""
        if not self._is_stale:
            with self.drawing():
                self._is_stale = True

    def _choose(self, name: str, value: str) -> None:
        if not self._is_busy:
            self._chosen[name] = value
            self._refresh()

    def _refresh(self) -> None:
        if self._is_busy:
            return
        self._is_stale, self._price, self._problem = False, "", ""
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Launch shows the study's own.
                unit, draws = self._chosen["unit"], int(self._chosen["draws"])
                self._plan = AblationPlan(self._study(), unit=unit, draws=draws)
                if self._state == "idle" and (spent := _spent_unfinished(self._plan)):  # Before a restart.
                    self._plan = AblationPlan(one_run(self._plan.source, spent), unit=unit, draws=draws)
                    self._state = "unfinished"
                self._price = str(self._plan.estimate())
                if self.heat_map is None:
                    self._show(Ablation(self._plan, self._plan.study.results))
        except Exception as error:
            self._problem = redact(str(error))

    def _study(self) -> Study:
        whole = self._launcher.study
        models = {model.label: model for model in whole.models}
        self._models = list(models)
        if self._chosen["model"] not in models:
            self._chosen["model"] = self._models[0]
        model, level = models[self._chosen["model"]], self._variant_at(ToolVerbosity(self._chosen["level"]))
        subject = [model, level, self._chosen["format"], self._chosen["unit"], [task.id for task in whole.suite.tasks]]
        if subject != self._subject:
            self._subject, self._state, self._ending, self.run = subject, "idle", "", None
            self._show(None)
        if self._state == "unfinished" and self._plan:  # Going on does not grant the cap anew.
            return self._plan.source.replace(max_cost=whole.max_cost)
        return one_run(whole.replace(models=[model], formats=[self._chosen["format"]], levels=[level], early_stop=None))

    def _show(self, found: Ablation | None) -> None:
        earlier = self.heat_map
        self.heat_map = HeatMap(found, self._launcher.add_level) if found and found.is_complete else None
        self.children = [self.screen, self._log, *([self.heat_map] if self.heat_map else [])]
        if earlier:
            earlier.close()

    def _start(self) -> None:
        if self._is_busy:
            return
        price = self._price
        self._refresh()
        if self._problem or not self._plan:
            return
        if self._price != price:
            raise ValueError("The study has changed, and with it the price. Run again to accept it.")
        state_before = self._state
        with self.drawing():
            self._state, self._ending = "preparing", ""
        with self._log, warnings.catch_warnings(action="ignore", category=UserWarning):
            try:
                set_note(self._plan.study, {"spent": _spent_unfinished(self._plan)})
                self.run, self._state = self._plan.study.start(), "running"
            except Exception as error:  # Caught here, or the log would print its traceback.
                self._state, self._ending = state_before, redact(str(error))
        self._log.clear_output()
        if self._state == "running":
            threading.Thread(target=self._watch, args=(self.run, self._plan), daemon=True).start()

    def _stop(self) -> None:
        """The first press waits for the requests under way, and the second abandons them."""
        if self.run and self._state == "running":
            self._state = "stopping"
            self.run.stop()
        elif self.run and self._state == "stopping":
            self.run.cancel()

    def _watch(self, run: Run, plan: AblationPlan) -> None:
        while not run.join(TICK_SECONDS):
            with self.drawing():
                pass
        found = None
        try:
            found, ending = Ablation(plan, run.wait()), run.progress.stopped_because
        except Exception as error:
            ending = redact(str(error))
        with self.drawing():
            self._state, self._ending = "unfinished", ending or ""
            if found and found.is_complete:
                self._show(found)
                if not run.progress.unscored:
                    self._state = "idle"
            self._refresh()

    def close(self) -> None:
        if run := getattr(self, "run", None):
            run.stop()
        super().close()

    def html(self) -> str:
        options = {
            "unit": UNITS,
            "level": list(ToolVerbosity),
            "model": self._models,
            "format": FORMATS,
            "draws": DRAWS,
        }
        cap = self._plan.study.max_cost if self._plan else None
        return render(
            "ablation",
            options=options,
            chosen=self._chosen,
            variant=self._plan.level if self._plan and not self._problem else None,
            price=self._price,
            cap=None if cap is None else dollars(cap),
            state=self._state,
            is_busy=self._is_busy,
            is_stale=self._is_stale,
            has_map=self.heat_map is not None,
            progress=self.run and self.run.progress,
            spent=self.run and not self.run.progress.unpriced and dollars(self.run.progress.cost),
            ending=self._ending,
            error=self._problem or self.error,
        )

    def still_html(self) -> str:
        return self.heat_map.still_html() if self.heat_map else ""
