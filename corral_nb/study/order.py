"""The order in which trials run."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from itertools import product

from corral_nb.store.records import TaskRecord
from corral_nb.study.settings import Settings

BLOCK_OF_TASKS = 8


def group_order(settings: Settings, tasks: Sequence[TaskRecord]) -> list[list[int]]:
    """The indexes of each group's tasks. A planned look covers whole groups."""
    members: dict[str | int, list[int]] = {}
    for index, task in enumerate(tasks):
        members.setdefault(index if task.group is None else task.group, []).append(index)
    groups = list(members.values())
    if not settings.suite.tasks_in_order:
        random.Random(settings.seed).shuffle(groups)
    return groups


def trial_order(settings: Settings, conditions: Sequence[int], tasks: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each (condition, task, repeat). Tasks go in blocks, each across all conditions, so a stop leaves them paired.

    Conditions take a new seeded order in each block, so that state left over from a trial cannot favour one.
    """
    suite, repeats, planned = settings.suite, range(settings.repeats), settings.conditions
    shuffler = random.Random(f"conditions {settings.seed} {tasks[:1]}")
    if suite.tasks_in_order:
        for repeat in repeats:
            for condition in shuffler.sample(conditions, len(conditions)):
                yield from ((condition, task, repeat) for task in tasks)
        return
    # A local model wants one prefix many times running. A server with one trial a task wants different tasks.
    is_local = any(planned[index].model.backend.shares_prefixes for index in conditions)
    size = BLOCK_OF_TASKS if is_local or suite.one_trial_per_task else 1
    for start in range(0, len(tasks), size):
        for condition in shuffler.sample(conditions, len(conditions)):
            yield from ((condition, task, repeat) for repeat, task in product(repeats, tasks[start : start + size]))
