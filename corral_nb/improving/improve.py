"""Search on the open tasks, and test one winner on the sealed ones."""

from __future__ import annotations

import warnings
from typing import Any

from corral_nb.agent.models.faults import ProviderFault
from corral_nb.agent.models.model import as_model
from corral_nb.improving.buyer import Buyer, Unfinished
from corral_nb.improving.improvement import Improvement
from corral_nb.improving.patch import Sources
from corral_nb.improving.rewrite import rewrite
from corral_nb.improving.sealed import is_sealed, number_of_test, shortage
from corral_nb.improving.search import Documentation, Search, Versions
from corral_nb.improving.shorten import shorten
from corral_nb.study.study import Study

GOALS = {"score": "improved", "tokens": "shortened"}


def improve(study: Study, *, writer: Any = None, goal: str = "score", margin: float = 0.05) -> Improvement:
    """Look for better documentation on half of a study's tasks, and test the winner on the other half.

    Args:
        study: It has one model, one format, and the one level to start from. Its `max_cost` covers all of this.
        writer: The model that proposes sentences; by default the study's.
        goal: "score" adds and corrects sentences. "tokens" deletes them, and has no writer.
        margin: For "tokens", the loss in score that is too small to matter.
    """
    from tqdm.auto import tqdm

    _check(study, writer, goal, margin)
    study = study.replace(early_stop=None)
    suite, start, allowed_loss = study.suite, study.levels[0], margin if goal == "tokens" else None
    documentation = Documentation(suite, start)
    sources = Sources(documentation.own.values())
    sealed, open_ = [task for task in suite.tasks if is_sealed(task)], [t for t in suite.tasks if not is_sealed(t)]
    if too_few := shortage(len(sealed), len(open_), allowed_loss, 1):
        raise ValueError(too_few)
    suite.check_runnable()
    writer = study.models[0] if writer is None else as_model(writer)
    if writer is not study.models[0]:
        writer.prepare(native=False)
    # Unless this is a search that has run before, its test comes after all those in the file.
    next_number = number_of_test(study.replace(levels=documentation.variant({}, "unstarted")).results, sealed)
    versions: Versions = {}
    results, number, stopped_because = None, next_number, None
    with tqdm(total=0, desc=suite.name, unit="trial", miniters=0) as bar:
        buyer = Buyer(study, bar, shortage(len(sealed), len(open_), allowed_loss, next_number))
        search = Search(study.replace(suite=suite.select(task.id for task in open_)), documentation, buyer)
        name = f"{start.name}, {GOALS[goal]}"
        try:
            if versions := rewrite(search, writer) if goal == "score" else shorten(search):
                levels = [start, documentation.variant(versions, name)]
                test = study.replace(suite=suite.select(task.id for task in sealed), levels=levels)
                number = number_of_test(test.results, sealed)
                buyer.refusal = shortage(len(sealed), len(open_), allowed_loss, number)
                results = buyer.run(test, "the sealed test")
        except (Unfinished, ProviderFault) as error:
            stopped_because = str(error) if isinstance(error, Unfinished) else f"The writer gave no reply: {error}"
            warnings.warn(f"cn.improve stopped early. {stopped_because} Run it again to go on.", stacklevel=2)
    return Improvement(
        search, versions, name, sealed, results, number=number, margin=allowed_loss, sources=sources,
        stopped_because=stopped_because,
    )  # fmt: skip


def _check(study: Study, writer: Any, goal: str, margin: float) -> None:
    if not isinstance(study, Study):
        raise TypeError(f'improve takes a study, not a {type(study).__name__}: cn.Study(suite, model, levels="full").')
    if goal not in GOALS:
        raise ValueError(f"No goal {goal!r}. Choose from: {', '.join(GOALS)}.")
    if goal == "tokens" and writer is not None:
        raise ValueError('goal="tokens" only deletes sentences, so it takes no writer. Leave it out.')
    if isinstance(margin, bool) or not isinstance(margin, int | float) or not 0 < margin < 1:
        raise ValueError(f"margin is a difference in score, above 0 and below 1, not {margin!r}.")
    for axis in ("levels", "models", "formats"):
        if len(given := getattr(study, axis)) > 1:
            raise ValueError(
                f"improve starts from one level, model and format, and this study has {len(given)} {axis}. "
                f"Choose one: cn.improve(study.replace({axis}=...))."
            )
    if not study.suite.takes_variants:
        raise ValueError(f"A server renders {study.suite.name}, so no other documentation can be tried on it.")
