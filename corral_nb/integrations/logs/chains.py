"""Joins the requests that left their history to the server, so that each row has its whole conversation."""

from __future__ import annotations

import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from corral_nb.integrations.logs.rows import LogRow


class _Held(NamedTuple):
    """A row that waits for the end of the log. Rows repeat each other, so its parts are texts that they share."""

    row: LogRow  # Without those parts.
    system: str
    tools: str
    messages: list[str]
    before: _Held | None = None


class Chains:
    def __init__(self) -> None:
        self.orphans: list[str] = []  # The places of the rows whose start is not in the log.
        self._texts: dict[str, str] = {}
        self._starts: list[_Held] = []
        self._after: defaultdict[str | None, list[_Held]] = defaultdict(list)  # By the id of the reply before.
        self._last_reply: dict[str, str] = {}  # In each conversation that a server keeps.

    def joined(self, rows: Iterable[LogRow]) -> Iterator[LogRow]:
        for row in rows:
            previous_id = row.previous_id or self._last_reply.get(row.kept_in or "")
            if row.kept_in and row.reply_id:
                self._last_reply[row.kept_in] = row.reply_id
            if previous_id:
                self._after[previous_id].append(self._held(row))
            elif row.asks_only_with_results:
                self.orphans.append(row.place)
            elif row.reply_id:
                self._starts.append(self._held(row))
            else:
                yield row
        for start in self._starts:
            yield from self._conversations_from(start)
        self.orphans += [held.row.place for waiting in self._after.values() for held in waiting]

    def _held(self, row: LogRow) -> _Held:
        def shared(value: Any) -> str:
            text = json.dumps(value)
            return self._texts.setdefault(text, text)

        bare = dataclasses.replace(row, system=[], tools=None, messages=[])
        return _Held(bare, shared(row.system), shared(row.tools), [shared(message) for message in row.messages])

    def _conversations_from(self, start: _Held) -> Iterator[LogRow]:
        """One for each end of the chain, and one before each change of the system message or the tools."""
        waiting = [start]
        while waiting:
            held = waiting.pop()
            following = [_following(held, later) for later in self._after.pop(held.row.reply_id, ())]
            if not any((later.system, later.tools) == (held.system, held.tools) for later in following):
                yield _whole(held)
            waiting += reversed(following)


def _following(earlier: _Held, later: _Held) -> _Held:
    if later.row.is_in_thread:  # That keeps what it was made with. Responses carries over neither.
        later = later._replace(system=earlier.system, tools=earlier.tools)
    conversation_id = earlier.row.conversation_id or later.row.conversation_id
    row = dataclasses.replace(later.row, conversation_id=conversation_id, fields=earlier.row.fields | later.row.fields)
    return later._replace(row=row, before=earlier)


def _whole(last: _Held) -> LogRow:
    chain = [last]
    while chain[-1].before:
        chain.append(chain[-1].before)
    messages = [json.loads(text) for held in reversed(chain) for text in held.messages]
    return dataclasses.replace(
        last.row, system=json.loads(last.system), tools=json.loads(last.tools), messages=messages
    )
