"""Read Corral's report files as a frame of trials."""

from __future__ import annotations

import json
import re
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from corral_nb.files import read_text
from corral_nb.results.frame import UNKNOWN
from corral_nb.tools.levels import ToolVerbosity


def read_reports(path: Path) -> pd.DataFrame:
    reports = {file: report for file in sorted(path.rglob("*.json")) or [path] if (report := _read(file))}
    if not reports:
        raise ValueError(f"{path} is no study file and holds no Corral report, a JSON file with task_results.")
    levels = {file: _level(file, report) for file, report in reports.items()}
    models, rows = _models(path, levels), []
    for file, report in reports.items():
        condition = {"model": models[file], "level": levels[file]}
        try:
            for task, result in report["task_results"].items():
                rows += [{**condition, "task": task, **_trial(trial)} for trial in result["trials"]]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"{file} is no whole Corral report: each task needs trials with scores ({error!r})."
            ) from None
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["task", "level", "score"])


def _models(path: Path, levels: dict[Path, str]) -> dict[Path, str]:
    """A report does not name its model. Two in different folders, or at one level, may be two models."""

    def less_level(name: Path, level: str) -> str:
        return re.sub(rf"(?i)[\W_]*{re.escape(level)}", "", name.as_posix()).strip("_-./ ") or UNKNOWN

    by_folder = {file: less_level(file.relative_to(path).parent, level) for file, level in levels.items()}
    if len({(by_folder[file], level) for file, level in levels.items()}) < len(levels):
        warnings.warn(
            "Several reports have the same level, so each file's name less its level is a model.", stacklevel=5
        )
        return {file: less_level(file.relative_to(path).with_suffix(""), level) for file, level in levels.items()}
    if len(set(by_folder.values())) == 1:
        return dict.fromkeys(levels, UNKNOWN)
    warnings.warn("Each folder of reports is taken as a model. Keep one model's reports in one folder.", stacklevel=5)
    return by_folder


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
