"""A plan of a study file as a frame of trials, and what the file knows beyond it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from corral_nb.agent.formats.base import first_request
from corral_nb.results.early_stopping import up_to_the_stops
from corral_nb.results.frame import COLUMNS
from corral_nb.store.records import Condition, Design, Trial
from corral_nb.store.store import ROW_COLUMNS, Store
from corral_nb.suites.transcript import closing_messages, step_messages

_FLOATS = ["score", "seconds", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cost"]
_TYPES = dict.fromkeys(_FLOATS, float) | dict.fromkeys(["condition", "task", "repeat", "steps", "calls"], int)
_ROW = np.dtype([(name, _TYPES.get(name, object)) for name in ROW_COLUMNS])
_PLAN_COLUMNS = [
    "plan", "kind", "started", "suite", "models", "formats", "levels", "tasks", "repeats", "finished", "planned",
]  # fmt: skip


@dataclass
class Origin:
    store: Store
    plan: int  # 0 if it has never been started.
    design: Design
    revision: tuple[int, int]  # The store's, just before the plan was read.
    outside: int  # Trials in the file that the plan does not use.
    details: pd.DataFrame  # For each trial: its suite, key and score, the kinds of its errors and repairs, its error.
    other_suites: dict[str, int] = field(default_factory=dict)  # If the reader named no suite: each one's last plan.
    run_starts: Sequence[int] = ()  # If a run handed it over: the file's row for each plan that the run began.

    @property
    def path(self) -> Path | None:
        return self.store.path

    def transcript(self, key: str) -> list[dict[str, Any]]:
        with self.store.reader() as store:
            number = store.find_trial(key, self.plan)
            trial, preamble = store.trial(number), store.preamble(number)
        messages = first_request(preamble, trial.prompt)["messages"] if trial.prompt else []
        if messages and "tools" in preamble:
            messages[0] = {**messages[0], "tools": preamble["tools"]}
        return [*messages, *step_messages(trial.steps), *closing_messages(trial)]

    def trials(self, keys: Iterable[str]) -> Iterator[Trial]:
        """Those with these keys, in their order."""
        with self.store.reader() as store:
            for key in keys:
                yield store.trial(store.find_trial(key, self.plan))

    def is_stale(self) -> bool:
        with self.store.reader() as store:
            return store.revision() != self.revision

    def designs(self) -> dict[int, Design]:
        """Of every plan in the file, by number."""
        with self.store.reader() as store:
            return {plan: self.design if plan == self.plan else store.design(plan) for plan in sorted(store.starts())}

    def plans(self) -> pd.DataFrame:
        rows, designs = [], self.designs()
        with self.store.reader() as store:
            starts = store.starts()
            for plan, design in designs.items():
                names = [", ".join(dict.fromkeys(axis)) for axis in zip(*design.conditions, strict=True)]
                sizes = len(design.tasks), design.repeats, store.count_scored(plan), design.planned_trials
                started = pd.Timestamp(int(starts[plan]), unit="s", tz="UTC")
                rows.append([plan, design.kind, started, design.suite, *names, *sizes])
        return pd.DataFrame(rows, columns=_PLAN_COLUMNS)


def read_plan(store: Store, plan: int, design: Design) -> tuple[pd.DataFrame, Origin]:
    # Before the rows, so that a trial that ends meanwhile is neither missed nor counted as outside.
    revision, keys_in_file = store.revision(), store.count_keys()
    batches = [pd.DataFrame(np.array(rows, _ROW)) for rows in store.rows(plan)]
    frame = pd.concat(batches or [pd.DataFrame(np.array([], _ROW))], ignore_index=True)
    frame = frame.take(np.lexsort([frame[name] for name in ("repeat", "task", "condition")])).reset_index(drop=True)
    conditions = pd.DataFrame(design.conditions, columns=Condition._fields)
    for name in Condition._fields:
        frame[name] = conditions[name].array.take(frame["condition"])
    frame["task"] = pd.Series([task.id for task in design.tasks], dtype=str).array.take(frame["task"])
    frame = up_to_the_stops(design, frame)
    details = frame[["key", "score", "errors", "repairs"]].assign(suite=design.suite, error=frame["error"].fillna(""))
    for name in ("errors", "repairs"):
        frame[name] = frame[name].map({kinds: len(kinds.split()) for kinds in frame[name].unique()}).astype(int)
    _set_prices(frame, design)
    shared = frame.duplicated("key")
    frame["cost"] = frame["cost"].mask(shared & frame["cost"].notna(), 0.0)  # A shared trial was paid for once.
    frame = frame.filter(COLUMNS)
    return frame, Origin(store, plan, design, revision, max(0, keys_in_file - int((~shared).sum())), details)


def details_of(trials: pd.DataFrame, origins: Sequence[Origin]) -> pd.DataFrame:
    """Row for row with `trials`. Two suites can have the same keys, and of two copies the scored one was kept."""
    blank = {"errors": "", "repairs": "", "error": "", "origin": -1}
    if not origins:
        return pd.DataFrame(blank, index=trials.index)
    known = pd.concat([origin.details.assign(origin=index) for index, origin in enumerate(origins)])
    known = known.sort_values("score", key=pd.Series.isna, kind="stable").drop_duplicates(["suite", "key"])
    wanted = pd.MultiIndex.from_frame(trials[["suite", "key"]])
    found = known.set_index(["suite", "key"])[list(blank)].reindex(wanted).set_axis(trials.index)
    return found.fillna(blank).astype({"origin": int})


def _set_prices(frame: pd.DataFrame, design: Design) -> None:
    """A reply may have been bought under another plan's price."""
    for label, model in design.models.items():
        rows = frame["model"] == label
        if model.get("price"):
            cached = frame["cached_tokens"].fillna(0)
            tokens = np.column_stack([frame["input_tokens"] - cached, frame["output_tokens"], cached])
            frame.loc[rows, "cost"] = tokens[rows] @ model["list_price"] / 1e6
        elif "list_price" in model and model["list_price"] is None:
            frame.loc[rows, "cost"] = math.nan
