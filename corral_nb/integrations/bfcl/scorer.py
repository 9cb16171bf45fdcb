"""Score calls by BFCL's rules. docs/suites.md lists where this differs from the official checker, and why.

The gold gives each argument a list of accepted values, in which "" means that it may be left out.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from corral_nb.suites.call_matching import all_matched
from corral_nb.suites.task import Attempt, Call, Task

# Punctuation is ignored, except a number's sign and its decimal point.
_IGNORED = re.compile(r"[ ,/_*^]|-(?!\.?\d)|\.(?!\d)|(?<=[^\W\d])\.")


def score(attempt: Attempt) -> float:
    names = attempt.task.metadata["names"]
    schemas = {tool.name: tool.parameters for tool in attempt.tools}

    def fits(call: Call, gold: dict[str, Any]) -> bool:
        if names.get(call.name) not in gold:
            return False
        schema = schemas[call.name]
        is_valid = set(schema["required"]) <= set(call.arguments) <= set(schema["properties"])
        accepted = {
            name: _with_spellings(values, schema["properties"].get(name, {}))
            for name, values in gold[names[call.name]].items()
        }
        return is_valid and _object_fits(call.arguments, accepted)

    return float(all_matched(attempt.calls, attempt.task.target, fits))


def right_calls(task: Task, made: Sequence[Call]) -> list[Call]:
    """The gold as plain calls. They keep what is right in the calls that were `made`, so only a mistake differs."""
    shown_names = {original: shown for shown, original in task.metadata["names"].items()}
    required = {tool.name: tool.parameters["required"] for tool in task.tools or ()}
    calls, unpaired = [], list(made)
    for gold in task.target:
        ((original, accepted),) = gold.items()
        name = shown_names[original]
        tried = next((call for call in unpaired if call.name == name), None)
        if tried:
            unpaired.remove(tried)
        calls.append(Call(name, _nearest_object(accepted, tried.arguments if tried else {}, required[name])))
    return calls


vars(score)["right_calls"] = right_calls


def _nearest_object(accepted: dict[str, Any], given: dict[str, Any], required: Sequence[str] = ()) -> dict[str, Any]:
    nearest = {}
    for name, options in _options(accepted).items():
        if name in given and any(_fits(given[name], option) for option in options):
            nearest[name] = given[name]
        elif name in required or "" not in options:
            nearest[name] = _first_accepted(next((option for option in options if option != ""), ""))
    return nearest


def _first_accepted(option: Any) -> Any:
    if isinstance(option, dict):
        return _nearest_object(option, {})
    return [_first_accepted(item) for item in option] if isinstance(option, list) else option


def _options(accepted: dict[str, Any]) -> dict[str, list[Any]]:
    return {name: values if isinstance(values, list) else [values] for name, values in accepted.items()}


def _with_spellings(values: list[Any], node: dict[str, Any]) -> list[Any]:
    """Some gold has true or 2 where the schema asks for text. XML cannot tell those from "true" and "2"."""
    misfits = [value for value in values if value is None or (node.get("type") == "string" and isinstance(value, int))]
    return [*values, *map(json.dumps, misfits)]


def _object_fits(given: dict[str, Any], accepted: dict[str, Any]) -> bool:
    options = _options(accepted)
    if any("" not in values for name, values in options.items() if name not in given):
        return False
    return all(any(_fits(value, option) for option in options.get(name, [])) for name, value in given.items())


def _fits(value: Any, option: Any) -> bool:
    if isinstance(option, dict):
        return isinstance(value, dict) and (value == option or _object_fits(value, option))
    if isinstance(option, list):
        return isinstance(value, list) and len(value) == len(option) and all(map(_fits, value, option))
    if isinstance(option, str):
        return (isinstance(value, str) and _standard(value) == _standard(option)) or (option == "" and value == [])
    return isinstance(value, bool) == isinstance(option, bool) and bool(value == option)


def _standard(text: str) -> str:
    return _IGNORED.sub("", re.sub(r"(?<=[\w)]) *+-", "", text)).lower().replace("'", '"')
