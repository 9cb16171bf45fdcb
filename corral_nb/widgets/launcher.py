"""Launcher: choose, see the price, run and watch."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from corral_nb.credentials import redact, redact_data
from corral_nb.reporting.results import Results
from corral_nb.study.estimate import Estimate, estimate
from corral_nb.study.record import stored_results
from corral_nb.study.run import Run
from corral_nb.study.study import Study
from corral_nb.tools.levels import Variant
from corral_nb.widgets.choices import Choices
from corral_nb.widgets.curve import curve
from corral_nb.widgets.last_run import last_run, saved_choices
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
        self._file, self._choices = (plan := study.plan()).settings.file, Choices(study)
        self._own_results = stored_results(plan)
        self._variables, self._on_results = callers_variables(), on_results
        self._shown_run: Run | None = None  # The one that gave the results shown, if one did.
        self._offered: Choices | None = None  # Saved ones that no run has had.
        self._unsaved = ""  # Why the choices could not be saved.
        self._checked_plan = 0  # The finished plan that `run` replays, if that is all that it does.
        self._shown_trials, self._show_after = 0, 0.0
        self._shows_code = False
        self._edited: str | None = None  # The label of the model whose form is open; empty for a new one.
        super().__init__(
            {
                "toggle": self._toggle,
                "type": self._type,
                "early_stop": self._toggle_early_stop,
                "model_form": lambda label: setattr(self, "_edited", None if label == self._edited else label),
                "save_model": self._save_model,
                "remove_model": self._remove_model,
                "remove_level": self._remove_level,
                "code": lambda: setattr(self, "_shows_code", not self._shows_code),
                "restore": self._restore,
                "dismiss": self._dismiss,
                "go_on": self._go_on,
                "start": self._start,
                "start_with_replay": lambda replay: self._start(replay=replay),
                "stop": self._control.stop,
            },
            self._control.log,
        )
        with self.drawing():
            self._open_file()
            self._choose_again()
        self.watch(self._file.identity)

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
        return study_code(self._choices, self._variables)

    @property
    def results(self) -> Results:
        """Those of the latest run, or what the study file holds of a study that has been chosen since."""
        return self._shown_run.results if self._shown_run else self._own_results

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

    def run_ended(self, run: Run) -> None:
        if run is not self.run and not self._control.is_busy:
            self._read_file(has_run=run.first.settings.kind == "study")

    def close(self) -> None:
        if control := getattr(self, "_control", None):
            control.close()
        super().close()

    def _toggle(self, kind: str, name: str) -> None:
        getattr(self._choices, kind).toggle(name)
        self._changed()

    def _type(self, name: str, text: str) -> None:
        self._choices.typed[name] = text
        self._changed()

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

    def _remove_level(self, name: str) -> None:
        self._choices.levels.remove(name)
        self._changed()

    def _changed(self) -> None:
        self._save()
        self._choose_again()

    def _save(self) -> None:
        record = self._choices.record()
        if self._offered and not record["ticks"]:  # Typing a cap does not dismiss an offer.
            record["ticks"] = self._offered.ticks()
        try:
            self._file.save_choices(self._choices.base.suite.name, redact_data(record))
            self._unsaved = ""
        except (OSError, RuntimeError, ValueError) as error:
            self._unsaved = f"Your choices will not outlast a restart. {error}"

    def _open_file(self) -> None:
        """Take back what was typed, and find what to offer: the last run's choices, unless later ones were saved."""
        base, own = self._choices.base, self._own_results
        with self._file.open() as store:
            record = store.choices(base.suite.name)
        last, self._offered = last_run(base, own), saved_choices(base, record)
        of_last_run = last.choices if last else None
        if record:
            for choices in filter(None, [self._choices, self._offered, of_last_run]):
                choices.take_back(record)
        elif of_last_run:  # An earlier release kept the cap only with its run.
            self._choices.lower_cap(of_last_run.typed["cap"])
        if of_last_run and self._offered and of_last_run.ticks() == self._offered.ticks():
            self._offered = None
        if last and last.results is own and of_last_run and of_last_run.note() == self._choices.note():
            last = None  # There is nothing to restore.
        self._last_run = last
        self._show(last.results if last and (last.can_go_on or own.trials.empty) else own)

    def _restore(self) -> None:
        if choices := self._offered or (self._last_run and self._last_run.choices):
            if self._choices.has_own_cap:  # The one in sight wins.
                choices.typed["cap"] = self._choices.typed["cap"]
            choices.take_back(self._choices.record())
            self._choices = choices
            self._dismiss()

    def _dismiss(self) -> None:
        self._last_run = self._offered = None
        self._show(self.results)
        self._changed()

    def _go_on(self) -> None:
        self._restore()
        self._start()

    def _choose_again(self) -> None:
        self._chosen: Study | None = None
        self._problem = ""  # Why the choices make no study.
        with self._noting_warnings():
            try:
                self._chosen = self.study
            except Exception as error:
                self._problem = redact(str(error))
            self._read_file()

    def _read_file(self, *, has_run: bool = False) -> None:
        """What it has of the chosen study. If that has stored results, they take the place of any others."""
        self._estimate: Estimate | None = None
        self._chosen_plan, self._spent = 0, 0.0
        if not self._chosen:
            return
        try:
            plan = self._chosen.plan()
            self._estimate, (self._spent, _) = estimate(plan), plan.spending()
        except Exception as error:
            self._chosen, self._problem = None, redact(str(error))
            return
        with self._file.open() as store:
            self._chosen_plan = store.find_plan(plan.digest)
            started = store.starts().get(self._chosen_plan)
        is_shown = not self._is_changed and self._shown.design and self._shown.design.last_run == started
        keeps_offer_in_sight = self._last_run and self._last_run.results is self._shown and not has_run
        if started and not (is_shown or keeps_offer_in_sight or self._control.is_busy):
            self._own_results, self._shown_run, self._checked_plan = stored_results(plan), None, 0
            self._last_run = None if has_run else self._last_run
            self._show(self._own_results)

    @property
    def _is_changed(self) -> bool:
        """Whether the results that are shown are not those of the choices."""
        return not self._shown.origin or self._shown.origin.plan != self._chosen_plan

    @contextmanager
    def _noting_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            yield
        messages = [str(warning.message) for warning in caught if warning.category is UserWarning]
        self._warnings = list(dict.fromkeys(messages))

    def _start(self, **changes: Any) -> None:
        """The changes to the study are for this run alone."""
        self._control.take_over("study")
        self._choices.find_keys()
        before = self._shown
        state = "" if self._is_changed else self._status(is_running=False).state
        run = Run(self.study.replace(**changes).plan())
        if self._shown_run and state == "Stopped" and not changes:
            run.go_on_from(self._shown_run)
        run.note = self._choices.note()
        with self._noting_warnings():
            has_started = self._control.start(run)
        if has_started:
            self._checked_plan = before.origin.plan if before.origin and state == "Finished" else 0
            self._last_run = self._offered = self._edited = None
            self._shown_run, self._shown_trials = run, 0
            self._show(run.results)

    def _status(self, *, is_running: bool) -> Status:
        run, is_own = self._shown_run, is_running or not self._is_changed
        cap = self._chosen.max_cost if self._chosen and is_own else None
        spent = run.spent if run else self._spent if is_own else 0.0
        return status_of(self._shown, run, is_running=is_running, spent=spent, cap=cap)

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
        self._read_file()
        run.wait()

    def _main_button(self, status: Status) -> tuple[str, str]:
        """Its label and its action."""
        if self._control.is_running:
            return "Stop" if self._control.phase == "running" else "Abandon requests", "stop"
        if self._is_changed:
            return "Run", "start"
        return {"Stopped": "Go on", "Finished": "Check against today's code"}.get(status.state, "Run"), "start"

    def _render(self, template: str, **values: Any) -> str:
        status = self._status(is_running=self._control.is_running)
        return render(
            template,
            choices=self._choices,
            edited=self._edited,
            estimate=self._estimate,
            error=self.error,
            problem=self._problem,
            warnings=[*self._warnings, *filter(None, [self._unsaved])],
            offered=self._offered,
            is_changed=self._is_changed and not self._control.is_busy,
            stamp=None if self._control.is_running else self.stamp(self._shown),
            last_run=self._last_run,
            shows_last_run=self._last_run and self._last_run.results is self._shown and self._is_changed,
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
        # The picture is too slow to draw during a run.
        if self._verdict and not self._control.is_running and not self._curve_picture:
            self._curve_picture = curve_picture(self._shown)
        return self._render("still/launcher", verdict=self._verdict and self._verdict.html(), curve=self._curve_picture)


def launcher(study: Study) -> Launcher:
    """Controls to change a study, see its estimate, run it and watch its curve."""
    return Launcher(study)
