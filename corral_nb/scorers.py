"""The usual scorers. All but `judge` return 0 or 1 for an attempt. Case matters to them: Co is not CO.

Each has `check_task(task, tools)`, which a study calls first, to refuse a target that no right answer could match.
"""

from __future__ import annotations

import itertools
import json
import math
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import regex

from corral_nb.suites.judge import judge
from corral_nb.suites.matching import all_matched
from corral_nb.suites.numerals import MINUSES, WORD, Numeral, numerals
from corral_nb.suites.targets import accepted_answers, read_calls
from corral_nb.suites.task import Attempt, Call, Task
from corral_nb.tools.tool import BadArguments, Tool

__all__ = ["contains", "exact", "expected_calls", "judge", "number"]

_Scorer = Callable[[Attempt], float]
_PLAIN_NUMBER = regex.compile(r"-?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?")
_SCALE_WORD = regex.compile(r"(?i)\d ?(?:hundred|thousand|[mb]illion|trillion|[千万萬亿億])")


def _checked_by(check: Callable[[Task, Sequence[Tool]], object]) -> Callable[[_Scorer], _Scorer]:
    def attach(scorer: Any) -> _Scorer:
        scorer.check_task = check
        return scorer

    return attach


def _texts(task: Task, tools: Sequence[Tool] = ()) -> list[str]:
    targets = accepted_answers(task.target)
    if not targets or any(map(_is_missing, targets)):
        others = f" Its other fields are: {', '.join(map(str, task.metadata))}." if task.metadata else ""
        raise ValueError(
            f"Task {task.id!r} has no target to compare with.{others} Give it one; in a file, name its column target."
        )
    # pandas turns a column of whole numbers into floats if one cell is not whole.
    floats = [target for target in targets if isinstance(target, float)]
    whole = [int(value) for value in floats if value.is_integer() and abs(value) < 2**53]
    return [str(target).strip() for target in (*targets, *whole)]


def _is_missing(target: Any) -> bool:
    return target is None or (isinstance(target, float) and math.isnan(target)) or not str(target).strip()


@_checked_by(_texts)
def exact(attempt: Attempt) -> float:
    """The answer is the target, or one of a list of targets, apart from white space around it."""
    return float(attempt.answer.strip() in _texts(attempt.task))


@_checked_by(_texts)
def contains(attempt: Attempt) -> float:
    """The answer holds the target, or one of a list, as a whole: 42 is not in 142, 42.5, -42 or 1/42."""
    return float(any(_holds(attempt.answer, target.translate(MINUSES)) for target in _texts(attempt.task)))


def _holds(answer: str, target: str) -> bool:
    if _PLAIN_NUMBER.fullmatch(target):
        value = Decimal(target.replace(",", ""))
        readings = (answer, answer.replace(" ", "  "))  # 100 200 may be one number or two.
        found = [numeral for text in readings for numeral in numerals(text) if not numeral.is_code]
        return any(value in (numeral.value, numeral.scaled) for numeral in found)
    answer, target = (unicodedata.normalize("NFKC", text).translate(MINUSES) for text in (answer, target))
    pattern = regex.escape(target)
    if regex.match(WORD, target[0]):
        pattern = rf"(?<!{WORD}){pattern}"
    if regex.match(WORD, target[-1]):
        pattern += rf"(?!{WORD})"
    if target[0].isdigit():
        pattern = rf"(?<!\d[,/]|\.|(?<!{WORD})-){pattern}"
    if target[-1].isdigit():
        pattern += r"(?![.,]\d)"
    return bool(regex.search(pattern, answer))


def _numbers(task: Task, tools: Sequence[Tool] = ()) -> list[float]:
    values = []
    for target in _texts(task):
        found = [float(numeral.value) for numeral in _quantities(target)]
        if len(found) != 1 or not math.isfinite(found[0]) or _SCALE_WORD.search(target):
            raise ValueError(
                f"The target of task {task.id!r} is not one number in digits: {target!r}. "
                "Write it so, or give a list of numbers, or use another scorer."
            )
        values += found
    return values


def _quantities(text: str) -> list[Numeral]:
    return [numeral for numeral in numerals(text) if not numeral.follows_name]


def number(*, tolerance: float = 0.0, relative: float = 1e-9) -> _Scorer:
    """A scorer: the last number in the answer is within `tolerance`, or the share `relative`, of the target."""
    if not (tolerance >= 0 and relative >= 0):
        raise ValueError(f"tolerance and relative must be at least 0, not {tolerance} and {relative}.")

    @_checked_by(_numbers)
    def last_number_is_close(attempt: Attempt) -> float:
        targets, given = _numbers(attempt.task), _quantities(attempt.answer)
        if not given:
            return 0.0
        slack = tolerance * (1 + 1e-9)  # 1.1 - 1.0 is a hair over 0.1.
        pairs = itertools.product([float(given[-1].value), float(given[-1].scaled)], targets)
        return float(any(math.isclose(value, target, abs_tol=slack, rel_tol=relative) for value, target in pairs))

    vars(last_number_is_close)["settings"] = {"tolerance": tolerance, "relative": relative}  # For joining files.
    return last_number_is_close


def _check_calls(task: Task, tools: Sequence[Tool]) -> None:
    named = {tool.name: tool for tool in tools}
    for call in read_calls(task, tools):
        if call.name not in named:
            raise ValueError(
                f"The target of task {task.id!r} calls {call.name!r}, which the task is not offered. "
                f"Choose from: {', '.join(named)}."
            )
        required = named[call.name].parameters["required"]
        arguments = _without_defaults(call, tools).arguments  # A default, such as None, need not fit its own type.
        arguments |= {name: value for name, value in call.arguments.items() if name in required}
        try:
            named[call.name].check(json.loads(json.dumps(arguments, default=lambda numpy_value: numpy_value.tolist())))
        except (BadArguments, AttributeError) as error:
            fault = error if isinstance(error, BadArguments) else "an argument is no JSON value"
            raise ValueError(
                f"The target of task {task.id!r} does not fit {call.name}, so no right call could match it ({fault}). "
                "Mend the target."
            ) from None


@_checked_by(_check_calls)
def expected_calls(attempt: Attempt) -> float:
    """The calls are the target's, in any order, and there are no others. Giving a default equals leaving it out.

    The target is `{"name": ..., "arguments": {...}}`, a list of them (empty for no call), or text:
    that as JSON, or calls as in Python, such as `lookup(keyword="tin")`.
    """
    given, expected = (
        [vars(_without_defaults(call, attempt.tools)) for call in calls]
        for calls in (attempt.calls, read_calls(attempt.task, attempt.tools))
    )
    return float(all_matched(given, expected, _same))


def _without_defaults(call: Call, tools: Sequence[Tool]) -> Call:
    properties: Any = next((tool.parameters["properties"] for tool in tools if tool.name == call.name), {})
    defaults = {
        name: node["default"] for name, node in properties.items() if isinstance(node, dict) and "default" in node
    }
    given = {name: value for name, value in call.arguments.items() if not _same(value, defaults.get(name, ...))}
    return Call(call.name, given)


def _same(given: Any, expected: Any) -> bool:
    if isinstance(given, dict) and isinstance(expected, dict):
        return given.keys() == expected.keys() and all(_same(given[key], expected[key]) for key in given)
    if isinstance(given, list | tuple) and isinstance(expected, list | tuple):
        return len(given) == len(expected) and all(map(_same, given, expected))
    return isinstance(given, bool) == isinstance(expected, bool) and bool(given == expected)
