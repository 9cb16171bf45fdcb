"""Launcher: choose, see the price, run and watch."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from corral_nb.credentials import redact
from corral_nb.reporting.results import Results
from corral_nb.study.estimate import Estimate
from corral_nb.study.run import Run
from corral_nb.study.study import Study
from corral_nb.tools.levels import Variant
from corral_nb.widgets.choices import Choices
from corral_nb.widgets.curve import curve
from corral_nb.widgets.last_run import last_run
from corral_nb.widgets.markup import render
from corral_nb.widgets.model_form import ModelForm
from corral_nb.widgets.pictures import curve_picture
from corral_nb.widgets.run_control import RunControl
from corral_nb.widgets.status import Status, status_of
from corral_nb.widgets.study_code import callers_variables, study_code
from corral_nb.widgets.view import View


class Launcher(View):
    """`study` is the study that the controls describe, `code` its Python, and `run` the latest run."""

    def __init__(self, study: Study, on_results: Callable[[Results], None] = lambda _: None) -> None:
        if not isinstance(study, Study):
            raise TypeError(f"This takes a cn.Study, not a {type(study).__name__}.")
        self._control = RunControl(self, study, self._show_end, self._show_progress)
        self._control.take_over()
        self._choices, self._own_results = Choices(study), study.results
        self._variables, self._on_results = callers_variables(), on_results
        self._spent_before = 0.0  # Dollars, before a restart, on the study that is shown.
        self._checked_plan = 0  # The finished plan that `run` replays, if that is all that it does.
        self._shown_trials, self._show_after = 0, 0.0
        self._shows_code = False
        self._edited: str | None = None  # The label of the model whose form is open; empty for a new one.
        self._is_changed = False  # Whether the choices have left the results that are shown.
        super().__init__(
            {
                "toggle": self._toggle,
                "type": self._type,
                "early_stop": self._toggle_early_stop,
                "model_form": lambda label: setattr(self, "_edited", None if label == self._edited else label),
                "save_model": self._save_model,
                "remove_model": self._remove_model,
                "code": lambda: setattr(self, "_shows_code", not self._shows_code),
                "restore": self._restore,
                "dismiss": self._dismiss,
                "go_on": self._go_on,
                "start": self._start,
                "stop": self._control.stop,
            },
            self._control.log,
        )
        with self.drawing():
            self._open_last_run()
            self._estimate_again()

    @property
    def run(self) -> Run | None:
        return self._control.run

    @property
    def study(self) -> Study:
        return self._choices.study

    @property
    def base_study(self) -> Study:
        """The one that was given."""
        return self._choices.base

    @property
    def ticked_levels(self) -> list[Variant]:
        return self._choices.levels.chosen

    @property
    def code(self) -> str:
        return study_code(self.study, self._choices.base, self._variables)

    @property
    def results(self) -> Results:
        """Those of the latest run; before any, what the study file holds of this very study."""
        return self.run.results if self.run else self._own_results

    def add_level(self, level: Variant) -> None:
        """Add a variant to the study, and tick it."""
        self.add_levels([level])

    def add_levels(self, levels: Sequence[Variant], replacing: Sequence[Variant] = ()) -> None:
        """Add and tick levels, in place of `replacing`. If a name is taken, nothing changes."""
        with self.drawing():
            self._choices.add_levels(levels, replacing)
            self._changed()

    def start(self) -> None:
        """What Run does. An error shows in the widget."""
        self.act("start")

    def stop(self) -> None:
        """What Stop does: send no new request. A second call abandons those that are under way."""
        self.act("stop")

    def close(self) -> None:
        if control := getattr(self, "_control", None):
            control.close()
        super().close()

    def _toggle(self, kind: str, name: str) -> None:
        getattr(self._choices, kind).toggle(name)
        self._changed()

    def _type(self, name: str, text: str) -> None:
        self._choices.typed[name] = text
        self._is_changed |= name != "cap"
        self._estimate_again()

    def _toggle_early_stop(self) -> None:
        self._choices.toggle_early_stop()
        self._changed()

    def _save_model(self, label: str, *fields: str) -> None:
        form = ModelForm(*(field.strip().lstrip("$") for field in fields))
        if form.lacks_key:  # What was typed may be the key itself, so it is not repeated.
            raise ValueError("No environment variable has that name. Give the name of one that holds the key.")
        self._choices.save_model(label, form)
        self._edited = None
        self._changed()

    def _remove_model(self, label: str) -> None:
        self._choices.remove_model(label)
        self._edited = None
        self._changed()

    def _changed(self) -> None:
        self._is_changed = True
        self._estimate_again()

    def _open_last_run(self) -> None:
        own = self._own_results
        self._last_run = last = last_run(self._choices.base, own)
        if last and last.results is own:
            self._spent_before = last.spent
            if last.choices and last.choices.note() == self._choices.note():  # There is nothing to restore.
                self._last_run = last = None
        self._show(last.results if last and (last.can_go_on or own.trials.empty) else own)

    def _restore(self) -> None:
        if (last := self._last_run) and last.choices:
            if self._choices.has_own_cap:  # One that was typed just now wins.
                last.choices.typed["cap"] = self._choices.typed["cap"]
            self._choices, self._own_results, self._spent_before = last.choices, last.results, last.spent
            self._is_changed = False
            self._dismiss()
            self._estimate_again()

    def _dismiss(self) -> None:
        self._last_run = None
        self._show(self.results)

    def _go_on(self) -> None:
        self._restore()
        self._start()

    def _estimate_again(self) -> None:
        self._chosen: Study | None = None
        self._estimate: Estimate | None = None
        self._problem = ""  # Why the choices make no study.
        with self._noting_warnings():
            try:
                study = self.study
                self._chosen, self._estimate = study, study.estimate()
            except Exception as error:
                self._problem = redact(str(error))

    @contextmanager
    def _noting_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            yield
        messages = [str(warning.message) for warning in caught if warning.category is UserWarning]
        self._warnings = list(dict.fromkeys(messages))

    def _start(self) -> None:
        self._control.take_over("study")
        self._choices.find_keys()
        before = self.results
        state = self._status(before, is_running=False).state
        run = Run(self.study.plan())
        if self.run and state == "Stopped" and not self._is_changed:
            run.go_on_from(self.run)
        run.note = self._choices.note()
        with self._noting_warnings():
            has_started = self._control.start(run)
        if has_started:
            only_checks = state == "Finished" and not self._is_changed
            self._checked_plan = before.origin.plan if before.origin and only_checks else 0
            self._last_run, self._edited, self._is_changed, self._shown_trials = None, None, False, 0
            self._show(run.results)

    @property
    def _spent(self) -> float:
        return self.run.spent if self.run else self._spent_before

    def _status(self, results: Results, *, is_running: bool) -> Status:
        cap = self._chosen.max_cost if self._chosen else None
        return status_of(results, self.run, is_running=is_running, spent=self._spent, cap=cap)

    def _show(self, results: Results) -> None:
        self._shown, self._verdict, self._verdict_html, self._curve_picture = results, None, "", ""
        if results.trials["score"].notna().any():
            self._verdict = results.verdict(interim=self._control.is_running)
            self._verdict_html = render("verdict", verdict=self._verdict, curve=curve(results))
        self._on_results(results)

    def _show_progress(self, run: Run) -> None:
        if run.progress.done != self._shown_trials and time.monotonic() > self._show_after:
            self._shown_trials, began = run.progress.done, time.monotonic()
            self._show(run.results)
            self._show_after = time.monotonic() + 5 * (time.monotonic() - began)  # It must not slow the run.

    def _show_end(self, run: Run) -> None:
        self._show(run.results)
        self._estimate = self._chosen.estimate() if self._chosen else None
        run.wait()

    def _main_button(self, status: Status) -> tuple[str, str]:
        """Its label and its action."""
        if self._control.is_running:
            return "Stop" if self._control.phase == "running" else "Abandon requests", "stop"
        if self._is_changed or (self._last_run and self._last_run.results is self._shown):
            return "Run", "start"
        return {"Stopped": "Go on", "Finished": "Check against today's code"}.get(status.state, "Run"), "start"

    def _render(self, template: str, **values: Any) -> str:
        status = self._status(self._shown, is_running=self._control.is_running)
        return render(
            template,
            choices=self._choices,
            edited=self._edited,
            estimate=self._estimate,
            error=self.error,
            problem=self._problem,
            warnings=self._warnings,
            last_run=self._last_run,
            shows_last_run=self._shown is not self._own_results and not self.run,
            phase=self._control.phase,
            main_button=self._main_button(status),
            status=status,
            checked_plan=self._checked_plan,
            origin=self._shown.origin,
            **values,
        )

    def html(self) -> str:
        code = self.code if self._shows_code and self._chosen else None
        return self._render("launcher", verdict=self._verdict_html, code=code)

    def still_html(self) -> str:
        if (
            self._verdict and not self._control.is_running and not self._curve_picture
        ):  # It is too slow to draw during a run.
            self._curve_picture = curve_picture(self._shown)
        return self._render("still/launcher", verdict=self._verdict and self._verdict.html(), curve=self._curve_picture)


def launcher(study: Study) -> Launcher:
    """Controls to change a study, see its estimate, run it and watch its curve."""
    return Launcher(study)
