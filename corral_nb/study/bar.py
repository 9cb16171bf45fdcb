"""Show a run's progress on a tqdm bar."""

from __future__ import annotations

from typing import Any

from corral_nb.analysis.words import dollars


def show_progress(bar: Any, done: int, cost: float, notes: list[str]) -> None:
    """It draws only what has changed: an update of nothing would spoil the bar's rate, and fill a log."""
    if bar.disable:
        return
    postfix = "; ".join([*notes, dollars(cost)] if cost else notes)
    if postfix != (bar.postfix or ""):
        bar.set_postfix_str(postfix)
    if done != bar.n:
        bar.update(done - bar.n)
