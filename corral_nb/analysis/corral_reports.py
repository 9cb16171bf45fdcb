"""Read Corral's report files as a frame of trials."""

from __future__ import annotations

import json
import re
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from corral_nb.text_files import read_text
from corral_nb.tools.levels import ToolVerbosity


def read_reports(path: Path) -> pd.DataFrame:
    reports = {file: report for file in sorted(path.rglob("*.json")) or [path] if (report := _read(file))}
    if not reports:
        raise ValueError(f"{path} is no study file and holds no Corral report, a JSON file with task_results.")
    levels = {file: _level(file, report) for file, report in reports.items()}
    # A report does not name its model. Two at one level may be two models, which must not be pooled.
    one_model = len(set(levels.values())) == len(levels)
    if not one_model:
        warnings.warn(
            "Several reports have the same level, so each file's name less its level is a model.", stacklevel=3
        )
    rows = []
    for file, report in reports.items():
        name = "" if one_model else str(file.relative_to(path).with_suffix(""))
        model = re.sub(rf"(?i)[\W_]*{re.escape(levels[file])}", "", name).strip("_-./ ") or "unknown"
        try:
            for task, result in report["task_results"].items():
                rows += [
                    {"model": model, "level": levels[file], "task": task, **_trial(each)} for each in result["trials"]
                ]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"{file} is no whole Corral report: each task needs trials with scores ({error!r})."
            ) from None
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["task", "level", "score"])


def _read(file: Path) -> dict[str, Any] | None:
    try:
        report = json.loads(read_text(file)) if file.is_file() else None
    except json.JSONDecodeError as error:
        raise ValueError(f"{file} is no valid JSON ({error}). Mend it, or move it out of the folder.") from None
    return report if isinstance(report, dict) and "task_results" in report else None


def _level(file: Path, report: dict[str, Any]) -> str:
    metrics = {
        key.lower().replace(" ", "_"): value for key, value in {**report, **(report.get("metrics") or {})}.items()
    }
    try:
        return ToolVerbosity(metrics.get("tool_verbosity", "")).value
    except ValueError as error:
        raise ValueError(f'{file} needs its level as "tool_verbosity" in its metrics. {error}') from None


def _trial(trial: dict[str, Any]) -> dict[str, Any]:
    usage, calls = trial.get("token_usage") or {}, trial.get("tool_calls")
    return {
        "score": trial["score"],
        "calls": len(calls) if isinstance(calls, list) else calls,
        "input_tokens": usage.get("prompt_tokens", usage.get("input_tokens")),
        "output_tokens": usage.get("completion_tokens", usage.get("output_tokens")),
    }
