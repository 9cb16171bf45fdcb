"""Results from a study file, or from Corral's reports."""

from __future__ import annotations

import os
from pathlib import Path

from corral_nb.analysis.corral_reports import read_reports
from corral_nb.analysis.results import Results
from corral_nb.analysis.stored import read_file


def load_results(path: str | os.PathLike[str], *, plan: int | None = None) -> Results:
    """A plan of a study file, also one that is being written; or a folder of Corral's report files."""
    path = Path(path).expanduser()
    if path.is_dir() or (path.suffix == ".json" and path.is_file()):
        return Results(read_reports(path))
    frame, origin = read_file(path, plan)
    return Results(frame, origin=origin)
