"""The columns that go with trials into an export or a join, since the scores mislead without them.

They stand on every row, so sorting or filtering an export does not lose them. They hold no prompt and no target.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from corral_nb.results.early_stopping import Outcome, Stopping
from corral_nb.results.frame import CONDITION, EARLY_STOP, level_name
from corral_nb.store.records import Condition, Design

# What must be the same wherever these columns are. The order is that of the digests in the SETTINGS column.
SETTINGS_BY_SCOPE = {
    "the scorer": ["suite"],
    "the scorer's settings": ["suite"],
    "the system prompt": ["suite"],
    "the agent, the mode, the lookups or max_steps": ["suite"],
    "the suite's version": ["suite"],
    "the model's name or parameters": ["suite", "model"],
    "the prompt or target": ["suite", "task"],
    "the tools' documentation": ["suite", "task", "level"],
}


def settings_of(design: Design, trials: pd.DataFrame) -> list[str] | None:
    """For each trial, a short digest of each setting. One that the plan does not record is empty."""
    if not design.toolsets:  # A version-1 plan.
        return None
    takes_steps = design.mode != "first_reply" or design.lookups
    of_suite = [
        _digest(design.scorer),
        "" if design.scorer_settings is None else _digest(design.scorer_settings),
        _digest(design.system),
        _digest([design.agent, design.mode, design.max_steps if takes_steps else None, *design.lookups]),
        _digest(design.suite_version),
    ]
    models = {
        label: _digest([model["name"], {**model["parameters"], "seed": None}])  # Another seed gives further repeats.
        for label, model in design.models.items()
    }
    tasks = {task.id: _digest([task.messages, task.target]) for task in design.tasks}
    systems = {level: {"": given["system"]} for level, given in design.levels.items() if "system" in given}
    texts = [
        {level_name(level): _digest(tools | systems.get(level, {})) for level, tools in toolset.items()}
        for toolset in design.toolsets
    ]
    return [
        ":".join([*of_suite, models[model], tasks[task], texts[design.task(task).toolset or 0][level]])
        for model, task, level in zip(trials["model"], trials["task"], trials["level"], strict=True)
    ]


def split_settings(settings: pd.Series) -> pd.DataFrame:
    """A column for each setting, which is NaN where it is unknown."""
    digests = settings.dropna().astype(str).str.split(":", expand=True)
    digests = digests.reindex(index=settings.index, columns=range(len(SETTINGS_BY_SCOPE)))
    return digests.mask(digests == "").set_axis(list(SETTINGS_BY_SCOPE), axis=1)


def early_stop_column(trials: pd.DataFrame, stopping: Stopping | None, *, stopped_early: bool) -> list[str] | None:
    """For each trial, JSON with what the planned looks decided for its condition."""
    if stopping is None:
        return [json.dumps({"stopped_early": True})] * len(trials) if stopped_early else None
    shared = {"stopped_early": stopped_early, "margin": stopping.margin, "baseline": stopping.baseline}
    shared["trials"] = _totals(trials)
    own = {name: json.dumps({**shared, "outcome": outcome}) for name, outcome in stopping.outcomes.items()}
    of_baseline = json.dumps(shared)
    return [own.get(condition, of_baseline) for condition in trials[CONDITION].itertuples(index=False, name=None)]


def was_stopped_early(early_stop: pd.Series) -> bool:
    return any(_read(text)["stopped_early"] for text in early_stop.dropna().unique())


def stopping_of(trials: pd.DataFrame, early_stop: pd.Series) -> Stopping | None:
    """The decisions that an export kept. They hold only for its very trials, and not once rows are added or gone."""
    if trials.empty or early_stop.isna().any():
        return None
    records, totals = list(_records(trials, early_stop)), _totals(trials)
    levels = {condition.level for condition, _ in records}
    if any(record.get("trials") != totals or record["baseline"] not in levels for _, record in records):
        return None
    outcomes = {condition: Outcome(*record["outcome"]) for condition, record in records if "outcome" in record}
    _, first = records[0]
    return Stopping(first["margin"], first["baseline"], outcomes)


def _records(trials: pd.DataFrame, early_stop: pd.Series) -> Iterator[tuple[Condition, dict[str, Any]]]:
    for *names, text in trials[CONDITION].assign(record=early_stop).drop_duplicates().itertuples(index=False):
        yield Condition(*names), _read(text)


def _read(text: Any) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, TypeError):
        record = None
    if not isinstance(record, dict) or "stopped_early" not in record:
        raise ValueError(f"The column {EARLY_STOP} has been edited: it holds {text!r}. Export the study again.")
    return record


def _totals(trials: pd.DataFrame) -> list[float]:
    return [len(trials), round(float(trials["score"].sum()), 4)]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:6]
