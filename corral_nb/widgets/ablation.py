"""The preview's "what matters": choose an ablation, see its price, run it, and get its heat map."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from corral_nb.ablating.ablation import Ablation, run_of, stored_ablation
from corral_nb.ablating.plan import AblationPlan
from corral_nb.ablating.units import UNITS
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.credentials import redact
from corral_nb.results.formatting import dollars
from corral_nb.study.run import Run
from corral_nb.study.study import Study
from corral_nb.tools.levels import ToolVerbosity, Variant
from corral_nb.widgets.heat_map import HeatMap
from corral_nb.widgets.launcher import Launcher
from corral_nb.widgets.markup import render
from corral_nb.widgets.run_control import RunControl
from corral_nb.widgets.view import View

DRAWS = ("10", "20", "30", "50", "100")


class AblationPanel(View):
    """It ablates the study of `launcher`. `heat_map` is that of the last ablation that was finished."""

    def __init__(self, launcher: Launcher, format: str, variant_at: Callable[[ToolVerbosity], Variant]) -> None:
        """`variant_at` gives a level with the preview's changes."""
        self._control = RunControl(self, launcher.base_study, self._show_end)
        self._stopped: Run | None = None  # What Go on continues.
        self.heat_map: HeatMap | None = None
        self._launcher, self._variant_at = launcher, variant_at
        self._chosen = {"unit": "sentence", "level": "comprehensive", "model": "", "format": format, "draws": DRAWS[0]}
        self._models: list[str] = []
        self._plan: AblationPlan | None = None
        self._subject: list[Any] = []  # What the plan ablates, whatever its draws and its cap.
        self._price = self._problem = self._ending = ""
        self._is_stale = self._is_begun = False
        super().__init__(
            {"choose": self._choose, "refresh": self._refresh, "start": self._start, "stop": self._control.stop},
            self._control.log,
        )
        launcher.screen.observe(self._note_stale, "html")

    @property
    def run(self) -> Run | None:
        return self._control.run

    def _note_stale(self, _change: Any) -> None:
        """Planning takes a while, so it waits until the browser asks, which it does when this view is seen."""
        if not self._is_stale:
            with self.drawing():
                self._is_stale = True

    def _choose(self, name: str, value: str) -> None:
        if not self._control.is_busy:
            self._chosen[name] = value
            self._refresh()

    def _refresh(self) -> None:
        if self._control.is_busy:
            return
        self._is_stale, self._price, self._problem = False, "", ""
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Launch shows the study's own.
                unit, draws = self._chosen["unit"], int(self._chosen["draws"])
                self._plan = AblationPlan(self._study(), unit=unit, draws=draws)
                found = stored_ablation(self._plan)
                self._price, self._is_begun = (
                    str(found.estimate()),
                    not (found.is_complete or found.results.trials.empty),
                )
                if self.heat_map is None:
                    self._show(found)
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
            self._subject, self._stopped, self._ending = subject, None, ""
            self._show(None)
        return whole.replace(models=[model], formats=[self._chosen["format"]], levels=[level], early_stop=None)

    def _show(self, found: Ablation | None) -> None:
        earlier = self.heat_map
        self.heat_map = HeatMap(found, self._launcher.add_level) if found and found.is_complete else None
        self.children = [self.screen, self._control.log, *([self.heat_map] if self.heat_map else [])]
        if earlier:
            earlier.close()

    def _start(self) -> None:
        if self._control.is_busy:
            return
        price = self._price
        self._refresh()
        if self._problem or not self._plan:
            return
        if self._price != price:
            raise ValueError("The study has changed, and with it the price. Run again to accept it.")
        run = run_of(self._plan)
        if self._stopped:
            run.go_on_from(self._stopped)
        self._ending = ""
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self._control.start(run)

    def _show_end(self, run: Run) -> None:
        self._stopped = run
        try:
            run.wait()
            self._ending = run.progress.stopped_because or ""
        except Exception as error:
            self._ending = redact(str(error))
        if (found := run.outcome) and found.is_complete:
            self._show(found)
            self._stopped = run if run.progress.unscored else None
        self._refresh()

    def close(self) -> None:
        if control := getattr(self, "_control", None):
            control.close()
        super().close()

    def html(self) -> str:
        options = {
            "unit": UNITS,
            "level": list(ToolVerbosity),
            "model": self._models,
            "format": FORMATS,
            "draws": DRAWS,
        }
        cap = self._plan.source.max_cost if self._plan else None
        run = self.run if self._control.is_running or self._stopped is self.run else None
        can_go_on = (self._stopped or self._is_begun) and not self._control.is_busy
        return render(
            "ablation",
            options=options,
            chosen=self._chosen,
            variant=self._plan.level if self._plan and not self._problem else None,
            price=self._price,
            cap=None if cap is None else dollars(cap),
            state="unfinished" if can_go_on else self._control.phase,
            is_busy=self._control.is_busy,
            is_stale=self._is_stale,
            has_map=self.heat_map is not None,
            progress=run and run.progress,
            spent=run and not run.progress.unpriced and dollars(run.spent),
            ending=self._ending,
            error=self._problem or self.error,
        )

    def still_html(self) -> str:
        return self.heat_map.still_html() if self.heat_map else ""
