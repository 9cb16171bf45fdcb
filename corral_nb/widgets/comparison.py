"""Two trials of one task side by side: what each did, and how their documentation differs."""

from __future__ import annotations

import dataclasses
import difflib
import json
import re
from collections import defaultdict
from typing import Any

from corral_nb.results.results import Results
from corral_nb.suites.task import Call, call_text, calls_in
from corral_nb.widgets import lines
from corral_nb.widgets.markup import as_text

LONGEST_SUMMARY = 2000  # Characters. The transcript has the rest.
_WORD = re.compile(r'"[^"\s]*"|[\w.]+|\s+|.')


@dataclasses.dataclass
class Side:
    name: str
    trial: Any  # A row of the trials, or None if it has not run.
    messages: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    missing: str = ""  # Why there is no transcript.

    @classmethod
    def read(cls, results: Results, name: str, trial: Any) -> Side:
        if trial is None:
            return cls(name, None, missing="Not run yet.")
        try:
            return cls(name, trial, results.transcript(trial.key))
        except (ValueError, KeyError, OSError) as error:
            return cls(name, trial, missing=str(error))

    @property
    def replies(self) -> list[dict[str, Any]]:
        """The model's own, and not those that the task's prompt holds."""
        return [message for message in self.messages if "calls" in message]

    @property
    def calls(self) -> list[Call]:
        return calls_in(self.messages)

    @property
    def summary(self) -> str:
        """Its calls, then its answer."""
        parts = [call_text(call) for call in self.calls]
        if self.replies and not self.replies[-1]["calls"]:
            parts.append(as_text(self.replies[-1].get("content") or "").strip())
        return _clipped("\n".join(parts))

    @property
    def remarks(self) -> list[str]:
        """Faults, and the scorer's reason."""
        errors = [reply["error"] for reply in self.replies if reply["error"]]
        endings = [each["content"] for each in self.messages if each["role"] in (self.trial.status, "scorer")]
        return [_clipped(str(each)) for each in dict.fromkeys([*errors, *endings])]

    def documentation(self) -> list[lines.Line]:
        """As it was sent."""
        first = self.messages[0]
        if "tools" in first:
            return list(lines.split(json.dumps(first["tools"], indent=2, ensure_ascii=False), None, is_json=True))
        return list(lines.split(as_text(first["content"]), None))


def _clipped(text: str) -> str:
    return text if len(text) <= LONGEST_SUMMARY else f"{text[:LONGEST_SUMMARY]}…"


def expected_calls(target: Any) -> list[Call]:
    def is_call(each: Any) -> bool:
        return (
            isinstance(each, dict)
            and "name" in each
            and set(each) <= {"name", "arguments"}
            and isinstance(each.get("arguments", {}), dict)
        )

    calls = target if isinstance(target, list) else [target]
    return [Call(each["name"], each.get("arguments", {})) for each in calls] if all(map(is_call, calls)) else []


def target_text(target: Any) -> str:
    if target is None or isinstance(target, str):
        return _clipped(target or "")
    return _clipped("\n".join(map(call_text, expected_calls(target))) or json.dumps(target, ensure_ascii=False))


def marked(text: str, other: str) -> list[tuple[str, bool]]:
    """`text` in runs, each with whether `other` lacks it."""
    words = _WORD.findall(text)
    runs = difflib.SequenceMatcher(None, words, _WORD.findall(other or text), autojunk=False).get_opcodes()
    return [("".join(words[start:end]), kind != "equal") for kind, start, end, _, _ in runs if end > start]


def documentation_changes(left: Side, right: Side) -> dict[str, list[lines.Line]]:
    """By tool, the lines that only one side was shown, with that side's name in the margin."""
    changed = [line for line in lines.compare(left.documentation(), right.documentation()) if line.change]
    extended = {(line.tool, line.text.partition("): ")[0] + ")") for line in changed if line.change == "added"}
    by_tool = defaultdict(list)
    for line in changed:
        if line.change == "added":
            by_tool[line.tool].append(dataclasses.replace(line, section=right.name))
        elif (line.tool, line.text.rstrip()) not in extended:  # An argument that only gains its description.
            by_tool[line.tool].append(dataclasses.replace(line, section=left.name))
    return by_tool


def comparison(sides: list[Side], task: Any, *, by_level: bool) -> dict[str, Any]:
    """What the template shows. `task` is its record in the design, if there is one."""
    messages = (task.messages if task else []) or sides[-1].messages
    target = task.target if task else None
    expected, calls = target_text(target), expected_calls(target)
    summaries = [side.summary for side in sides]
    # Two sides that did the same are marked against the call that was expected.
    against = summaries[::-1] if summaries[0] != summaries[-1] else [expected if calls else ""] * len(sides)
    can_compare = by_level and len(sides) == 2 and all(side.messages and side.replies for side in sides)
    changes = documentation_changes(*sides) if can_compare else None
    involved = {call.name for call in [*calls, *(call for side in sides for call in side.calls)]}
    return {
        "prompt": _clipped(
            next((as_text(each["content"]) for each in reversed(messages) if each["role"] == "user"), "")
        ),
        "expected": expected,
        "sides": [(side, marked(text, other)) for side, text, other in zip(sides, summaries, against, strict=True)],
        "changes": changes,
        "involved": [name for name in changes or () if name in involved],
    }
