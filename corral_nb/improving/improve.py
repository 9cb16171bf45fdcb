"""`improve`: search on the open tasks, and test one winner on the sealed ones."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

from corral_nb.improving.improvement import Improvement
from corral_nb.improving.rewriting import run_of_rewriting
from corral_nb.improving.sealed import require_margin
from corral_nb.improving.shorten import ShorteningPlan
from corral_nb.models.model import as_model
from corral_nb.study.study import Study, require_one_condition

GOALS = ("score", "tokens")


def improve(
    study: Study,
    *,
    writer: Any = None,
    goal: str = "score",
    margin: float = 0.05,
    keep: str | Iterable[str] = (),
    run: bool = True,
) -> Improvement:
    """Look for better documentation on half of a study's tasks, and test the winner on the other half.

    Args:
        study: It has one model, one format, and the one level to start from. Its `max_cost` covers all of this.
        writer: The model that proposes sentences; by default the study's.
        goal: "score" adds and corrects sentences. "tokens" deletes them, has no writer, and gives a `Shortening`.
        margin: For "tokens", the loss in score that is too small to matter.
        keep: For "tokens", the words of sentences that must stay. Warnings and prohibitions stay anyway.
        run: For "tokens". If False, nothing is run or paid for. What is returned has `estimate()`, and all that the
            study file has so far.
    """
    if goal not in GOALS:
        raise ValueError(f"No goal {goal!r}. Choose from: {', '.join(GOALS)}.")
    if goal == "score":
        require_one_condition(study, "improve", "full")
        require_margin(margin)
        if keep or not run:
            raise ValueError('keep= and run=False are for goal="tokens". To limit a search for score, set max_cost.')
        work = run_of_rewriting(study, study.models[0] if writer is None else as_model(writer))
    else:
        if writer is not None:
            raise ValueError('goal="tokens" only deletes sentences, so it takes no writer. Leave it out.')
        plan = ShorteningPlan(study, margin=margin, keep=keep)
        if not run:
            return plan.stored()
        work = plan.run(_warn_early)
    found: Improvement = work.complete()
    if found.stopped_because:
        warnings.warn(f"cn.improve did not finish. {found.stopped_because}", stacklevel=2)
    return found


def _warn_early(outlook: str) -> None:
    warnings.warn(f"{outlook} It goes on, and will give the curve.", stacklevel=1)
