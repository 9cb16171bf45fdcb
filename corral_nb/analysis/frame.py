"""Check a frame of trials, and fill in the columns that it lacks."""

from __future__ import annotations

import numpy as np
import pandas as pd

from corral_nb.design import UNSCORED
from corral_nb.tools.levels import ToolVerbosity

CONDITION = ["model", "format", "level"]
USAGE = ["input_tokens", "output_tokens", "cost"]
COLUMNS = [
    *CONDITION,
    "task",
    "repeat",
    "key",
    "score",
    "status",
    "steps",
    "calls",
    "errors",
    "repairs",
    *USAGE,
    "seconds",
]
LEVELS = [level.value for level in ToolVerbosity]


def complete(given: pd.DataFrame) -> pd.DataFrame:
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
        frame[name] = frame[name].astype(str) if name in given else "unknown"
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
    if "repeat" not in given:
        frame["repeat"] = frame.groupby([*CONDITION, "task"]).cumcount()
    for name in ["steps", "calls", "errors", "repairs", *USAGE, "seconds"]:
        frame[name] = pd.to_numeric(frame[name])
    return frame


def level_name(name: object) -> str:
    """A level in any case is that level. Anything else is a variant's name."""
    text = str(getattr(name, "name", name))
    return text.lower() if text.lower() in LEVELS else text


def in_order(conditions: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """Models and formats as they first appear; then the levels in their order, then variants as they appear."""
    models, formats, levels = (list(dict.fromkeys(each[axis] for each in conditions)) for axis in range(3))
    levels = [*LEVELS, *levels]
    return sorted(conditions, key=lambda each: (models.index(each[0]), formats.index(each[1]), levels.index(each[2])))
