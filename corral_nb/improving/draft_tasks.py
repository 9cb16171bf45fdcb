"""Have a model write first-reply tasks for tools."""

from __future__ import annotations

import csv
import json
import math
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from corral_nb.agent.formats.lenient_json import read_json
from corral_nb.agent.formats.reply import Unreadable
from corral_nb.files import replacing
from corral_nb.improving.proposal import said_in
from corral_nb.models.faults import ModelError, ProviderFault
from corral_nb.progress_bars import progress_bar
from corral_nb.study.ledger import Stopped
from corral_nb.study.reply_cache import Writer
from corral_nb.suites.suite import require_count
from corral_nb.suites.task import Task
from corral_nb.tools.tool import BadArguments, Tool, as_tools, require_unique

TASKS_A_REQUEST = 5
MOST_USELESS_IN_A_ROW = 3  # Requests that give no task, before a tool is given up.
SPARE_REQUESTS = 10  # Drafting ends once the useless requests outnumber the tasks by this many.
MOST_RECALLED = 10
MOST_SHARED_WORDS = 0.7  # Between two prompts with one target.
_STYLES = (
    "short commands",
    "polite questions",
    "casual messages that first say why",
    "messages that put values in everyday words, not as the tool wants them",
    "terse notes that use no word of the tool's name",
    "longer messages with one detail that does not matter",
)
_REQUEST = """This is the documentation of a tool:

{documentation}

Write {count} different requests that a user might send to an assistant, as {style}. Each needs exactly one call of \
this tool, and states all that the call needs. Use other values in each.{earlier}

Reply with one line of JSON for each, and nothing else. It has the user's words under "prompt", and under \
"arguments" an object with the right values for {names}."""
_OBJECT = re.compile(r"""\{\s*["']?(?:prompt|arguments|name)\b""")


def draft_tasks(
    tools: Any,
    model: Any,
    *,
    count: int = 120,
    path: str | os.PathLike[str] | None = None,
    max_cost: float | None = None,
) -> list[Task]:
    """Tasks for `mode="first_reply"` and `cn.scorers.expected_calls`, spread evenly over the tools.

    Each target is one call that fits the tool's schema. Whether it is the right call is the model's word, so each
    task has the metadata `labelled_by="model"`.

    Args:
        count: How many to draft. There are fewer, with a warning, if the model runs out of new ones.
        path: A new .csv or .jsonl file to save them in, for editing and for `cn.read_tasks`.
        max_cost: Dollars after which no further request is sent.
    """
    require_count("count", count)
    drafts, writer = [_Drafts(tool) for tool in as_tools(tools)], Writer(model, max_cost)
    require_unique("tool name", [draft.tool.name for draft in drafts])
    if not drafts:
        raise ValueError("There are no tools to draft tasks for. Give at least one.")
    file = None if path is None else _new_file(path)
    writer.prepare()
    reason = "the other replies were duplicates, could not be read, or did not fit the schema"
    cure = "Try another model."
    try:
        with progress_bar(count, "draft_tasks", unit="task", delay=1) as bar:
            _fill(drafts, writer, count, bar)
    except Stopped as refusal:
        reason, cure = str(refusal), "Raise max_cost."
    except (ProviderFault, ModelError) as error:
        reason = f"a request failed ({error})"
    finally:  # What was paid for is saved, also after Ctrl-C.
        tasks = [task for draft in drafts for task in draft.tasks]
        if file and tasks:
            _save(tasks, file)
    if not tasks:
        raise ValueError(f"{writer.label} drafted no task: {reason.replace('other ', '', 1)}. {cure}")
    if len(tasks) < count:
        warnings.warn(f"Only {len(tasks)} of {count} tasks were drafted: {reason}.", stacklevel=2)
    if lacking := [draft.tool.name for draft in drafts if draft.requests and not draft.tasks]:
        warnings.warn(f"No task was drafted for {', '.join(lacking)}.", stacklevel=2)
    return tasks


def _fill(drafts: list[_Drafts], writer: Writer, count: int, bar: Any) -> None:
    prompts: set[tuple[str, ...]] = set()
    drafted = useless = 0
    while drafted < count and useless < drafted + SPARE_REQUESTS:
        hopeful = [draft for draft in drafts if draft.useless_in_a_row < MOST_USELESS_IN_A_ROW]
        if not hopeful:
            return
        # A useless request takes a turn too, so that one hard tool cannot use up the spare requests.
        neediest = min(hopeful, key=lambda draft: len(draft.tasks) + draft.useless_in_a_row)
        share = max(math.ceil((count - drafted) / len(hopeful)), 2)
        tasks = neediest.ask(writer, min(share, TASKS_A_REQUEST, count - drafted), prompts)
        drafted += len(tasks)
        useless += not tasks
        bar.update(len(tasks))


@dataclass
class _Drafts:
    """One tool's tasks so far."""

    tool: Tool
    tasks: list[Task] = field(default_factory=list)
    requests: int = 0
    useless_in_a_row: int = 0

    def ask(self, writer: Writer, count: int, prompts: set[tuple[str, ...]]) -> list[Task]:
        """Up to `count` more. `prompts` has the words of every task so far, of any tool."""
        earlier = "".join(f"\n- {task.prompt}" for task in self.tasks[-MOST_RECALLED:])
        request = _REQUEST.format(
            documentation=self.tool.render("full"),
            count=count,
            style=_STYLES[self.requests % len(_STYLES)],
            earlier=f" We have these already:\n{earlier}" if earlier else "",
            names=", ".join(self.tool.parameters["properties"]) or "its arguments, of which it has none",
        )
        before = len(self.tasks)
        reply = writer.ask(request, repeat=self.requests)
        for prompt, arguments in _read(said_in(reply), self.tool):
            target = {"name": self.tool.name, "arguments": arguments}
            is_new = _words(prompt) not in prompts and not self._has_twin(prompt, target)
            if is_new and len(self.tasks) < before + count:
                prompts.add(_words(prompt))
                name = f"{self.tool.name}-{len(self.tasks) + 1}"
                self.tasks.append(Task(name, prompt, target=target, metadata={"labelled_by": "model"}))
        self.requests += 1
        self.useless_in_a_row = 0 if len(self.tasks) > before else self.useless_in_a_row + 1
        return self.tasks[before:]

    def _has_twin(self, prompt: str, target: dict[str, Any]) -> bool:
        """Twins could fall on both sides of `improve`'s split, and flatter a rewrite."""
        words = set(_words(prompt))
        others = (set(_words(str(task.prompt))) for task in self.tasks if task.target == target)
        return any(len(words & other) > MOST_SHARED_WORDS * len(words | other) for other in others)


def _words(prompt: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", prompt.lower()))


def _read(reply: str, tool: Tool) -> Iterator[tuple[str, dict[str, Any]]]:
    position = 0
    while found := _OBJECT.search(reply, position):
        try:
            given, position = read_json(reply, found.start(), [])
        except Unreadable:
            position = found.end()
            continue
        prompt, arguments = given.get("prompt"), given.get("arguments", {})
        if not isinstance(prompt, str) or not isinstance(arguments, dict) or given.get("name", tool.name) != tool.name:
            continue
        try:
            tool.check(arguments)
            json.dumps([prompt, arguments], ensure_ascii=False).encode()
        except (BadArguments, UnicodeError):
            continue
        # A spreadsheet would run what starts as a formula does.
        if _words(prompt) and prompt.strip()[0] not in "=+-@" and " ".join(prompt.split()).isprintable():
            yield prompt.strip(), arguments


def _new_file(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".csv", ".jsonl"):
        raise ValueError(f"Tasks are saved as .csv or .jsonl, not as {file.name}. Name it so.")
    if file.exists():
        raise FileExistsError(f"{file} exists, and may hold your edits. Read it with cn.read_tasks, or name another.")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def _save(tasks: list[Task], file: Path) -> None:
    """The file is whole or absent. A failure is no error, which would lose the tasks."""
    rows = [{"id": task.id, "prompt": task.prompt, "target": task.target, **task.metadata} for task in tasks]
    try:
        with replacing(file) as draft:
            if file.suffix.lower() == ".jsonl":
                draft.write_text("".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows), encoding="utf-8")
                return
            with draft.open("w", encoding="utf-8-sig", newline="") as opened:  # The mark tells Excel that it is UTF-8.
                table = csv.DictWriter(opened, list(rows[0]))
                table.writeheader()
                table.writerows({**row, "target": json.dumps(row["target"], ensure_ascii=False)} for row in rows)
    except OSError as error:
        warnings.warn(f"{file} could not be written ({error}). The tasks are only in the returned list.", stacklevel=3)
