"""Launcher: choose, see the price, run and watch."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets

from corral_nb.credentials import redact
from corral_nb.results.results import Results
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
from corral_nb.widgets.status import status_of
from corral_nb.widgets.study_code import callers_variables, study_code
from corral_nb.widgets.view import View

TICK_SECONDS = 0.3
_running: dict[Any, Launcher] = {}  # By study file, so that running a cell again stops what it started before.


class Launcher(View):
    """`study` is the study that the controls describe, `code` its Python, and `run` the latest run."""

    def __init__(self, study: Study, on_results: Callable[[Results], None] = lambda _: None) -> None:
        if not isinstance(study, Study):
            raise TypeError(f"This takes a cn.Study, not a {type(study).__name__}.")
        self._identity = Path(study.path).expanduser().resolve() if study.path is not None else study.suite.name
        self._stop_earlier()
        self.run: Run | None = None
        self._choices, self._opened = Choices(study), study
        self._variables, self._on_results = callers_variables(), on_results
        self._ticker: threading.Thread | None = None
        self._is_preparing = self._is_running = self._shows_code = False
        self._edited: str | None = None  # The label of the model whose form is open; empty for a new one.
        self._is_changed = False  # Whether the choices have left the results that are shown.
        self._log = ipywidgets.Output()  # A first download shows its progress here.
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
                "stop": self.stop,
            },
            self._log,
        )
        with self.drawing():
            own = self.results
            self._last_run = last = last_run(study, own)
            self._show(last.results if last and (last.can_go_on or own.trials.empty) else own)
            self._estimate_again()

    @property
    def study(self) -> Study:
        return self._choices.study

    @property
    def code(self) -> str:
        return study_code(self.study, self._choices.base, self._variables)

    @property
    def results(self) -> Results:
        """Those of the latest run; before any, what the study file holds of this very study."""
        return self.run.results if self.run else self._opened.results

    def add_level(self, level: Variant) -> None:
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
        """What Stop does. Finished trials are kept."""
        if self.run:
            self.run.cancel()

    def close(self) -> None:
        if getattr(self, "run", None):
            self.stop()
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

    def _restore(self) -> None:
        if self._last_run and self._last_run.study:
            assert self._last_run.results.design
            self._choices.restore(self._last_run.results.design)
            self._opened = self._last_run.study
            self._is_changed = False
            self._dismiss()
            self._estimate_again()

    def _dismiss(self) -> None:
        self._last_run = None
        self._show(self.results)

    def _go_on(self) -> None:
        self._restore()
        self._start()

    def _changed(self) -> None:
        self._is_changed = True
        self._estimate_again()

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
        self._warnings = list(dict.fromkeys(str(each.message) for each in caught if each.category is UserWarning))

    def _stop_earlier(self) -> None:
        if (earlier := _running.pop(self._identity, None)) and earlier.run and earlier._ticker:
            earlier.stop()
            earlier.run.join()
            if earlier is not self:  # Its own ticker waits for the lock that an action holds.
                earlier._ticker.join()

    def _start(self) -> None:
        self._stop_earlier()
        with self.drawing():
            self._is_preparing = True
        with self._noting_warnings(), self._log:
            try:
                run = self.study.start()
            except Exception as error:  # Caught here, or the log would print its traceback.
                run, self.error = None, redact(str(error))
        self._log.clear_output()
        self._is_preparing = False
        if run:
            self.run, self._last_run = run, None
            self._is_running, self._is_changed = True, False
            self._show(run.results)
            _running[self._identity] = self
            self._ticker = threading.Thread(target=self._watch, args=(run,), name="corral-nb-ticker", daemon=True)
            self._ticker.start()

    def _show(self, results: Results) -> None:
        has_scores = results.trials["score"].notna().any()
        self._shown = results
        self._verdict = results.verdict(interim=self._is_running) if has_scores else None
        self._verdict_html = render("verdict", verdict=self._verdict, curve=curve(results)) if has_scores else ""
        self._curve_picture = ""
        self._on_results(results)

    def _watch(self, run: Run) -> None:
        """The one thread that updates the view during a run."""
        shown, show_after, fault = 0, 0.0, ""
        try:
            while not run.join(TICK_SECONDS):
                with self.drawing():
                    if run.progress.done != shown and time.monotonic() > show_after and run is self.run:
                        shown, began = run.progress.done, time.monotonic()
                        self._show(run.results)
                        show_after = time.monotonic() + 5 * (time.monotonic() - began)  # It must not slow the run.
            run.wait()
        except Exception as error:
            fault = redact(str(error))
        with self.drawing():
            if run is self.run:
                self.error, self._is_running = fault, False
                self._estimate = self._chosen.estimate() if self._chosen else None
                self._show(run.results)

    def _render(self, template: str, **values: Any) -> str:
        code = None
        if self._shows_code and self._chosen:
            code = study_code(self._chosen, self._choices.base, self._variables)
        return render(
            template,
            choices=self._choices,
            edited=self._edited,
            code=code,
            estimate=self._estimate,
            error=self.error,
            problem=self._problem,
            warnings=self._warnings,
            last_run=self._last_run,
            shows_last_run=self._last_run and self._shown is self._last_run.results,
            is_changed=self._is_changed,
            is_preparing=self._is_preparing,
            is_running=self._is_running,
            status=status_of(self._shown, self.run, is_running=self._is_running),
            **values,
        )

    def html(self) -> str:
        return self._render("launcher", verdict=self._verdict_html)

    def still_html(self) -> str:
        if self._verdict and not self._is_running and not self._curve_picture:  # It is too slow to draw during a run.
            self._curve_picture = curve_picture(self._shown)
        return self._render("still/launcher", verdict=self._verdict and self._verdict.html(), curve=self._curve_picture)


def launcher(study: Study) -> Launcher:
    """Controls to change a study, see its estimate, run it and watch its curve."""
    return Launcher(study)
