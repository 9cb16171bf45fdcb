"""The columns that go with trials into an export or a join, since the scores mislead without them.

They stand on every row, so sorting or filtering an export does not lose them. They hold no prompt and no target.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from corral_nb.results.early_stopping import Outcome, Stopping
from corral_nb.results.evidence import SOME_TOOLS, UNCHECKED, Claim, Evidence
from corral_nb.results.frame import CONDITION, EARLY_STOP, EVIDENCE, level_name
from corral_nb.results.grid import Grid
from corral_nb.store.records import Condition, Design

# What must be the same wherever these columns are. The order is that of the digests in the SETTINGS column.
SETTINGS_BY_SCOPE: dict[str, list[str] | None] = {
    "the scorer": ["suite"],
    "the scorer's settings": ["suite"],
    "the system prompt": ["suite"],
    "the agent, the mode, the lookups or max_steps": ["suite"],
    "the suite's version": ["suite"],
    "the model's name or parameters": ["suite", "model"],
    "the prompt or target": ["suite", "task"],
    "the tools' documentation": ["suite", "task", "level"],
    "Python": None,  # It may differ, but then the next two cannot be compared.
    "the scorer's code": ["suite", "Python"],
    "the values that the scorer uses": ["suite", "Python"],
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
    scorer = [design.scorer_digests.get(name, "")[:6] for name in ("python", "code", "values")]
    return [
        ":".join([*of_suite, models[model], tasks[task], texts[design.task(task).toolset or 0][level], *scorer])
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


def evidence_column(grid: Grid, answers: Mapping[Claim, Evidence]) -> list[str | None]:
    """For each trial, JSON with the evidence for each claim about its condition, which takes the study file to find."""
    records: dict[Condition, dict[str, Any]] = {}
    for (level, others), evidence in answers.items():
        if evidence.caveat != UNCHECKED and others:
            kept = [evidence.holds, evidence.caveat, evidence.scope]
            records.setdefault(level, {})[_name_of_claim(grid, level, others)] = kept
    texts = {condition: json.dumps(record) for condition, record in records.items()}
    return [texts.get(condition) for condition in grid.trials[CONDITION].itertuples(index=False, name=None)]


def kept_evidence(grid: Grid, column: pd.Series, level: Condition, others: Sequence[Condition]) -> Evidence:
    """What an export kept. Once rows are added or gone it vouches for nothing, but its caveats still stand."""
    kept: dict[str, Evidence] = {}
    for text in column[grid.is_in(level)].dropna().unique():
        try:
            kept |= {name: Evidence(*parts) for name, parts in json.loads(text).items()}
        except (ValueError, TypeError, AttributeError):
            raise ValueError(f"The column {EVIDENCE} has been edited: it holds {text!r}. Export it again.") from None
    if same := kept.get(_name_of_claim(grid, level, others)):
        return same
    caveats = dict.fromkeys(evidence.caveat for evidence in kept.values() if evidence.caveat)
    if not all(evidence.holds for evidence in kept.values()):
        return Evidence(False, " ".join(caveats))
    scope = SOME_TOOLS if any(evidence.scope for evidence in kept.values()) else ""
    return Evidence(True, " ".join([*caveats, UNCHECKED]), scope)


def _name_of_claim(grid: Grid, level: Condition, others: Sequence[Condition]) -> str:
    suites = sorted({suite for suite, _ in grid.tasks})
    return _digest([suites, [(name.level, grid.finished[name].sum()) for name in sorted([level, *others])]])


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
