"""The split into open and sealed tasks, and the one test that carries a claim. See docs/improving.md."""

from __future__ import annotations

import bisect
import hashlib
import json
from typing import Any, NamedTuple

import numpy as np

from corral_nb.analysis.results import Results
from corral_nb.analysis.stats import ALPHA, MOST_TASKS, Paired
from corral_nb.analysis.words import counted
from corral_nb.design import Design
from corral_nb.suites.task import Task


def prompt_digest(messages: list[dict[str, Any]]) -> bytes:
    """Case and spacing are left out, so that a prompt and its retyped twin are on one side."""
    contents = [message["content"] for message in messages]
    plain = [" ".join(each.lower().split()) if isinstance(each, str) else each for each in contents]
    return hashlib.sha256(json.dumps(plain, sort_keys=True, default=str).encode()).digest()


def is_sealed(task: Task) -> bool:
    return prompt_digest(task.messages)[0] % 2 == 1


def tail_of(number: int) -> float:
    """The chance of a false "adopt" that the `number`th test on the same tasks may take. All of them sum to ALPHA."""
    return ALPHA / (number * (number + 1))


def number_of_test(results: Results, sealed: list[Task]) -> int:
    """Which test on these tasks a plan is. One that has not started comes after all that the file holds."""
    assert results.origin
    origin, prompts = results.origin, {prompt_digest(task.messages) for task in sealed}
    if origin.path and not (origin.path.exists() and origin.path.stat().st_size):
        return 1
    with origin.store.reader() as store:
        earlier = [plan for plan in store.starts() if not origin.plan or plan < origin.plan]
        return 1 + sum(_is_test(store.design(plan), prompts) for plan in earlier)


def _is_test(design: Design, sealed_prompts: set[bytes]) -> bool:
    levels, prompts = list(design.levels.values()), {prompt_digest(task.messages) for task in design.tasks}
    return len(levels) == 2 and bool(levels[1]["replace"]) and bool(prompts & sealed_prompts)


def shortage(sealed: int, open_: int, margin: float | None, number: int) -> str | None:
    """Why not even the best outcome could pass on so few tasks, if so. With no margin, the goal is a gain."""
    best, limit = (1, 0.0) if margin is None else (0, -margin)

    def passes(tasks: int) -> bool:
        centre = best * tasks / (tasks + 1)
        variance = (tasks * (best - centre) ** 2 + 1 + centre**2) / tasks  # As `Paired.of` gives for equal values.
        return Paired(tasks, best, centre, variance).bound(tail_of(number)) > limit

    needed = 1 + bisect.bisect_left(range(1, MOST_TASKS), True, key=passes)
    if sealed >= needed and open_:
        return None
    outcome = "a gain on every task" if margin is None else f"identical scores, at a margin of {margin:g},"
    other_cure = "" if margin is None else ", or widen the margin"
    again = f" in test {number} on the same tasks" if number > 1 else ""
    return (
        f"Too few tasks: {sealed} are sealed and {open_} open. Even {outcome} would need "
        f"{counted(needed, 'sealed task')} to pass{again}, and the search needs open ones. About half of all tasks are "
        f"sealed, so add about {2 * max(needed - sealed, 1):,} or more{other_cure}."
    )


class Test(NamedTuple):
    """The winner less the start."""

    number: int
    difference: float
    low: float
    high: float
    worst_low: float  # With the winner's unscored trials as 0, and the start's as 1.

    @classmethod
    def of(cls, results: Results, start: str, winner: str, number: int) -> Test:
        def means(level: str, unscored: float) -> Any:
            trials = results.trials[results.trials["level"] == level]
            return trials["score"].fillna(unscored).groupby(trials["task"]).mean()

        tail, found = tail_of(number), Paired.of(means(winner, np.nan) - means(start, np.nan))
        worst = Paired.of(means(winner, 0) - means(start, 1))
        return cls(number, found.mean, found.bound(tail), found.bound(1 - tail), worst.bound(tail))
