"""The preview's "what matters": choose a shortening or an ablation, see its price, run it, and get its heat map."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from corral_nb.ablating.ablation import Ablation, run_of, stored_ablation
from corral_nb.ablating.plan import AblationPlan
from corral_nb.ablating.units import UNITS
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.credentials import redact
from corral_nb.improving.shorten import ShorteningPlan
from corral_nb.results.formatting import dollars
from corral_nb.study.estimate import Estimate
from corral_nb.study.record import stored_results
from corral_nb.study.run import Run
from corral_nb.study.study import Study
from corral_nb.tools.levels import ToolVerbosity, Variant
from corral_nb.widgets.heat_map import Found, HeatMap, Strikes, ladder_of, why_unfinished
from corral_nb.widgets.launcher import Launcher
from corral_nb.widgets.markup import pairs, render
from corral_nb.widgets.run_control import RunControl
from corral_nb.widgets.view import View

METHODS = {"shorten": "a shorter text, tested", "ablate": "what helps and hurts"}
MARGINS = ("0.02", "0.05", "0.1", "0.15", "0.2", "0.3")
FIRST_MARGINS = ("0.05", "0.1")  # The narrowest that the tasks allow is offered. With fewer tasks, an ablation is.
DRAWS = ("10", "20", "30", "50", "100")


class Work(NamedTuple):
    """What the choices describe."""

    study: Study
    stored: Found
    estimate: Estimate
    new_run: Callable[[], Run]
    is_begun: bool


class AblationPanel(View):
    """It works on the study of `launcher`. `heat_map` is that of the last run that was finished."""

    def __init__(
        self, launcher: Launcher, format: str, variant_at: Callable[[ToolVerbosity], Variant], level: str
    ) -> None:
        """`variant_at` gives a level with the preview's changes. `level` is offered first."""
        self._control = RunControl(self, launcher.base_study, self._show_end)
        self._stopped: Run | None = None  # What Go on continues.
        self.heat_map: HeatMap | None = None
        self._launcher, self._variant_at = launcher, variant_at
        self._chosen = {"method": "", "margin": FIRST_MARGINS[-1], "unit": "sentence", "draws": DRAWS[0]}
        self._chosen |= {"level": level, "model": "", "format": format, **_last_choices(launcher.base_study)}
        self._models: list[str] = []
        self._work: Work | None = None
        self._subject: tuple[Any, ...] = ()  # What the work is about, whatever its draws and its cap.
        self._strikes: dict[tuple[Any, ...], Strikes] = {}  # For each subject, those of its last map.
        self._problem = self._ending = self._outlook = self._why_not_shorten = ""
        self._is_stale = False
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
            self._chosen[name], self._why_not_shorten = value, ""
            self._refresh()

    def _refresh(self, outcome: Found | None = None) -> None:
        """`outcome` is that of a run that has just ended."""
        if self._control.is_busy:
            return
        self._is_stale, self._work, self._problem = False, None, ""
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Launch shows the study's own.
                study = self._study()
                if not self._chosen["method"]:
                    self._choose_method(study)
                is_same = self._turn_to(study)
                self._work = self._work_on(study)
                if outcome and is_same:
                    self._show(outcome)
                elif not self._shows_like(self._work.stored):
                    self._show(self._work.stored)
        except Exception as error:
            self._problem = redact(str(error))

    def _study(self) -> Study:
        whole = self._launcher.study
        models = {model.label: model for model in whole.models}
        self._models = list(models)
        if self._chosen["model"] not in models:
            self._chosen["model"] = self._models[0]
        model, level = models[self._chosen["model"]], self._variant_at(ToolVerbosity(self._chosen["level"])).by_tool()
        return whole.replace(models=[model], formats=[self._chosen["format"]], levels=[level], early_stop=None)

    def _choose_method(self, study: Study) -> None:
        for margin in FIRST_MARGINS:
            try:
                ShorteningPlan(study, margin=float(margin))
            except ValueError as error:
                self._why_not_shorten = str(error)
            else:
                self._chosen |= {"method": "shorten", "margin": margin}
                self._why_not_shorten = ""
                return
        self._chosen["method"] = "ablate"

    def _turn_to(self, study: Study) -> bool:
        """Whether the work is still about the same. If not, its map is put away."""
        method = self._chosen["method"], self._chosen["margin" if self._chosen["method"] == "shorten" else "unit"]
        tasks = tuple(task.id for task in study.suite.tasks)
        subject = (*method, *study.models, *study.formats, *study.levels, tasks)
        if subject == self._subject:
            return True
        self._replace_map(None)
        self._subject, self._stopped, self._ending, self._outlook = subject, None, "", ""
        return False

    def _work_on(self, study: Study) -> Work:
        stored: Found
        if self._chosen["method"] == "shorten":
            shortening = ShorteningPlan(study, margin=float(self._chosen["margin"]))
            stored, new_run = shortening.stored(), lambda: shortening.run(self._note_outlook)
        else:
            ablation = AblationPlan(study, unit=self._chosen["unit"], draws=int(self._chosen["draws"]))
            stored, new_run = stored_ablation(ablation), lambda: run_of(ablation)
        is_begun = not _is_finished(stored) and not stored_results(new_run().first).trials.empty
        return Work(study, stored, stored.estimate(), new_run, is_begun)

    def _note_outlook(self, outlook: str) -> None:
        self._outlook = outlook

    def _shows_like(self, found: Found) -> bool:
        shown = self.heat_map.found if self.heat_map else None
        if isinstance(shown, Ablation) and isinstance(found, Ablation):
            return shown.plan.draws == found.plan.draws
        return shown is not None

    def _show(self, found: Found) -> None:
        if _is_finished(found):
            self._replace_map(HeatMap(found, self._launcher.add_level) if ladder_of(found) else None)

    def _replace_map(self, heat_map: HeatMap | None) -> None:
        earlier, self.heat_map = self.heat_map, heat_map
        if earlier:
            self._strikes[self._subject] = earlier.strikes()
        if heat_map and (strikes := self._strikes.get(self._subject)):
            heat_map.strike_again(strikes)
        self.children = [self.screen, self._control.log, *([heat_map] if heat_map else [])]
        if earlier:
            earlier.close()

    def _start(self) -> None:
        if self._control.is_busy:
            return
        price = self._work and str(self._work.estimate)
        self._refresh()
        if not self._work:
            return
        if str(self._work.estimate) != price:
            raise ValueError("The study has changed, and with it the price. Run again to accept it.")
        run = self._work.new_run()
        run.note = {"what matters": dict(self._chosen)}
        if self._stopped:
            run.go_on_from(self._stopped)
        self._ending = self._outlook = ""
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self._control.start(run)

    def _show_end(self, run: Run) -> None:
        self._stopped = run
        try:
            self._ending = why_unfinished(run)
        except Exception as error:
            self._ending = redact(str(error))
        self._refresh(run.outcome if not run.is_stopped else None)
        if run.outcome and _is_finished(run.outcome) and not (run.is_stopped or run.progress.unscored):
            self._stopped = None

    def close(self) -> None:
        if control := getattr(self, "_control", None):
            control.close()
        super().close()

    def _options(self) -> dict[str, list[tuple[str, str]]]:
        own = {"unit": UNITS, "draws": DRAWS} if self._chosen["method"] == "ablate" else {"margin": MARGINS}
        others = {**own, "level": list(ToolVerbosity), "model": self._models, "format": list(FORMATS)}
        return {"method": list(METHODS.items()), **{name: pairs(values) for name, values in others.items()}}

    def html(self) -> str:
        work, is_busy = self._work, self._control.is_busy
        run = self.run if self._control.is_running or self._stopped is self.run else None
        can_go_on = (self._stopped or (work and work.is_begun)) and not is_busy
        has_no_ladder = work and _is_finished(work.stored) and not self.heat_map
        return render(
            "ablation",
            options=self._options(),
            chosen=self._chosen,
            work=work,
            verdict=work.stored.verdict() if work and has_no_ladder else None,
            state="unfinished" if can_go_on else self._control.phase,
            is_busy=is_busy,
            is_stale=self._is_stale,
            has_map=self.heat_map is not None,
            progress=run and run.progress,
            spent=run and not run.progress.unpriced and dollars(run.spent),
            why_not_shorten=self._why_not_shorten,
            outlook=self._outlook if is_busy else "",
            ending=self._ending,
            is_at_cap=run and work and work.study.max_cost is not None and run.spent >= work.study.max_cost,
            error=self._problem or self.error,
        )

    def still_html(self) -> str:
        return self.heat_map.still() if self.heat_map else ""


def _is_finished(found: Found) -> bool:
    if isinstance(found, Ablation):
        return found.is_complete and bool(found.results.trials["score"].notna().any())
    return not found.stopped_because


def _last_choices(study: Study) -> dict[str, str]:
    """Those of the latest run on this suite that a panel started."""
    with study.open_file() as store:
        for design in map(store.design, store.starts()):
            if design.suite == study.suite.name and "what matters" in (design.note or {}):
                return dict(design.note["what matters"])
    return {}
