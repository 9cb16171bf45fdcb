"""Check a frame of trials, and fill in the columns that it lacks."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from corral_nb.store.records import UNSCORED, Condition, Design
from corral_nb.tools.levels import ToolVerbosity

CONDITION = ["model", "format", "level"]
TASK = ["suite", "task"]
USAGE = ["input_tokens", "output_tokens", "cost"]
MEASURES = ["steps", "calls", "errors", "repairs", *USAGE, "seconds", "cached_tokens", "reasoning_tokens"]
COLUMNS = [*CONDITION, "task", "repeat", "key", "score", "status", *MEASURES, "suite", "reason", "group"]
# What an export keeps of its study: see provenance.py.
MISSING, EARLY_STOP, SETTINGS, KIND = "study_missing_trials", "study_early_stop", "study_settings", "study_kind"
EVIDENCE = "study_evidence"
PROVENANCE = [MISSING, EARLY_STOP, SETTINGS, KIND, EVIDENCE]
LEVELS = [level.value for level in ToolVerbosity]
UNKNOWN = "unknown"


def complete(given: pd.DataFrame) -> pd.DataFrame:
    """Our columns in their order, then the frame's other columns of plain values."""
    if not isinstance(given, pd.DataFrame):
        raise TypeError(f"Results takes a DataFrame, not a {type(given).__name__}. For a file, use cn.load_results.")
    if missing := [name for name in ("task", "level", "score") if name not in given]:
        found = ", ".join(map(str, given.columns))
        raise ValueError(f"The frame lacks {', '.join(missing)}. It needs task, level and score, and has: {found}.")
    frame = given.reindex(columns=COLUMNS).reset_index(drop=True)
    for name in [*CONDITION, "task"]:
        if name in given and frame[name].isna().any():
            raise ValueError(
                f"Row {given.index[frame[name].isna().argmax()]} has no {name}. Fill it in or drop the row."
            )
    for name in [*CONDITION, *TASK]:
        frame[name] = frame[name].astype(str).mask(frame[name].isna(), UNKNOWN) if name in given else UNKNOWN
    frame["group"] = frame["group"].astype("string").replace("", None)
    frame["level"] = frame["level"].map({name: level_name(name) for name in frame["level"].unique()})
    score = pd.to_numeric(frame["score"], errors="coerce").astype(float)
    if (bad := frame["score"].notna() & ~score.between(0, 1)).any():
        raise ValueError(
            f"Row {given.index[bad.argmax()]} has the score {frame['score'][bad.argmax()]}. A score is a number in "
            "[0, 1], from 0 to 1, or NaN if the trial was not scored."
        )
    frame["score"] = score.mask(frame["status"].isin(UNSCORED))
    if "status" not in given:
        frame["status"] = np.where(score.isna(), "unscored", "ok")
    if "repeat" in given:
        _point_out_duplicates(frame)
    else:
        frame["repeat"] = frame.groupby([*CONDITION, *TASK]).cumcount()
    for name in MEASURES:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            numbers = pd.to_numeric(frame[name], errors="coerce")
            if (bad := numbers.isna() & frame[name].notna() & (frame[name] != "")).any():
                raise ValueError(
                    f"Row {given.index[bad.argmax()]} has {frame[name][bad.argmax()]!r} as its {name}. "
                    "Write a plain number, or leave it empty."
                )
            frame[name] = numbers
    others = given.drop(columns=COLUMNS + PROVENANCE, errors="ignore").reset_index(drop=True)
    return pd.concat([frame, _plain_columns(others)], axis=1)


def _point_out_duplicates(frame: pd.DataFrame) -> None:
    again = frame[frame.duplicated([*CONDITION, *TASK, "repeat"]) & frame["repeat"].notna()]
    if len(again):
        first = again.iloc[0]
        warnings.warn(
            f"{len(again):,} of the rows repeat the suite, task, condition and repeat of another, such as task "
            f"{first['task']!r} at {first['level']}. They count as further repeats of that task, which is right for "
            "another seed. If they are other tasks, give them their own `suite`; if they are copies, drop them.",
            stacklevel=4,
        )


def _plain_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The columns of single values. One that mixes types becomes text, so that it can be grouped and exported."""
    kept = {}
    for name, column in frame.items():
        if column.dtype != object:
            kept[str(name)] = column
        elif column.map(pd.api.types.is_scalar).all():
            typed = column.convert_dtypes()
            kept[str(name)] = typed.astype("string") if typed.dtype == object else typed
    return pd.DataFrame(kept, index=frame.index)


def with_tasks_of(design: Design, frame: pd.DataFrame) -> pd.DataFrame:
    """Add the suite's name, and the tasks' groups and metadata. A key that is a column of ours gets `metadata_`."""
    metadata = _plain_columns(
        pd.DataFrame([task.metadata for task in design.tasks], index=[task.id for task in design.tasks], dtype=object)
    )
    metadata = metadata.rename(columns={name: f"metadata_{name}" for name in COLUMNS + PROVENANCE})
    metadata["group"] = [task.group for task in design.tasks]
    return frame.assign(suite=design.suite).join(metadata, on="task")


def tokens_of(frame: pd.DataFrame) -> pd.Series:
    """Input and output together, of trials or of a summary."""
    return frame["input_tokens"] + frame["output_tokens"].fillna(0)


def with_short_model_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Each label less its provider's prefix, unless two would then be alike."""
    short = {label: label.rpartition("/")[2] or label for label in frame["model"].unique()}
    return frame.assign(model=frame["model"].map(short)) if len(set(short.values())) == len(short) else frame


def level_name(name: object) -> str:
    """A level in any case is that level. Anything else is a variant's name."""
    text = str(getattr(name, "name", name))
    return text.lower() if text.lower() in LEVELS else text


def name_of(given: object, by: str) -> str:
    """What the column `by` shows for a level, a variant, a format or a model."""
    return level_name(given) if by == "level" else str(getattr(given, "label", given))


def in_order(conditions: Sequence[Condition]) -> list[Condition]:
    """Models and formats as they first appear; then the levels in their order, then variants as they appear."""
    models, formats = names_of(conditions, "model"), names_of(conditions, "format")
    levels = {name: rank for rank, name in enumerate(dict.fromkeys(LEVELS + names_of(conditions, "level")))}

    def rank(condition: Condition) -> tuple[int, int, int]:
        return models.index(condition.model), formats.index(condition.format), levels[condition.level]

    return sorted(conditions, key=rank)


def names_of(conditions: Sequence[Condition], by: str) -> list[str]:
    """The models, formats or levels among these conditions, as they first appear."""
    if by not in CONDITION:
        raise ValueError(f"Cannot compare by {by!r}. Choose from: {', '.join(CONDITION)}.")
    return list(dict.fromkeys(getattr(condition, by) for condition in conditions))


def varying(conditions: Sequence[Condition]) -> list[str]:
    """Which of model, format and level differ among these conditions."""
    return [name for name in CONDITION if len(names_of(conditions, name)) > 1]


def compared_axis(conditions: Sequence[Condition]) -> str:
    """What a verdict compares: levels; with one level, formats; with one format too, models."""
    return (varying(conditions) or ["level"])[-1]


def lines_of(conditions: Sequence[Condition]) -> list[list[Condition]]:
    """The conditions of each model and format: a line of the curve."""
    lines: dict[tuple[str, str], list[Condition]] = {}
    for condition in conditions:
        lines.setdefault((condition.model, condition.format), []).append(condition)
    return list(lines.values())
