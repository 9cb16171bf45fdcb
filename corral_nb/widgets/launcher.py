"""Launcher: choose, see the price, run and watch."""

from __future__ import annotations

import inspect
import math
import os
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from corral_nb.agent.formats import FORMATS
from corral_nb.agent.models.model import Model
from corral_nb.analysis.results import Results
from corral_nb.study.run import Run
from corral_nb.study.study import Study
from corral_nb.tools.levels import ToolVerbosity, Variant
from corral_nb.widgets.view import View, block, button, checkbox, curve_image, error_note, escape, row

TICK_SECONDS = 0.3
_running: dict[Any, Launcher] = {}  # By study file, so that running a cell again stops what it started before.


class _Choices(widgets.Box):
    """A labelled row of check boxes that can grow."""

    def __init__(self, label: str, on_change: Callable[[], None]) -> None:
        self._boxes = row()
        super().__init__([widgets.HTML(f"<b>{label}</b>", layout={"min_width": "70px"}), self._boxes])
        self.options: dict[str, tuple[Any, widgets.Checkbox]] = {}
        self._on_change = on_change

    def add(self, name: str, value: Any, chosen: bool) -> None:
        if name in self.options:
            raise ValueError(f"There is a {name!r} already. Give this one another name.")
        box = checkbox(name, chosen)
        box.observe(lambda _: self._on_change(), "value")
        self.options[name] = value, box
        self._boxes.children += (box,)

    @property
    def chosen(self) -> list[Any]:
        return [value for value, box in self.options.values() if box.value]


class Launcher(View):
    """`study` is the study that the controls describe, `code` its Python, and `run` the latest run."""

    def __init__(self, study: Study) -> None:
        if not isinstance(study, Study):
            raise TypeError(f"This takes a cn.Study, not a {type(study).__name__}.")
        self._base = study
        self._identity = Path(study.path).expanduser().resolve() if study.path is not None else study.suite.name
        self._stop_earlier()
        self.run: Run | None = None
        self._ticker: threading.Thread | None = None
        self._models, self._formats, self._levels = (
            _Choices(each, self._show_estimate) for each in ("Models", "Formats", "Levels")
        )
        for model in study.models:
            self._models.add(model.label, model, True)
        for name in FORMATS:
            self._formats.add(name, name, name in study.formats)
        given = {level.name: level for level in study.levels}
        for name, level in {**{each.value: Variant(each) for each in ToolVerbosity}, **given}.items():
            self._levels.add(name, level, name in given)
        self._new_model = widgets.Text(placeholder="another model, such as openai/gpt-4o", tooltip="Another model")
        narrow, count = {"width": "170px"}, len(study.suite.tasks)
        self._tasks = widgets.BoundedIntText(count, min=1, max=count, description="Tasks", layout=narrow)
        self._repeats = widgets.BoundedIntText(study.repeats, min=1, max=10**6, description="Repeats", layout=narrow)
        cap = "" if study.max_cost is None else repr(study.max_cost)
        self._cap = widgets.Text(
            cap, description="Cost cap, $", placeholder="none", layout=narrow, continuous_update=False
        )
        for control in (self._tasks, self._repeats, self._cap):
            control.observe(lambda _: self._show_estimate(), "value")
        self._run_button = button("Run", self.start, button_style="primary")
        self._stop_button = button("Stop", self.stop, disabled=True)
        self._code_toggle = widgets.ToggleButton(description="Show code", layout={"width": "auto"})
        self._code_toggle.observe(lambda _: self._show_estimate(), "value")
        self._bar = widgets.IntProgress(layout={"width": "220px"})
        self._estimate, self._code, self._status, self._error, self._curve, self._verdict = (
            widgets.HTML() for _ in range(6)
        )
        self._status.add_class("cn-status")
        self._log = widgets.Output()
        super().__init__(
            self._models,
            row(self._new_model, button("Add model", self._add_model)),
            self._formats,
            self._levels,
            row(self._tasks, self._repeats, self._cap),
            self._estimate,
            row(self._run_button, self._stop_button, self._code_toggle, self._bar, self._status),
            self._code,
            self._error,
            self._log,
            self._curve,
            self._verdict,
        )
        self._show_estimate()
        self._show_results(self.results)

    @property
    def study(self) -> Study:
        try:
            cap = float(self._cap.value.strip().lstrip("$")) if self._cap.value.strip() else None
        except ValueError:
            raise ValueError(f"The cost cap {self._cap.value!r} is no number. Write one such as 2.50.") from None
        suite, count = self._base.suite, self._tasks.value
        return self._base.replace(
            suite=suite if count == len(suite.tasks) else suite.sample(count),
            models=self._models.chosen,
            formats=self._formats.chosen,
            levels=self._levels.chosen,
            repeats=self._repeats.value,
            max_cost=cap,
        )

    @property
    def code(self) -> str:
        """`suite` stands for a suite that was not loaded by name."""
        study, count = self.study, self._tasks.value
        suite = self._base.suite.loaded_as or "suite"
        lines = [
            suite if count == len(self._base.suite.tasks) else f"{suite}.sample({count})",
            f"models={study.models!r}",
            f"levels=[{', '.join(level.code() for level in study.levels)}]",
            f"formats={study.formats!r}",
            f"repeats={study.repeats}",
            f"path={study.path and os.fspath(study.path)!r}",
        ]
        defaults = inspect.signature(Study).parameters
        for name in ("max_steps", "timeout", "concurrency", "max_cost", "seed", "executor"):
            if (value := getattr(study, name)) != defaults[name].default:
                lines.append("executor=client" if name == "executor" else f"{name}={value!r}")
        return "study = cn.Study(\n" + "".join(f"    {line},\n" for line in lines) + ")\nresults = study.run()"

    @property
    def results(self) -> Results:
        """Those of the latest run; before any, what the study file holds of this very study."""
        if self.run:
            return self.run.results
        return self._base.results

    def add_level(self, level: Variant) -> None:
        self._levels.add(level.name, level, True)
        self._show_estimate()

    def start(self) -> None:
        """What Run does. An error shows in the widget."""
        self._stop_earlier()
        self._error.value, self._status.value = "", "Getting ready..."
        self._log.clear_output()
        with self._log, warnings.catch_warnings(record=True) as caught:  # A first download shows its progress here.
            warnings.simplefilter("always", UserWarning)
            try:
                self.run = self.study.start()
            except Exception as error:
                self._error.value, self._status.value = error_note(error), ""
                return
        self._error.value = "".join(
            f"<div>{escape(each.message)}</div>" for each in caught if each.category is UserWarning
        )
        self._run_button.disabled, self._stop_button.disabled = True, False
        _running[self._identity] = self
        self._ticker = threading.Thread(target=self._watch, args=(self.run,), name="corral-nb-ticker", daemon=True)
        self._ticker.start()

    def stop(self) -> None:
        """What Stop does. Finished trials are kept."""
        if self.run:
            self.run.cancel()

    def close(self) -> None:
        if getattr(self, "run", None):
            self.stop()
        super().close()

    def _stop_earlier(self) -> None:
        if (earlier := _running.pop(self._identity, None)) and earlier._ticker:
            earlier.stop()
            earlier._ticker.join()

    def _add_model(self) -> None:
        try:
            model = Model(self._new_model.value.strip())
            self._models.add(model.label, model, True)
        except (ValueError, TypeError) as error:
            self._error.value = error_note(error)
        else:
            self._new_model.value = self._error.value = ""
            self._show_estimate()

    def _show_estimate(self) -> None:
        try:
            self._estimate.value = escape(self.study.estimate())
            self._code.value = block(escape(self.code)) if self._code_toggle.value else ""
        except Exception as error:
            self._estimate.value, self._code.value = error_note(error), ""

    def _show_results(self, results: Results) -> None:
        self._curve.value = curve_image(results)
        self._verdict.value = results._repr_html_() if len(results.trials) else ""

    def _watch(self, run: Run) -> None:
        """The one thread that updates the widget during a run."""
        drawn, draw_after = 0, 0.0
        try:
            while not run.join(TICK_SECONDS):
                self._show_progress(run)
                if run.progress.done != drawn and time.monotonic() > draw_after:
                    drawn, began = run.progress.done, time.monotonic()
                    self._show_results(run.results)
                    draw_after = time.monotonic() + 5 * (time.monotonic() - began)  # Drawing must not slow the run.
            self._show_results(run.results)
            run.wait()
        except Exception as error:
            self._error.value = error_note(error)
        self._show_estimate()
        self._show_progress(run)
        self._run_button.disabled, self._stop_button.disabled = False, True

    def _show_progress(self, run: Run) -> None:
        progress, left = run.progress, run.progress.seconds_left
        self._bar.max, self._bar.value = max(progress.total, 1), progress.done if progress.total else 1
        if not run.done:
            state = (
                "Running"
                if math.isnan(left)
                else f"About {f'{left / 60:.0f} min' if left > 90 else f'{left:.0f} s'} left"
            )
        elif progress.done == progress.total:
            state = "Finished"
        else:
            state = f"Stopped, since {progress.stopped_because}" if progress.stopped_because else "Stopped"
        spent = f"${progress.cost:,.3f} spent{' where the price is known' * progress.unpriced}"
        spent = "cost unknown" if progress.unpriced and not progress.cost else spent
        counts = f"{progress.done:,} of {progress.total:,} trials, {progress.unscored:,} failed without a score"
        self._status.value = escape(f"{state}: {counts}, {spent}")

    def static_html(self) -> str:
        return f"<div><p>{self._estimate.value}</p>{block(escape(self.code))}{self._curve.value}</div>"


def launcher(study: Study) -> Launcher:
    """Controls to change a study, see its estimate, run it and watch its curve."""
    return Launcher(study)
