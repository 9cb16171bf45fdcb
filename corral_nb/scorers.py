"""The usual scorers. All but `judge` return 0 or 1 for an attempt. Case matters to them: Co is not CO.

Each has `check_task(task, tools)`, which a study calls first, to refuse a target that no right answer could match.
"""

from __future__ import annotations

import dataclasses
import difflib
import functools
import itertools
import math
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

import regex

from corral_nb.suites.call_matching import all_matched, misfit, same_value, without_defaults
from corral_nb.suites.judge import judge
from corral_nb.suites.numerals import MINUSES, WORD, Numeral, numerals
from corral_nb.suites.targets import accepted_answers, read_calls
from corral_nb.suites.task import Attempt, Call, Task
from corral_nb.tools.tool import Tool

__all__ = ["calls", "contains", "exact", "expected_calls", "judge", "number"]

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
        found = (numeral for text in readings for numeral in numerals(text) if not numeral.is_code)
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


def calls(*, ignore: str | Iterable[str] = ()) -> _Scorer:
    """A scorer: as `expected_calls`, less the arguments in `ignore`, such as those of free text.

    Name one as "note" for every tool, or as "think.thought" for one.
    """
    ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)

    def kept(tool: str, argument: str) -> bool:
        return argument not in ignored and f"{tool}.{argument}" not in ignored

    def compared(call: Call) -> Call:
        return Call(call.name, {name: value for name, value in call.arguments.items() if kept(call.name, name)})

    def check_task(task: Task, tools: Sequence[Tool]) -> None:
        expected = [compared(call) for call in read_calls(task, tools)]
        tools = [_not_requiring(tool, ignored) if ignored else tool for tool in tools]
        if fault := misfit(expected, tools, is_logged=task.metadata.get("labelled_by") == "log"):
            raise ValueError(f"The target of task {task.id!r} {fault}, so no right call could match it. Mend it.")

    def check_tools(tools: Sequence[Tool]) -> None:
        pairs = [(tool.name, argument) for tool in tools for argument in tool.parameters["properties"]]
        known = {name for tool, argument in pairs for name in (argument, f"{tool}.{argument}")}
        if unknown := sorted(ignored - known):
            close = difflib.get_close_matches(unknown[0], known, cutoff=0)
            raise ValueError(f"ignore names no argument {unknown[0]!r}. The closest are: {', '.join(close)}.")

    def score(attempt: Attempt) -> float:
        given = [vars(compared(without_defaults(call, attempt.tools))) for call in attempt.calls]
        target = read_calls(attempt.task, attempt.tools)
        expected = [vars(compared(without_defaults(call, attempt.tools))) for call in target]
        return float(all_matched(given, expected, same_value))

    score.__name__ = "calls" if ignored else "expected_calls"
    settings = {"ignore": sorted(ignored)} if ignored else {}
    vars(score).update(check_task=check_task, check_tools=check_tools, settings=settings, compares_calls=True)
    return score


@functools.lru_cache(maxsize=1024)
def _not_requiring(tool: Tool, ignored: frozenset[str]) -> Tool:
    required = [name for name in tool.parameters["required"] if not {name, f"{tool.name}.{name}"} & ignored]
    return dataclasses.replace(tool, parameters={**tool.parameters, "required": required})


_all_arguments = calls()


def expected_calls(attempt: Attempt) -> float:
    """The calls are the target's, in any order, and there are no others. Giving a default equals leaving it out.

    The target is `{"name": ..., "arguments": {...}}`, a list of them (empty for no call), or text:
    that as JSON, or calls as in Python, such as `lookup(keyword="tin")`.
    """
    return _all_arguments(attempt)


vars(expected_calls).update(vars(_all_arguments))
