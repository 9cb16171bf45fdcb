"""Results from a study file, or from Corral's reports."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from corral_nb.analysis.corral_reports import read_reports
from corral_nb.analysis.frame import CONDITION, USAGE
from corral_nb.analysis.results import Results
from corral_nb.analysis.transcript import Origin
from corral_nb.design import Design
from corral_nb.store import ROW_COLUMNS, Store


def load_results(path: str | os.PathLike[str]) -> Results:
    """The latest plan of a study file, also one that is being written; or a folder of Corral's report files."""
    path = Path(path).expanduser()
    if path.is_dir() or (path.suffix == ".json" and path.is_file()):
        return Results(read_reports(path))
    with contextlib.closing(Store(path)) as store:
        return read_store(store, None)


def read_store(store: Store, plan: int | None) -> Results:
    plan, design = store.design(plan)
    keys_in_file = store.count_keys()  # Before the rows, so that a trial that ends meanwhile is not counted as outside.
    batches = [_as_frame(batch) for batch in store.rows(plan)]
    frame = pd.concat(batches or [_as_frame([])], ignore_index=True)
    del batches
    frame = frame.take(np.lexsort([frame[name] for name in ("repeat", "task", "condition")])).reset_index(drop=True)
    details = frame[["key", "errors", "repairs", "error"]].assign(diverged=False)
    for name in ("errors", "repairs"):
        frame[name] = frame[name].map({kinds: len(kinds.split()) for kinds in frame[name].unique()}).astype(int)
    conditions = pd.DataFrame(design.get("conditions", []), columns=CONDITION)
    for name in CONDITION:
        frame[name] = conditions[name].array.take(frame["condition"])
    frame["task"] = pd.Series(design.get("tasks", []), dtype=str).array.take(frame["task"])
    shared = frame.duplicated("key")
    frame["cost"] = frame["cost"].mask(shared & frame["cost"].notna(), 0.0)  # A shared trial was paid for once.
    frame = frame.drop(columns=["condition", "error"])
    if not design:
        return Results(frame)
    outside = max(0, keys_in_file - int((~shared).sum()))
    return Results(frame, origin=Origin(store, Design.from_json(json.dumps(design)), outside, details))


def _as_frame(rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    types = {
        **dict.fromkeys(["score", "seconds", *USAGE], float),
        **dict.fromkeys(["condition", "task", "repeat"], int),
    }
    return pd.DataFrame(rows, columns=ROW_COLUMNS).astype(types)
