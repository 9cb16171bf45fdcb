"""Which tool was called in which other's place, summed up for Explore."""

from __future__ import annotations

from typing import NamedTuple

from corral_nb.reporting.results import Results
from corral_nb.results.calls import CallLog
from corral_nb.results.grid import offered_tools
from corral_nb.widgets.task_grid import TaskGrid


class MixUp(NamedTuple):
    expected: str
    called: str
    trials: dict[str, int]  # By the grid's column.

    @property
    def total(self) -> int:
        return sum(self.trials.values())


def read_mix_ups(results: Results, grid: TaskGrid) -> list[MixUp]:
    """As `results.confusion()`, of the grid's trials that fell short, and only between tools that exist."""
    origins = results.details["origin"].loc[grid.trials.index]
    failed = grid.trials[(grid.trials["score"] < 1) & (origins >= 0)]
    if failed.empty:
        return []
    log = CallLog(failed, results.origins, origins.loc[failed.index])
    if not log.expects_calls:
        return []
    rows = log.confusion(results.conditions)
    tools = {tool for design in results.designs for offered in offered_tools(design) for tool in offered}
    rows = rows[(rows["expected"] != rows["called"]) & rows["expected"].isin(tools) & rows["called"].isin(tools)]
    return [
        MixUp(expected, called, own.groupby(grid.across)["trials"].sum().to_dict())
        for (expected, called), own in rows.groupby(["expected", "called"])
    ]


def commonest(mix_ups: list[MixUp], columns: list[str]) -> list[MixUp]:
    """Those in these columns, the commonest first."""
    within = [each._replace(trials={name: each.trials.get(name, 0) for name in columns}) for each in mix_ups]
    return sorted((each for each in within if each.total), key=lambda each: -each.total)
