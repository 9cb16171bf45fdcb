"""Explorer: a grid of tasks by levels, and two trials of one task side by side."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from corral_nb.reporting.load import load_results
from corral_nb.reporting.results import Results, read_results
from corral_nb.results.formatting import counted
from corral_nb.results.frame import names_of
from corral_nb.store.records import Design
from corral_nb.study.run import Run
from corral_nb.widgets.markup import render, shortened
from corral_nb.widgets.mix_ups import MixUp, commonest, read_mix_ups
from corral_nb.widgets.side_by_side import Side, comparison
from corral_nb.widgets.status import saved_by_stopping
from corral_nb.widgets.task_grid import TaskGrid
from corral_nb.widgets.view import View

ROWS_IN_SIGHT = 16
SPARE_ROWS = 16  # Sent above and below those in sight.
MOST_FAILURES_READ_AT_ONCE = 2000  # Telling their kinds reads their transcripts. Past this, it waits to be asked.


class Explorer(View):
    """`trials` is the frame that the filters leave, and `key` the key of the trial shown."""

    def __init__(self, results: Results, *, polls: bool = False) -> None:
        self._polls = polls
        self._picked: dict[str, Any] = {}
        self._search = ""
        self._only_differing = self._shows_all_columns = self._wants_causes = False
        self._outcome = ""  # A status, a kind of failure, or "unscored".
        self._pair: list[str] = []  # Two columns that were chosen. They hold while one moves from task to task.
        self._top = 0  # The first row in sight.
        self._clicked: tuple[tuple[Any, ...], str] | None = None  # A row's name, and a column's.
        self._pinned_plan: int | None = None
        self._followed_run: float | None = None  # When it started.
        self._direction = 0  # Of two columns: 1 keeps the tasks where the second is better, and -1 where it is worse.
        super().__init__(
            {
                "plan": self._pick_plan,
                "refresh": self._refresh,
                "pick": self._pick,
                "search": self._set_search,
                "differing": self._toggle_differing,
                "direction": self._toggle_direction,
                "outcome": self._set_outcome,
                "all_columns": lambda: setattr(self, "_shows_all_columns", not self._shows_all_columns),
                "scroll": lambda top: setattr(self, "_top", top),
                "cell": self._click,
                "move": self._move,
                "side": self._pick_side,
                "release": lambda: self._set_pair([]),
            }
        )
        self.show(results)

    @property
    def trials(self) -> pd.DataFrame:
        with self.lock:
            return self._grid.trials[np.isin(self._grid.row_of_trial, self._rows) & self._sought]

    @property
    def key(self) -> str | None:
        shown = [side.trial for side in self._sides if side.trial]
        own = [side.trial for side in self._sides if side.trial and side.name == self._grid.columns[self._column]]
        return (own or shown)[0].key if shown else None

    def show(self, results: Results) -> None:
        """Explore other results, keeping the filters that still apply."""
        with self.drawing():
            self._pinned_plan = None
            self._load(results)

    def follow(self, results: Results) -> None:
        """Show a launcher's results. A plan that is picked during a run stays until the next."""
        run = results.design.last_run if results.design else None
        is_new, self._followed_run = run != self._followed_run, run
        if is_new or self._pinned_plan is None or (results.origin and results.origin.plan == self._pinned_plan):
            self.show(results)

    def run_ended(self, run: Run) -> None:
        """A file's explorer goes to the new results. Any other keeps to its plan, and lists the new one."""
        if not (origin := self.results.origin):
            return
        if self._polls and origin.path:
            self.show(load_results(origin.path))
            return
        with origin.store.reader() as store:
            has_run_again = store.starts().get(origin.plan) != origin.design.last_run
        if has_run_again or self._may_change:
            self._load(read_results(origin.store, origin.plan) if origin.plan else self.results)
        else:
            self._plans = origin.designs()

    def _load(self, results: Results) -> None:
        self.results = results
        self._verdict = None if results.kind == "study" else results.verdict()
        self._plans = results.origin.designs() if results.origin else {}
        self._designs: dict[Any, Design] = {  # By suite and task.
            (design.suite, task.id): design for design in results.designs for task in design.tasks
        }
        self._options = {
            "model": names_of(results.conditions, "model"),
            "format": names_of(results.conditions, "format"),
            "repeat": results.trials["repeat"].drop_duplicates().sort_values().tolist(),
        }
        self._picked = {name: value for name, value in self._picked.items() if value in self._options[name]}
        self._make_grid()

    def _pick_plan(self, plan: str) -> None:
        assert self.results.origin
        self._load(read_results(self.results.origin.store, int(plan)))
        self._pinned_plan = int(plan)

    def _refresh(self) -> None:
        if (origin := self.results.origin) and origin.is_stale():
            self._load(read_results(origin.store, origin.plan, None if origin.plan else origin.design))

    def _pick(self, name: str, text: str) -> None:
        self._picked.pop(name, None)
        if text:
            self._picked[name] = next(value for value in self._options[name] if str(value) == text)
        self._top = 0
        self._make_grid()

    def _make_grid(self) -> None:
        self._grid = TaskGrid(self.results, self._picked)
        self._mix_ups: list[MixUp] | None = None  # Read when they are first shown.
        if not set(self._pair) <= set(self._grid.columns):
            self._pair = []
        self._choose_rows()

    def _set_search(self, text: str) -> None:
        self._search, self._top = text, 0
        self._choose_rows()

    def _toggle_differing(self) -> None:
        self._only_differing, self._top = not self._only_differing, 0
        self._choose_rows()

    def _toggle_direction(self, direction: int) -> None:
        self._direction, self._top = 0 if direction == self._direction else direction, 0
        self._choose_rows()

    def _set_outcome(self, outcome: str) -> None:
        if outcome == "find kinds" or outcome in self._outcomes["Kind of failure"]:
            self._wants_causes = True  # For good, so that the filter outlasts the growth of a run.
        self._outcome = "" if outcome == "find kinds" else outcome
        self._top, self._clicked = 0, None
        self._choose_rows()

    def _set_pair(self, names: list[str]) -> None:
        self._pair = names
        self._choose_rows()

    def _choose_rows(self) -> None:
        grid = self._grid
        self._compared = sorted(grid.columns.index(name) for name in self._pair or grid.columns)
        self._differs = grid.differs(self._compared)
        two = [grid.columns.index(name) for name in self._pair] or self._compared
        self._directions = grid.directions(*two) if len(two) == 2 else None
        if self._directions is None:
            self._direction = 0
        in_compared = np.isin(grid.column_of_trial, self._compared)
        trials = grid.trials[["status", "score"]].assign(cause=self._causes())
        self._outcomes = _count_outcomes(trials[in_compared])
        self._sought = in_compared & _ended_in(trials, self._outcome) if self._outcome else in_compared
        self._sought_cells = grid.add_up(self._sought) > 0
        kept = np.ones_like(grid.has_run)
        if self.results.stopped_early and not self.results.interim:  # The other tasks will never run.
            kept &= grid.has_run
        if self._only_differing:
            kept &= self._differs
        if self._direction:
            kept &= self._directions == self._direction
        if self._outcome:
            kept &= self._sought_cells.any(axis=1)
        if words := self._search.strip().casefold():
            found = [words in self._searched_text(task).casefold() for task in grid.tasks]
            kept &= np.repeat(found, len(grid.lines)).astype(bool)
        self._rows = np.flatnonzero(kept)
        self._select()

    @property
    def _has_causes(self) -> bool:
        return self._wants_causes or (self.results.trials["score"] != 1).sum() <= MOST_FAILURES_READ_AT_ONCE

    def _causes(self) -> Any:
        return self.results.first_causes.loc[self._grid.trials.index] if self._has_causes else ""

    def _searched_text(self, task: tuple[str, str]) -> str:
        messages = self._designs[task].task(task[1]).messages if task in self._designs else []
        return "\n".join([task[1], *(str(message["content"]) for message in messages)])

    def _select(self) -> None:
        """The cell that was clicked if it is still there, and else the first that tells something."""
        grid, self._sides = self._grid, list[Side]()
        if not len(self._rows):
            return
        name, column = self._clicked or ((), "")
        row = grid.find(name) if name else None
        if row is None or row not in self._rows or column not in grid.columns:
            near = self._rows[:ROWS_IN_SIGHT]
            row = int([*near[self._differs[near]], *near[grid.has_run[near]], near[0]][0])
            self._column = self._nearest_sought(row, grid.most_telling(row))
        else:
            self._column = grid.columns.index(column)
        self._row = row
        if self._pair:
            columns = [grid.columns.index(name) for name in self._pair]
            self._column = _nearest(columns, self._column)
        else:
            beside = grid.contrast(row, self._column)
            columns = [self._column] if beside is None else sorted([self._column, beside])
        trials = grid.trials_to_compare(row, columns, self._sought)
        for column_shown, trial in zip(columns, trials, strict=True):
            self._sides.append(Side.read(self.results, grid.columns[column_shown], trial))
        task = grid.name(row)[:2]
        self._comparison = comparison(self._sides, self._designs.get(task), task[1], by_level=grid.across == "level")

    def _nearest_sought(self, row: int, column: int) -> int:
        return _nearest(np.flatnonzero(self._sought_cells[row]).tolist(), column) if self._outcome else column

    def _click(self, row: int, column: int, with_shift: bool) -> None:
        """With the shift key, a click pairs a column with the one that is selected."""
        names = self._grid.columns
        if with_shift and column != self._column:
            self._clicked = self._grid.name(row), names[self._column]
            self._set_pair(self._grid.names_of(sorted([self._column, column])))
        else:
            self._clicked = self._grid.name(row), names[column]
            self._select()

    def _move(self, down: int, right: int) -> None:
        if not self._sides:
            return
        position = int(np.clip(np.searchsorted(self._rows, self._row) + down, 0, len(self._rows) - 1))
        if not self._top - SPARE_ROWS <= position < self._top + ROWS_IN_SIGHT + SPARE_ROWS:
            self._top = position
        row, columns = int(self._rows[position]), self._compared
        column = columns[int(np.clip(columns.index(self._column) + right, 0, len(columns) - 1))]
        self._click(row, self._nearest_sought(row, column) if down else column, False)

    def _pick_side(self, index: int, name: str) -> None:
        self._clicked = self._grid.name(self._row), name
        pair = [side.name for side in self._sides]
        if name == pair[1 - index]:
            pair.reverse()
        pair[index] = name
        self._set_pair(pair)

    def _shown_columns(self) -> list[int]:
        grid = self._grid
        if self._shows_all_columns:
            return list(range(len(grid.columns)))
        return sorted({*range(grid.unfolded), *(grid.columns.index(side.name) for side in self._sides)})

    def _counts(self) -> str:
        """What stands under the grid."""
        grid, results = self._grid, self.results
        tasks, ran = len(grid.tasks), grid.count_tasks(np.flatnonzero(grid.has_run))
        sentences = [f"{counted(tasks, 'task')}."]
        if scored := grid.count_tasks(np.flatnonzero(grid.could_differ(self._compared))):
            differing = grid.count_tasks(np.flatnonzero(self._differs))
            between = " and ".join(grid.names_of(self._compared)) if self._pair else f"{grid.noun}s"
            verb = "differs" if differing == 1 else "differ"
            sentences = [f"{differing:,} of {counted(scored, 'task')} {verb} between {between}."]
            if scored < ran:
                sentences.append(f"{ran - scored:,} more cannot be compared, for want of a score.")
        if saved := saved_by_stopping(results):
            sentences.append(f"{saved.capitalize()}.")
        if 0 < ran < tasks:
            sentences.append(f"{ran:,} of the {tasks:,} tasks {'have run so far' if results.interim else 'ran'}.")
        if self._search or self._only_differing or self._direction or self._outcome:
            sentences.append(f"The filters leave {counted(grid.count_tasks(self._rows), 'task')}.")
        return " ".join(sentences)

    def _flips(self) -> dict[int, str]:
        """With two columns, the label of each direction's filter."""
        if self._directions is None:
            return {}
        name = shortened(self._pair or self._grid.columns, 30)[1]
        counts = {sign: self._grid.count_tasks(np.flatnonzero(self._directions == sign)) for sign in (1, -1)}
        return {1: f"{counts[1]:,} better with {name}", -1: f"{counts[-1]:,} worse"}

    def _confused_tools(self) -> list[MixUp]:
        if not self._has_causes:
            return []
        if self._mix_ups is None:
            self._mix_ups = read_mix_ups(self.results, self._grid)
        return commonest(self._mix_ups, self._grid.names_of(self._compared))

    @property
    def _may_change(self) -> bool:
        return self.results.interim or (self.results.kind != "study" and not self.results.conclusion)

    def _render(self, template: str, first: int, count: int) -> str:
        grid, rows = self._grid, self._rows
        return render(
            template,
            error=self.error,
            polls=self._polls and self._may_change,
            kind=self.results.kind,
            verdict=self._verdict,
            plan=self.results.origin and self.results.origin.plan,
            plans=self._plans,
            options=self._options,
            picked=self._picked,
            search=self._search,
            only_differing=self._only_differing,
            direction=self._direction,
            flips=self._flips(),
            mix_ups=self._confused_tools(),
            outcome=self._outcome,
            outcomes=self._outcomes,
            has_causes=self._has_causes,
            held_pair=self._pair,
            sought_cells=self._sought_cells,
            grid=grid,
            columns=self._shown_columns(),
            shows_all_columns=self._shows_all_columns,
            counts=self._counts(),
            stamp=self.stamp(self.results),
            row_count=len(rows),
            first=first,
            rows=rows[first : first + count].tolist(),
            pair=self._sides and {**self._comparison, "row": self._row, "column": self._column},
        )

    def html(self) -> str:
        top = min(self._top, max(0, len(self._rows) - ROWS_IN_SIGHT))
        first = max(0, top - SPARE_ROWS)
        return self._render("explorer", first, top + ROWS_IN_SIGHT + SPARE_ROWS - first)

    def still_html(self) -> str:
        selected = int(np.searchsorted(self._rows, self._row)) if self._sides else 0
        return self._render("still/explorer", selected - selected % ROWS_IN_SIGHT, ROWS_IN_SIGHT)


def _ended_in(trials: pd.DataFrame, outcome: str) -> np.ndarray:
    if outcome == "unscored":
        return trials["score"].isna().to_numpy()
    return ((trials["status"] == outcome) | (trials["cause"] == outcome)).to_numpy(bool)


def _count_outcomes(trials: pd.DataFrame) -> dict[str, dict[Any, int]]:
    """What the menu offers, under its two headings. A status that is also a kind of failure stands once."""
    statuses = trials["status"].value_counts().to_dict()
    kinds = trials["cause"].value_counts().drop(["", *statuses], errors="ignore").to_dict()
    if unscored := int(trials["score"].isna().sum()):
        statuses["unscored"] = unscored
    return {"Status": statuses, "Kind of failure": kinds}


def _nearest(columns: list[int], column: int) -> int:
    return min(columns, key=lambda other: abs(other - column))


def explorer(results: Any) -> Explorer:
    """Explore results, or a saved study by its path. Neither its suite nor a model is needed."""
    if isinstance(results, Results):
        return Explorer(results)
    return Explorer(load_results(results), polls=True)
