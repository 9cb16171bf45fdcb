"""Tell a sentence that states a rule from one that gives a task away."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from corral_nb.suites.suite import Suite
from corral_nb.suites.targets import accepted_answers
from corral_nb.suites.task import request_in

SHORTEST_QUOTED_PROMPT = 4  # Words.
# An address, a link or a path, or a long number. No tool's own word looks so.
_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+|\w+://[^\s\"'<>]*[\w/]|[\w.~-]*(?:/[\w.-]*\w){2,}|\d{5,}")
_CODE = re.compile(r"\b(?=[\w-]*\d)(?=[\w-]*[^\W\d_])\w[\w-]{3,}\w")  # Such as ORD-4471, but also sha256.
_LEAD = r"(?:e\.g\.|such as\b|for (?:example|instance)\b|examples?:|as in\b)"
_EXAMPLE = re.compile(rf"(?is)\({_LEAD}[^()]*\)|(?<![\w(]){_LEAD}.*")


def copied_from(suite: Suite, sentence: str, documented: str, results: Mapping[str, str] | None = None) -> str | None:
    """A task's prompt, answer or own value that the sentence holds, unless the documentation has it already.

    `results` has, by task id, what tools returned to it.
    """
    for parts in chain(_giveaways(suite), ([value] for value in _own_values(suite, results or {}))):
        if all(_holds(sentence, part) for part in parts) and not all(_holds(documented, part) for part in parts):
            return ", ".join(parts)
    return None


def without_examples(sentence: str) -> str:
    """Less each example in brackets, and all from the first other one on."""
    rule = re.sub(r" (?=[,.])", "", " ".join(_EXAMPLE.sub("", sentence).split())).rstrip(" ,;:-")
    return rule if not rule or rule[-1] in ".!?" else f"{rule}."


def _giveaways(suite: Suite) -> Iterator[list[str]]:
    single_values: dict[tuple[str, str], set[str]] = {}
    for task in suite.tasks:
        request = request_in(task.messages)
        if len(request.split()) >= SHORTEST_QUOTED_PROMPT:
            yield [request.strip().rstrip(".?!")]
        calls = suite.right_calls(task)
        if calls is None:
            yield from (list(_leaves(answer)) for answer in accepted_answers(task.target))
        for call in calls or ():
            values = list(_leaves(call.arguments))
            if len(values) == 1:
                single_values.setdefault((call.name, values[0]), set()).add(request)
            else:
                yield values
    # A lone value that several requests share is one of the tool's words, such as a mode, and may be documented.
    yield from ([value] for (_, value), prompts in single_values.items() if len(prompts) == 1)


def _own_values(suite: Suite, results: Mapping[str, str]) -> Iterator[str]:
    """Addresses, and names that a request supplies. Also any other text or code that only one request has."""
    requests_with: dict[str, set[str]] = {}
    for task in suite.tasks:
        request = request_in(task.messages)
        values = [value for call in suite.right_calls(task) or () for value in _leaves(call.arguments)]
        seen = " ".join(
            [*_leaves([message["content"] for message in task.messages]), *values, results.get(task.id, "")]
        )
        yield from _ADDRESS.findall(seen)
        yield from (value for value in values if " " in value and _holds(request, value))
        for value in (*_CODE.findall(seen), *(value for value in values if re.search(r"[^\W\d]", value))):
            requests_with.setdefault(value, set()).add(request)
    names = {tool.name for tool in suite.all_tools}
    yield from (value for value, requests in requests_with.items() if len(requests) == 1 and value not in names)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool) and str(value).strip():
        yield str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


def _holds(text: str, part: str) -> bool:
    """As a whole word or number. Case counts only in a short one: the code A is not the word a."""
    pattern = r"\s+".join(map(re.escape, part.split()))
    flags = re.ASCII if len(part) <= 3 else re.ASCII | re.IGNORECASE
    return bool(re.search(rf"(?<!\w)(?<!\d\.){pattern}(?!\w|\.\d*[1-9])", text, flags))
