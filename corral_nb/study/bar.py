"""Show a run's progress on a tqdm bar."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from corral_nb.results.formatting import dollars
from corral_nb.study.run import Run


def follow(run: Run, show: Callable[[], None]) -> None:
    """Wait for a run's end, and show it as it goes."""
    try:
        while not run.join(0.2):
            show()
    finally:
        run.cancel()  # After Ctrl-C, this frees the file for the next run.
        run.join()
    show()


def show_progress(bar: Any, done: int, cost: float, notes: list[str]) -> None:
    """It draws only what has changed: an update of nothing would spoil the bar's rate, and fill a log."""
    if bar.disable:
        return
    postfix = "; ".join([*notes, dollars(cost)] if cost else notes)
    if postfix != (bar.postfix or ""):
        bar.set_postfix_str(postfix)
    if done != bar.n:
        bar.update(done - bar.n)
