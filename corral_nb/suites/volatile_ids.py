"""Ids and timestamps in a tool's results: they differ from one execution to the next, and mean no change."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import Any

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_WEEKDAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? "
_DATE = (
    rf"\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{{2,4}}"
    rf"|(?:{_WEEKDAY})?(?:\d\d? {_MONTH} \d{{4}}|{_MONTH}  ?\d\d?(?:,? \d{{4}})?)"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z| ?[-+]\d\d:?\d\d)?"
_UNIX_TIME = r"(?<![\d.])[12]\d{9}\.\d+"
_TIMESTAMP = rf"(?<!\d)(?:(?:{_DATE}),?[T ])?{_TIME}|{_UNIX_TIME}"
# Seven or more of these characters, which neither start nor end a decimal fraction.
_ID = r"(?<![\w-])(?!-?\d+\.\d)(?!(?<=\d\.)\d)[\w-]{7,}"
_VARYING = re.compile(f"({_TIMESTAMP}|{_ID})", re.ASCII)
_DATE_OR_ID = re.compile(rf"{_TIMESTAMP}|(?<!\w)(?:{_DATE})|(?=[\w-]{{0,64}}\d){_ID}|(?<=[/\\]tmp)\w{{8}}", re.ASCII)
_IS_TIMESTAMP = re.compile(_TIMESTAMP, re.ASCII).fullmatch


class Difference(IntEnum):
    """What two fresh results say of a stored one. Of several findings, the highest counts."""

    NONE = 0  # At most ids and timestamps differ.
    CHANGE = 1  # The fresh ones agree on something else.
    NOISE = 2  # The fresh ones disagree on something else.


def _split(text: str) -> tuple[list[str], list[str]]:
    """The text between ids and timestamps, and those themselves. A long word counts as an id until it stays put."""
    parts = _VARYING.split(text)
    return parts[::2], parts[1::2]


def without_timestamps(text: str) -> str:
    return _VARYING.sub(lambda found: "00:00" if _IS_TIMESTAMP(found[0]) else found[0], text)


def without_ids_or_dates(text: str) -> str:
    """For when there is no second execution to go by. A word without a digit is then taken to be a word."""
    return _DATE_OR_ID.sub("0", text)


def count_new_ids(stored: str, fresh: str) -> int | None:
    """How many possible ids and timestamps differ, or None if anything else does."""
    (stored_frame, stored_ids), (fresh_frame, fresh_ids) = _split(stored), _split(fresh)
    if stored_frame != fresh_frame:
        return None
    return sum(old != new for old, new in zip(stored_ids, fresh_ids, strict=True))


def compare(stored: str, first: str, second: str) -> Difference:
    """`first` and `second` are from two fresh executions, a second or more apart."""
    if first == second:
        return Difference.NONE if stored == first else Difference.CHANGE
    (stored_frame, stored_ids), (first_frame, first_ids), (second_frame, second_ids) = map(
        _split, [stored, first, second]
    )
    if first_frame != second_frame:
        return Difference.NOISE
    if stored_frame != first_frame:
        return Difference.CHANGE
    return max(map(_compare_ids, stored_ids, first_ids, second_ids))


def _compare_ids(stored: str, first: str, second: str) -> Difference:
    if first == second:
        return Difference.NONE if stored == first else Difference.CHANGE
    if stored in (first, second) and not _IS_TIMESTAMP(stored):  # An id never comes twice. This is a word, or a value.
        return Difference.NOISE
    return Difference.NONE


class Ids:
    """Translates between the ids that the stored replies name and those of this execution."""

    def __init__(self) -> None:
        self._fresh: dict[str, str] = {}
        self._stored: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._fresh)

    def learn(self, stored: str, fresh: str) -> None:
        """From two texts that differ in nothing else."""
        for old, new in zip(_split(stored)[1], _split(fresh)[1], strict=True):
            if old != new:
                self._fresh[old], self._stored[new] = new, old

    def to_stored(self, text: str) -> str:
        return _VARYING.sub(lambda found: self._stored.get(found[0], found[0]), text) if self else text

    def to_fresh(self, value: Any) -> Any:
        """JSON data, such as a call's arguments, with this execution's ids."""
        if not self:
            return value
        if isinstance(value, dict):
            return {self.to_fresh(name): self.to_fresh(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.to_fresh(item) for item in value]
        if isinstance(value, str):
            return _VARYING.sub(lambda found: self._fresh_id(found[0]), value)
        if isinstance(value, int | float) and (new := self._fresh.get(str(value))):
            return type(value)(new) if re.fullmatch(r"-?\d+(\.\d+)?", new) else new
        return value

    def _fresh_id(self, word: str) -> str:
        if word in self._fresh:
            return self._fresh[word]
        for old, new in self._fresh.items():
            if old.startswith(word):  # As a git hash is cut short.
                return new[: len(word)]
            if old in word:  # As in a file named after it.
                return word.replace(old, new)
        return word
