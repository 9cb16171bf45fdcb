"""Explorer: a grid of tasks by levels, and two trials of one task side by side."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from corral_nb.results.load import load_results
from corral_nb.results.results import Results, read_results
from corral_nb.store.records import TaskRecord
from corral_nb.widgets.comparison import Side, comparison
from corral_nb.widgets.grid import Grid
from corral_nb.widgets.markup import render
from corral_nb.widgets.view import View

ROWS_IN_SIGHT = 16
SPARE_ROWS = 16  # Sent above and below those in sight.


class Explorer(View):
    """`trials` is the frame that the filters leave, and `key` the key of the trial shown."""

    def __init__(self, results: Results, *, polls: bool = False) -> None:
        self._polls = polls
        self._picked: dict[str, Any] = {}
        self._search, self._only = "", ""
        self._top = 0  # The first row in sight.
        self._clicked: tuple[tuple[Any, ...], str, str | None] | None = None  # A row's name, its column, the other.
        self._pinned_plan: int | None = None
        super().__init__(
            {
                "plan": self._pick_plan,
                "refresh": self._refresh,
                "pick": self._pick,
                "search": lambda text: self._filter(text, self._only),
                "only": lambda kind: self._filter(self._search, "" if kind == self._only else kind),
                "scroll": lambda top: setattr(self, "_top", top),
                "cell": self._click,
                "move": self._move,
                "side": self._pick_side,
            }
        )
        self.show(results)

    @property
    def trials(self) -> pd.DataFrame:
        return self._grid.trials[np.isin(self._grid.row_of_trial, self._rows)]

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
        """Show a run's latest results, unless another plan has been picked."""
        if self._pinned_plan is None or (results.origin and results.origin.plan == self._pinned_plan):
            self.show(results)

    def _load(self, results: Results) -> None:
        self.results = results
        self._plans = results.origin.designs() if results.origin else {}
        self._tasks: dict[Any, TaskRecord] = {
            (design.suite, task.id): task for design in results.designs for task in design.tasks
        }
        self._options = {
            "model": list(dict.fromkeys(each.model for each in results.conditions)),
            "format": list(dict.fromkeys(each.format for each in results.conditions)),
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
            self._load(read_results(origin.store, origin.plan, origin.design))

    def _pick(self, name: str, text: str) -> None:
        self._picked.pop(name, None)
        if text:
            self._picked[name] = next(value for value in self._options[name] if str(value) == text)
        self._top = 0
        self._make_grid()

    def _make_grid(self) -> None:
        self._grid = Grid(self.results, self._picked)
        self._choose_rows()

    def _filter(self, search: str, only: str) -> None:
        self._search, self._only, self._top = search, only, 0
        self._choose_rows()

    def _choose_rows(self) -> None:
        grid = self._grid
        kept = {"differ": grid.differs, "unscored": grid.lacks_a_score}.get(self._only, np.ones_like(grid.differs))
        if words := self._search.strip().casefold():
            found = [words in self._searched_text(task).casefold() for task in grid.tasks]
            kept = kept & np.repeat(found, len(grid.lines)).astype(bool)
        self._rows = np.flatnonzero(kept)
        self._select()

    def _searched_text(self, task: tuple[str, str]) -> str:
        messages = self._tasks[task].messages if task in self._tasks else []
        return "\n".join([task[1], *(str(message["content"]) for message in messages)])

    def _select(self) -> None:
        """The cell that was clicked if it is still there, and else the first that tells something."""
        grid, self._sides = self._grid, list[Side]()
        if not len(self._rows):
            return
        name, column, other = self._clicked or ((), None, None)
        row = grid.find(name) if name else None
        if row is None or row not in self._rows or column not in grid.columns:
            near = self._rows[:ROWS_IN_SIGHT]
            telling = [*near[grid.differs[near]], *near[np.isin(near, grid.row_of_trial)], near[0]]
            row, other = int(telling[0]), None
            column = grid.columns[grid.most_telling(row)]
        self._row, self._column = row, grid.columns.index(column)
        beside = grid.columns.index(other) if other in grid.columns else grid.contrast(row, self._column)
        columns = sorted({self._column, self._column if beside is None else beside})
        trials = grid.pair(row, columns)
        self._sides = [
            Side.read(self.results, grid.columns[each], trial) for each, trial in zip(columns, trials, strict=True)
        ]
        self._comparison = comparison(self._sides, self._tasks.get(grid.name(row)[:2]), by_level=grid.across == "level")

    def _click(self, row: int, column: int, is_other: bool) -> None:
        """With the shift key, a click sets a cell beside the one that is selected."""
        grid = self._grid
        if is_other and row == self._row:
            self._clicked = grid.name(row), grid.columns[self._column], grid.columns[column]
        else:
            self._clicked = grid.name(row), grid.columns[column], None
        self._select()

    def _move(self, down: int, right: int) -> None:
        if self._sides:
            position = int(np.clip(np.searchsorted(self._rows, self._row) + down, 0, len(self._rows) - 1))
            if not self._top - SPARE_ROWS <= position < self._top + ROWS_IN_SIGHT + SPARE_ROWS:
                self._top = position
            column = int(np.clip(self._column + right, 0, len(self._grid.columns) - 1))
            self._click(int(self._rows[position]), column, False)

    def _pick_side(self, index: int, name: str) -> None:
        self._clicked = self._grid.name(self._row), name, self._sides[1 - index].name
        self._select()

    def _render(self, template: str, first: int, count: int) -> str:
        grid, rows = self._grid, self._rows
        return render(
            template,
            error=self.error,
            polls=self._polls and self.results.interim,
            plan=self.results.origin and self.results.origin.plan,
            plans=self._plans,
            options=self._options,
            picked=self._picked,
            search=self._search,
            only=self._only,
            grid=grid,
            differing=grid.count_tasks(np.flatnonzero(grid.differs)),
            unscored=grid.count_tasks(np.flatnonzero(grid.lacks_a_score)),
            tasks_shown=grid.count_tasks(rows),
            row_count=len(rows),
            first=first,
            rows=rows[first : first + count].tolist(),
            pair=self._sides and {**self._comparison, "row": self._row, "column": self._column},
        )

    def html(self) -> str:
        top = min(self._top, max(0, len(self._rows) - ROWS_IN_SIGHT))
        return self._render("explorer", max(0, top - SPARE_ROWS), ROWS_IN_SIGHT + 2 * SPARE_ROWS)

    def still_html(self) -> str:
        selected = int(np.searchsorted(self._rows, self._row)) if self._sides else 0
        return self._render("still/explorer", selected - selected % ROWS_IN_SIGHT, ROWS_IN_SIGHT)


def explorer(results: Any) -> Explorer:
    """Explore results, or a saved study by its path. Neither its suite nor a model is needed."""
    if isinstance(results, Results):
        return Explorer(results)
    return Explorer(load_results(results), polls=True)
