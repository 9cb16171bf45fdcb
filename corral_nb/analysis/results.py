"""Results: a study's figures, and the ways to show and hand them over."""

from __future__ import annotations

import os

from corral_nb.analysis import exports
from corral_nb.analysis.evidence import Evidence
from corral_nb.analysis.verdict import Verdict, verdict_of


class Results(Evidence):
    """Scores from anywhere: a frame with the columns task, level and score, and any others that `trials` has.

    A task is a `suite` and an id. Further columns describe the tasks, and `within=` takes their names.
    Wherever `strict=True` is taken, a trial with a repaired call counts as a failure.
    """

    def verdict(self) -> Verdict:
        """What the results show as, in plain data: a headline, a second line, a short table and notes."""
        return verdict_of(self)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `trials`. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
        exports.write_csv(self.trials, path)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        exports.write_parquet(self.trials, path)

    def __repr__(self) -> str:
        return str(self.verdict())

    def _repr_html_(self) -> str:
        return self.verdict().html()
