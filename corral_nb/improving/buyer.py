"""Many small runs of one study, under one `max_cost` and one progress bar."""

from __future__ import annotations

import warnings
from typing import Any

from corral_nb.models.completion import Completion
from corral_nb.models.faults import ProviderFault
from corral_nb.reporting.notes import unscored_note
from corral_nb.results.results import Results
from corral_nb.study.progress import Progress, show_progress
from corral_nb.study.study import Study, ask_once


class Unfinished(Exception):
    """A run stopped early, for this reason."""


class Buyer:
    """`refusal` is raised in place of the first purchase. What the study file holds can still be had."""

    def __init__(self, study: Study, bar: Any, *, refusal: str | None) -> None:
        self._study, self._bar, self.refusal = study, bar, refusal
        self.cost = 0.0
        self._is_unpriced = False

    def run(self, study: Study, doing: str) -> Results:
        if self.refusal and study.estimate().trials:
            raise ValueError(self.refusal)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"cn\.lint")
            run = study.replace(max_cost=self._left()).start()
        progress, before = run.progress, self._bar.n
        self._bar.total += progress.total
        run.follow(lambda: self._show(doing, before + progress.done, progress.cost))
        results = run.wait()
        if len(results.trials) and results.trials["status"].isin(["provider_error", "setup_error"]).all():
            raise Unfinished(unscored_note(results))
        self._settle(progress)
        return results

    def ask(self, model: Any, prompt: str, repeat: int) -> Completion:
        self._show("writing", self._bar.n, 0)
        study = self._study.replace(max_cost=self._left())
        try:
            completion, progress = ask_once(study, model, [{"role": "user", "content": prompt}], repeat=repeat)
        except ProviderFault as error:
            raise Unfinished(f"The writer gave no reply: {error}") from None
        self._settle(progress)
        assert completion
        return completion

    def _left(self) -> float | None:
        cap = self._study.max_cost
        if cap is None:
            return None
        return 0 if self._is_unpriced else max(0, cap - self.cost)

    def _settle(self, progress: Progress) -> None:
        self.cost += progress.cost
        self._is_unpriced |= progress.unpriced
        if not progress.stopped_because:
            return
        if self._study.max_cost is not None and self.cost >= self._study.max_cost:
            raise Unfinished(f"It reached max_cost (${self._study.max_cost:g}).")
        if self._study.max_cost is not None and self._is_unpriced:
            raise Unfinished("A reply came without token counts or a price, so max_cost cannot be kept.")
        raise Unfinished(f"A run stopped, since {progress.stopped_because}.")

    def _show(self, doing: str, done: int, cost: float) -> None:
        show_progress(self._bar, done, self.cost + cost, [doing])
