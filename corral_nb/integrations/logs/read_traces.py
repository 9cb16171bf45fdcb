"""Make tasks of the turns in an agent's log."""

from __future__ import annotations

import hashlib
import json
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from corral_nb.agent.formats.base import Message
from corral_nb.integrations.logs.chains import Chains
from corral_nb.integrations.logs.rows import LogRow, log_rows
from corral_nb.integrations.logs.sources import records_in_file, records_in_rows
from corral_nb.suites.call_matching import misfit
from corral_nb.suites.targets import read_calls
from corral_nb.suites.task import Task, arguments_of
from corral_nb.tools.tool import Tool, as_tools


def read_traces(
    path: str | os.PathLike[str] | Iterable[Any], *, tools: Any = None, encoding: str | None = None
) -> list[Task]:
    """A task for each logged reply that calls a tool: the messages before it are the prompt, and its calls the target.

    The tasks are for `mode="first_reply"`, with `cn.scorers.expected_calls` or `cn.scorers.calls`. Those of one
    conversation are one group.

    Args:
        path: A file of JSON or JSON Lines, Inspect AI's .eval, or a list of rows. They hold conversations or requests
            in Chat Completions, Responses or Anthropic's Messages, or OpenTelemetry's GenAI spans.
        tools: Offered in place of those in the log. With neither, the tasks are offered the suite's.
        encoding: Of a file that is not in Unicode.
    """
    if isinstance(path, str | os.PathLike):
        source = str(Path(path).expanduser())
        records = records_in_file(Path(source), encoding)
    elif isinstance(path, Iterable) and not isinstance(path, bytes) and not hasattr(path, "keys"):
        source, records = "The log", records_in_rows(path)
    else:
        raise TypeError(
            f"A log is a path or a list of rows, not a {type(path).__name__}. Put one row in a list, and for a "
            'DataFrame give frame.to_dict("records").'
        )
    log, chains = _Log(None if tools is None else as_tools(tools)), Chains()
    for row in chains.joined(log_rows(records, source)):
        try:
            log.add(row)
        except ValueError as error:
            raise ValueError(f"{source}, {row.place}: {error}") from None
    left_out = list(_left_out(log.misfits, chains.orphans))
    if not log.tasks:
        cause = "No reply in it calls a tool." if log.rows else "It has no conversation, and no span of a model's call."
        raise ValueError(f"{source} gives no task. {' '.join(left_out) or cause}")
    for note in left_out:
        warnings.warn(f"{source}: {note}", stacklevel=2)
    return log.tasks


def _left_out(misfits: list[str], orphans: list[str]) -> Iterator[str]:
    if misfits:
        yield (
            f"In {len(misfits):,} of its replies a call does not fit the tools, as in {'; '.join(misfits[:3])}. No "
            "right call could match those, so they are not tasks."
        )
    if orphans:
        yield (
            f"For {len(orphans):,} of its requests the start of the conversation is missing, as in {orphans[0]}, so "
            "they are not tasks. Log each request of a chain, with its reply's id."
        )


class LoggedTask(Task):
    """Its prompt is the start of a list that the whole conversation shares, so a long one takes no square of memory."""

    def __init__(self, id: str, conversation: list[Message], length: int, **options: Any) -> None:
        super().__init__(id, [conversation[length - 1]], **options)
        self._conversation, self._length = conversation, length

    @property
    def prompt(self) -> Any:
        return self._conversation[: self._length]

    @prompt.setter
    def prompt(self, prompt: Any) -> None:
        self._conversation, self._length = prompt, len(prompt)


class _Said(NamedTuple):
    """A message, as it is recognised in other rows."""

    position: int
    is_turn: bool  # Whether it is a reply that calls a tool.
    digest: bytes
    history: bytes  # A digest of the conversation up to here, without its calls' ids.


class _Log:
    """The tasks so far. A log of requests repeats its turns and tools in each row, and each is kept once."""

    def __init__(self, tools: tuple[Tool, ...] | None) -> None:
        self.rows = 0
        self.tasks: list[Task] = []
        self.misfits: list[str] = []
        self._given_tools = tools
        self._tools: dict[str, Tool] = {}  # By their JSON.
        self._messages: dict[bytes, Message] = {}  # By digest.
        self._groups_with: defaultdict[bytes, set[str]] = defaultdict(set)  # By the digest of what a message says.
        self._histories: set[bytes] = set()  # Of the turns.
        self._turns: Counter[str] = Counter()  # By group.

    def add(self, row: LogRow) -> None:
        self.rows += 1
        messages = [*row.system, *row.messages]
        said = _what_is_said(messages)
        group = row.conversation_id or self._continued(said) or f"conversation {len(self._turns) + 1}"
        new = []
        for message in said:
            if message.is_turn and group not in self._groups_with[message.digest]:
                self._turns[group] += 1
                if message.history not in self._histories:  # A copy of another conversation's turn is no new task.
                    self._histories.add(message.history)
                    new.append((message.position, self._turns[group]))
        if group in self._turns:
            for message in said:
                self._groups_with[message.digest].add(group)
        if not new:
            return
        conversation = [self._messages.setdefault(_digest(message), message) for message in _with_ids(messages)]
        tools = self._given_tools or (row.tools and self._read_tools(row.tools))
        for position, number in new:
            calls = [call["function"] for call in conversation[position]["tool_calls"]]
            metadata = {**row.fields, "turn": number, "labelled_by": "log"}
            try:
                target = [{"name": call["name"], "arguments": _arguments(call)} for call in calls]
                options = {"target": target, "tools": tools or None, "metadata": metadata, "group": group}
                task = LoggedTask(f"{group}, turn {number}", conversation, position, **options)
                fault = tools and misfit(read_calls(task, tools), tools, is_logged=True)
            except ValueError as error:
                fault = str(error)
            if fault:
                self.misfits.append(f"{row.place}, which {fault}")
            else:
                self.tasks.append(task)

    def _continued(self, said: list[_Said]) -> str | None:
        """The conversation that has all of a row's messages up to one of its turns.

        Calls' ids alone would not tell, since they recur in real logs. Nor would a common start: a row may have
        dropped its oldest messages.
        """
        found: set[str] = set()
        needed: list[set[str]] = []
        for index, message in enumerate(said):
            needed.append(self._groups_with[message.digest])
            if message.is_turn and index:
                # The smallest first: every conversation may have the same greeting.
                if not (groups := set.intersection(*sorted(needed, key=len))):
                    break
                found, needed = groups, [groups]
        return min(found, default=None)

    def _read_tools(self, entries: list[Any]) -> tuple[Tool, ...]:
        tools = []
        for entry in entries:
            if isinstance(entry, dict) and entry.get("type") not in (None, "function", "custom", "object"):
                continue  # A provider's own, such as web search.
            if (text := json.dumps(entry, sort_keys=True)) not in self._tools:
                self._tools[text] = Tool.from_schema(entry)
            tools.append(self._tools[text])
        return as_tools(dict.fromkeys(tools))


def _what_is_said(messages: list[Message]) -> list[_Said]:
    """System messages are left out, since each row's may have another date."""
    said, history = [], b""
    times: Counter[bytes] = Counter()
    for position, message in enumerate(messages):
        if message["role"] == "system":
            continue
        calls = message.get("tool_calls", ())
        functions = [(call["function"]["name"], _canonical(call["function"])) for call in calls]
        content = _digest([message["role"], functions or message["content"]])
        history = _digest((history + content).hex())
        digest = _digest([content.hex(), [call["id"] for call in calls]])
        if calls:  # An agent may make the same call again, even under the same id.
            times[digest] += 1
            digest += b"%d" % times[digest]
        said.append(_Said(position, bool(calls) and position > 0, digest, history))
    return said


def _with_ids(messages: list[Message]) -> list[Message]:
    """Providers refuse a call or a result with no id, which older logs lack."""
    unanswered: list[str] = []
    for position, message in enumerate(messages):
        if "tool_calls" in message:
            for index, call in enumerate(message["tool_calls"]):
                call["id"] = str(call["id"] or f"call_{position}_{index}")
            unanswered = [call["id"] for call in message["tool_calls"]]
        elif message["role"] == "tool":
            message["tool_call_id"] = str(message["tool_call_id"] or next(iter(unanswered), f"call_{position}"))
            unanswered = [other for other in unanswered if other != message["tool_call_id"]]
    return messages


def _arguments(call: dict[str, str]) -> dict[str, Any]:
    if (arguments := arguments_of(call)) is None:
        raise ValueError(f"gives {call['name']} arguments that are no JSON object")
    return arguments


def _canonical(call: dict[str, str]) -> str:
    """A client may write a reply's arguments anew when it sends them back."""
    arguments = arguments_of(call)
    return call["arguments"] if arguments is None else json.dumps(arguments, sort_keys=True)


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=16).digest()
