"""Two trials of one task side by side: what each did, and how their documentation differs."""

from __future__ import annotations

import dataclasses
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from corral_nb.reporting import diffs
from corral_nb.reporting.results import Results
from corral_nb.results.calls import expected_calls
from corral_nb.results.formatting import clipped
from corral_nb.store.records import Design
from corral_nb.suites.task import Call, call_text, request_in
from corral_nb.suites.transcript import Transcript
from corral_nb.tools.prose import descriptions
from corral_nb.tools.render_text import render_text
from corral_nb.tools.splitter import split_sentences
from corral_nb.widgets.marked_lines import Line
from corral_nb.widgets.markup import as_text

LONGEST_SUMMARY = 2000  # Characters. The transcript has the rest.
_ARGUMENT = re.compile(r"(\s*- \S+ \(.*?\))(?:: |$)")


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
            return cls(name, trial, results.transcript(trial.key, suite=trial.suite))
        except (ValueError, KeyError, OSError) as error:
            return cls(name, trial, missing=str(error))

    @property
    def transcript(self) -> Transcript:
        return Transcript(self.messages)

    @property
    def summary(self) -> str:
        """Its calls, then its answer."""
        parts, replies = [call_text(call) for call in self.transcript.calls], self.transcript.replies
        if replies and not replies[-1].calls:
            parts.append(as_text(replies[-1].text).strip())
        return clipped("\n".join(parts), LONGEST_SUMMARY)

    @property
    def remarks(self) -> list[str]:
        """Faults, and the scorer's reason."""
        errors = [reply.error for reply in self.transcript.replies if reply.error]
        endings = [turn.text for turn in self.transcript.turns if turn.kind in ("fault", "reason")]
        return [clipped(str(remark), LONGEST_SUMMARY) for remark in dict.fromkeys([*errors, *endings])]

    def documentation(self) -> dict[str, list[str]]:
        """By tool, the lines that it was shown. A stored request has no spans, so a heading tells the tool."""
        first = self.messages[0]
        if "tools" in first:
            return {tool["function"]["name"]: _schema_lines(tool["function"]) for tool in first["tools"]}
        by_tool: dict[str, list[str]] = {}
        tool = ""
        for line in as_text(first["content"]).split("\n"):
            if line.startswith("## ") and line.endswith(")"):
                tool = line.removeprefix("## ").partition("(")[0]
            by_tool.setdefault(tool, []).append(line)
        return by_tool


def _schema_lines(schema: dict[str, Any]) -> list[str]:
    """As the prompt formats write it, and then the descriptions that they have no place for."""
    text = render_text(schema)
    described = "\n".join(descriptions(schema["parameters"]).values())
    return [*text.split("\n"), *(line for line in described.split("\n") if line not in text)]


def _target_text(target: Any, calls: list[Call]) -> str:
    if calls:
        return "\n".join(map(call_text, calls))
    if target is None or isinstance(target, str):
        return target or ""
    return json.dumps(target, ensure_ascii=False)


def _marked(text: str, other: str) -> list[tuple[str, bool]]:
    """`text` in runs, each with whether `other` lacks it."""
    return [(run, kind == "removed") for kind, run in diffs.by_word(text, other or text) if kind != "added"]


class _Sentence(NamedTuple):
    line: int
    argument: str  # As in "- item (string, required)", if the line is about one.
    text: str


def _sentences(lines: list[str]) -> Iterator[_Sentence]:
    """An argument's name and type count as one more, with no text."""
    for number, line in enumerate(lines):
        argument = match[1] if (match := _ARGUMENT.match(line)) else ""
        prose = line[match.end() :] if match else line
        if argument:
            yield _Sentence(number, argument, "")
        yield from (_Sentence(number, argument, prose[start:end]) for start, end in split_sentences(prose))


def _documentation_changes(left: Side, right: Side) -> dict[str, list[Line]]:
    """By tool, the sentences that only one side was shown, with that side's name in the margin."""
    before, after = left.documentation(), right.documentation()
    by_tool: dict[str, list[Line]] = {}
    for tool in {**before, **after}:
        old, new = (list(_sentences(side.get(tool, []))) for side in (before, after))
        merged = diffs.changes(old, new, key=lambda sentence: (sentence.argument, sentence.text))
        for (kind, _), run in itertools.groupby(merged, lambda change: (change[0], change[1].line)):
            if kind != "same":
                sentences = [sentence for _, sentence in run]
                prose = " ".join(sentence.text for sentence in sentences).strip()
                text = ": ".join(filter(None, [sentences[0].argument, prose]))
                side = right if kind == "added" else left
                by_tool.setdefault(tool, []).append(Line(f"{text}\n", tool, section=side.name, change=kind))
    return by_tool


def comparison(sides: list[Side], design: Design | None, task_id: str, *, by_level: bool) -> dict[str, Any]:
    """What the template shows. `design` is the one that has the task, if there is one."""
    task = design.task(task_id) if design else None
    messages = (task.messages if task else []) or sides[-1].messages
    target = task.target if task else None
    offered = {tool for side in sides if side.messages for tool in side.documentation()}
    called = {call.name for side in sides for call in side.transcript.calls}
    calls = expected_calls(design, task, offered | called) if design and task else []
    expected = clipped(_target_text(target, calls), LONGEST_SUMMARY)
    summaries = [side.summary for side in sides]
    against = summaries[::-1]
    if summaries[0] == summaries[-1]:  # Then what fell short is marked against the call that was expected.
        against = [expected if calls and side.trial and side.trial.score != 1 else "" for side in sides]
    can_compare = by_level and len(sides) == 2 and all(side.transcript.replies for side in sides)
    changes = _documentation_changes(*sides) if can_compare else None
    involved = called | {call.name for call in calls}
    return {
        "prompt": clipped(request_in(messages), LONGEST_SUMMARY),
        "expected": expected,
        "sides": [(side, _marked(text, other)) for side, text, other in zip(sides, summaries, against, strict=True)],
        "changes": changes,
        "involved": [name for name in changes or () if name in involved],
    }
