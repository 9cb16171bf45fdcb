"""What the trials on the two sides of an edit show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from corral_nb.results.evidence import Evidence
from corral_nb.results.stats import ALPHA, Paired
from corral_nb.suites.task import Task

SHUFFLES = 9_999
SHARE_OF_TOOLS = 0.8  # Of the error level. Harm mostly shows on an edited tool's own tasks, which are few.


@dataclass(frozen=True)
class Sides:
    """One model's trials in one format and level. Each frame has every planned task and repeat, in one order."""

    name: str
    tasks: Sequence[Task]
    before: pd.DataFrame
    after: pd.DataFrame
    tools_used: Sequence[set[str]]  # For each task: by its target, or by a trial on either side.
    groups: Sequence[str]  # For each task.
    are_copies: bool  # Whether a task's repeats are one reply over again, as at temperature 0.
    evidence: Evidence = Evidence(True)  # noqa: RUF009  Whether it means anything if the two sides score alike.

    @property
    def repeats(self) -> int:
        return len(self.before) // len(self.tasks)

    @property
    def unscored(self) -> int:
        return int(self.before["score"].isna().sum() + self.after["score"].isna().sum())

    def scores(self, rows: Sequence[int] | None = None) -> np.ndarray:
        """The evidence of these tasks or of all, by side, group and repeat. Copies count once. NaN is no score."""
        sides = []
        for side in (self.before, self.after):
            scores = self._by_task(side).set_axis(self.groups)
            scores = (scores if rows is None else scores.iloc[rows]).groupby(level=0).mean()
            sides.append(scores.mean(axis=1).to_frame() if self.are_copies else scores)
        return np.stack(sides)

    def task_means(self) -> pd.DataFrame:
        """For the tasks that are scored on both sides, by their positions."""
        before, after = self._by_task(self.before).mean(axis=1), self._by_task(self.after).mean(axis=1)
        return pd.DataFrame({"before": before, "after": after}).dropna()

    def _by_task(self, side: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(side["score"].to_numpy(float).reshape(len(self.tasks), -1))


class Effect(NamedTuple):
    sides: Sides
    tool: str | None  # On this tool's tasks, or else on all.
    tasks: int
    before: float
    after: float
    p: float  # That it is worse, adjusted for all of the check's tests.

    @property
    def is_worse(self) -> bool:
        return self.p < ALPHA


def effects_of(all_sides: Sequence[Sides], edited: Sequence[str]) -> list[Effect]:
    """On each edited tool's tasks, then on all. The tests share the 5% by their weights."""
    found = []
    weights: dict[tuple[str, tuple[int, ...]], float] = defaultdict(float)  # The same tasks are one test.
    for sides in all_sides:
        means = sides.task_means()
        for tool in (*edited, None):
            rows = [row for row in means.index if tool is None or tool in sides.tools_used[row]]
            test = (sides.name, tuple(rows))
            if not rows:
                found.append((test, Effect(sides, tool, 0, np.nan, np.nan, 1.0)))
                continue
            weights[test] += 1 - SHARE_OF_TOOLS if tool is None else SHARE_OF_TOOLS / len(edited)
            before, after = means.loc[rows].groupby(pd.Series(sides.groups)).mean().mean()
            found.append((test, Effect(sides, tool, len(rows), before, after, p_worse(*sides.scores(rows)))))
    total = sum(weights.values())
    return [
        effect._replace(p=min(1.0, effect.p * total / weights[test])) if effect.tasks else effect
        for test, effect in found
    ]


def p_worse(before: np.ndarray, after: np.ndarray) -> float:
    """How often shuffling each task's trials between the two sides gives a loss as large as the one seen.

    A study asks about tasks in general. A check asks about these very tasks, so here each repeat is evidence.
    """
    rng, excess = np.random.default_rng(0), np.zeros(SHUFFLES)
    for old, new in zip(before, after, strict=True):
        old, new = old[~np.isnan(old)], new[~np.isnan(new)]
        pooled = np.concatenate([old, new])
        if len(old) and len(new) and np.ptp(pooled):
            shuffled = rng.permuted(np.tile(pooled, (SHUFFLES, 1)), axis=1)
            changes = shuffled[:, len(old) :].mean(axis=1) - shuffled[:, : len(old)].mean(axis=1)
            excess += changes - (new.mean() - old.mean())
    return (1 + np.count_nonzero(excess <= 1e-9)) / (1 + SHUFFLES)


def possible_loss(before: np.ndarray, after: np.ndarray) -> float:
    """The largest fall in the mean score that is not ruled out, with at least 95% confidence.

    Trials are paired by repeat, since those share a seed. With one more pseudo-pair at each of -1 and +1, the padded t
    bound agrees with Poisson's where few pairs differ: about 3 / pairs if none does.
    """
    differences = np.append(after - before, [-1, 1])
    if np.isnan(differences[:-2]).all():
        return 1.0
    return max(0.0, -Paired.of(differences).bound(ALPHA / 2))
