"""The one diff: of any two sequences, and of two texts by line, sentence or word."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, TypeVar

from corral_nb.tools.splitter import split_sentences

Item = TypeVar("Item")
Kind = Literal["same", "removed", "added"]

_WORD = re.compile(r'"[^"\s]*"|[\w.]+|\s+|.')


def changes(
    before: Sequence[Item], after: Sequence[Item], key: Callable[[Item], Hashable] | None = None
) -> list[tuple[Kind, Item]]:
    """Both sequences merged in order. Items with equal keys are the same, and are taken from `after`."""
    old_keys, new_keys = (list(map(key, items)) if key else items for items in (before, after))
    # Treating frequent items as junk bounds the time, but makes a short diff longer than it need be.
    matcher = difflib.SequenceMatcher(None, old_keys, new_keys, autojunk=len(after) > 2000)
    merged: list[tuple[Kind, Item]] = []
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if operation == "equal":
            merged += [("same", item) for item in after[new_start:new_end]]
        else:
            merged += [("removed", item) for item in before[old_start:old_end]]
            merged += [("added", item) for item in after[new_start:new_end]]
    return merged


def by_sentence(before: str, after: str) -> list[tuple[Kind, str]]:
    """Runs of text. Those that are not removed join to `after`, and those that are not added to `before`."""
    return _runs(changes(_sentences_and_gaps(before), _sentences_and_gaps(after)))


def by_word(before: str, after: str) -> list[tuple[Kind, str]]:
    """As `by_sentence`, for calls and answers."""
    return _runs(changes(_WORD.findall(before), _WORD.findall(after)))


def unified(before: str, after: str, labels: tuple[str, str] = ("", ""), context: int = 3) -> list[str]:
    """The lines of a unified diff, or none if the texts are equal."""
    return list(difflib.unified_diff(before.split("\n"), after.split("\n"), *labels, n=context, lineterm=""))


def _sentences_and_gaps(text: str) -> list[str]:
    cuts = [0, *itertools.chain.from_iterable(split_sentences(text)), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(cuts) if start < end]


def _runs(merged: list[tuple[Kind, str]]) -> list[tuple[Kind, str]]:
    by_kind = itertools.groupby(merged, lambda change: change[0])
    return [(kind, "".join(text for _, text in run)) for kind, run in by_kind]
