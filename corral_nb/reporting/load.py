"""Results from study files, our exports, or Corral's reports."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from corral_nb.lookup import look_up
from corral_nb.reporting.results import Results, read_results
from corral_nb.results import exports
from corral_nb.results.frame import UNKNOWN
from corral_nb.results.joining import join
from corral_nb.store.records import Design
from corral_nb.store.store import Store

_EXPORTS = {".csv": exports.read_csv, ".parquet": exports.read_parquet}


def load_results(
    path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], *, plan: int | None = None
) -> Results:
    """A study file, also one that is being written; a CSV or Parquet export; or a folder of Corral's reports.

    Several are joined: a task is a suite and an id, and a trial that is present twice counts once.

    Args:
        plan: A number from `results.plans()`. By default, each study file's latest plan with a finished trial.
    """
    given = [path] if isinstance(path, str | os.PathLike) else path
    paths = list(dict.fromkeys(Path(name).expanduser() for name in given))
    if not paths:
        raise ValueError("load_results was given no file. Check the folder or the pattern that listed them.")
    if plan is not None and (len(paths) > 1 or _is_corral(paths[0]) or paths[0].suffix.lower() in _EXPORTS):
        raise ValueError("plan= picks a plan of one study file. To join that plan with others, export it first.")
    if len(paths) == 1:
        return _load(paths[0], plan)
    parts = {str(file): _load_corral_apart(file) if _is_corral(file) else _load(file, None) for file in paths}
    return join(parts, Results)


def _is_corral(path: Path) -> bool:
    return path.is_dir() or (path.suffix == ".json" and path.is_file())


def _load(path: Path, plan: int | None) -> Results:
    if _is_corral(path):
        return Results(look_up("corral reports")(path))
    if read := _EXPORTS.get(path.suffix.lower()):
        frame = read(path)
        try:
            return Results(frame)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    with contextlib.closing(Store(path)) as store:
        store.check()
        if plan is None and not (plan := store.latest_plan()):
            return read_results(store, 0, Design("", [], [], 0))
        results = read_results(store, plan)
        origin, suites = results.origins[0], {store.design(number).suite: number for number in sorted(store.starts())}
        origin.other_suites = {suite: number for suite, number in suites.items() if suite != origin.design.suite}
        return results


def _load_corral_apart(path: Path) -> Results:
    """Reports name neither their model nor their suite, and two models must never be taken for one."""
    trials = Results(look_up("corral reports")(path)).trials
    warnings.warn(f"Corral's reports name no model, so {path} is taken as a model of its own.", stacklevel=4)
    models = [str(path) if model == UNKNOWN else str(path / model) for model in trials["model"]]
    return Results(trials.assign(model=models, suite="corral"))
