"""What an ablation, a search or a check made of its trials. It is stored with them, so reading it needs no method."""

from __future__ import annotations

import dataclasses
from typing import Any

from corral_nb.credentials import redact_data
from corral_nb.reporting import notes
from corral_nb.reporting.table import Cell, Styled
from corral_nb.reporting.verdict import Change, Verdict
from corral_nb.results.analysis import Analysis

_NAMES = {
    "ablation": "an ablation",
    "search": "one step of a search",
    "sealed test": "the sealed test of a search",
    "check": "one side of a check",
}
_COMMANDS = {"ablation": "cn.ablate", "search": "cn.improve", "sealed test": "cn.improve", "check": "corral-nb check"}
# Part of the file's format: see docs/study-file.md.
_STORED = ("headline", "detail", "notes", "columns", "cells", "names", "changes", "caveat")


def conclusion_of(verdict: Verdict, methods: str) -> dict[str, Any]:
    """The JSON data that a method gives to `run.conclude`."""
    fields = dataclasses.asdict(verdict)
    fields["changes"] = [change._asdict() for change in verdict.changes]
    return redact_data({"verdict": {name: fields[name] for name in _STORED}, "methods": methods})


def concluded_verdict(results: Analysis) -> Verdict:
    """The method's own verdict. Without one, what these trials are and how to get it."""
    other_plans = list(notes.on_other_plans(results))
    if not results.conclusion:
        return Verdict(*_unfinished(results), notes=other_plans, interim=results.interim)
    stored = results.conclusion["verdict"]
    verdict = Verdict(**stored)
    detail = verdict.detail
    if results.kind in ("search", "check"):
        detail += f"\nThese trials are {_NAMES[results.kind]}, and the verdict is that of the whole {results.kind}."
    return dataclasses.replace(
        verdict,
        detail=detail.strip(),
        notes=[*verdict.notes, *other_plans],
        cells=[[_cell(cell) for cell in row] for row in stored["cells"]],
        changes=[Change(**change) for change in stored["changes"]],
    )


def concluded_methods(results: Analysis) -> str:
    if not results.conclusion:
        raise ValueError(" ".join(_unfinished(results)))
    return results.conclusion["methods"]


def _unfinished(results: Analysis) -> tuple[str, str]:
    name, cure = _NAMES[results.kind], f"run {_COMMANDS[results.kind]} again with the same arguments and study file"
    if results.interim:
        progress = f"{len(results.trials):,} of {results.planned:,} trials have run"
        return f"This is {name}, and it is unfinished: {progress}.", f"To finish it, {cure}. Finished trials are kept."
    if results.kind == "ablation":  # It is from an export, or from a file of format 3.
        return f"This is {name}, and its findings are not stored with these trials.", f"To see them, {cure}."
    return f"This is {name} that has not come to its end.", f"To finish it, {cure}. Finished trials are kept."


def _cell(stored: Any) -> Cell:
    def part(given: Any) -> str | Styled:
        return given if isinstance(given, str) else Styled(**given)

    return [part(given) for given in stored] if isinstance(stored, list) else part(stored)
