"""What a study file holds: plans, trials and replies."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from corral_nb.store import file
from corral_nb.store.records import SCORED, Design, Trial

_NUMBERS = ("score", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cost", "seconds")
_TRIAL_COLUMNS = (*_NUMBERS, "status", "errors", "repairs", "error", "reason", "diverged")
ROW_COLUMNS = ("condition", "task", "repeat", "key", "steps", "calls", *_TRIAL_COLUMNS)
_BODY = ("prompt", "steps", "answer", "ended")
_LATEST_OF_PLAN = (
    "planned JOIN trials ON trials.id = (SELECT max(id) FROM trials WHERE key = planned.key) WHERE plan = ?1"
)
# Replies are too short to compress alone, so zlib starts from this text. It is part of the format: never change it.
_REPLY_DICTIONARY = (
    b'"reasoning_content": "tool_calls": [{"id": "call_", "type": "function", "function": {"name": "", "arguments": '
    b'"{\\"name\\": \\"\\", \\"arguments\\": {\\"}"}}]{"step": 0, "message": {"role": "assistant", "content": null}, '
    b'"cut_off": false, "input_tokens": NaN, "output_tokens": NaN, "cost": NaN, "cached_tokens": NaN, '
    b'"reasoning_tokens": NaN, "status": "ok", "detail": "", "seconds": 0.0'
)

Replies = dict[str, dict[str, Any]]  # By the digest of the request.


class Keys(NamedTuple):
    """What a trial is filed under. Each is a hexadecimal digest."""

    conversation: str  # The model, the draw and the first request. Replies are kept under it.
    code: str  # What turns those replies into an attempt.
    trial: str  # Both, and what scores the attempt.


@dataclass
class Inventory:
    """What a file holds, by key. The numbers are rows of `trials`."""

    scored: dict[str, float] = field(default_factory=dict)  # With the score.
    unscored: dict[str, tuple[int, str]] = field(default_factory=dict)  # With the status.
    attempts: dict[tuple[str, str], int] = field(default_factory=dict)  # Those that ran to their end.
    conversations: set[str] = field(default_factory=set)  # Of those attempts.

    def add(self, number: int, key: str, status: str, score: float) -> None:
        if status in SCORED:
            self.scored[key] = score
        else:
            self.unscored[key] = number, status


class Store:
    """Reads a study file, or with `write=True` makes, migrates or extends it. With no path it lives in memory."""

    def __init__(self, path: str | os.PathLike[str] | None, *, write: bool = False) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()
        self._mutex = threading.RLock()  # Results in memory are read while the run writes.
        self._preambles: dict[str, int] = {}
        with contextlib.ExitStack() as opened:
            if self.path is None:
                self._db, self.version = sqlite3.connect(":memory:", check_same_thread=False), 0
            else:
                if write:
                    if self.path.exists():
                        file.connect(self.path)[0].close()  # So that another kind of file gets no lock beside it.
                    opened.callback(file.lock(self.path).release)
                self._db, self.version = file.connect(self.path)
                opened.callback(self._db.close)
            if write or self.path is None:
                self.check()
                with file.explained(self.path):
                    file.migrate(self._db, self.version)
                self.version = file.FORMAT_VERSION
                if self.path:
                    opened.enter_context(file.empty_log(self.path))
            elif not self.version:
                raise ValueError(f"{self.path} is no study file: it is empty. Give the path of a study that has run.")
            self._opened = opened.pop_all()

    def close(self) -> None:
        with self._mutex:
            self._opened.close()

    def check(self) -> None:
        file.check(self._db, self.path)

    def reader(self) -> contextlib.closing[Store]:
        """A connection of its own, which outlives this one."""
        return contextlib.closing(self if self.path is None else Store(self.path))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Each method that writes must be called inside one."""
        try:
            with self._mutex, file.explained(self.path), self._db:
                yield
        except BaseException:
            self._preambles.clear()
            raise

    def _all(self, query: str, *values: Any) -> list[Any]:
        with self._mutex, file.explained(self.path):
            return self._db.execute(query, values).fetchall()

    def _batches(self, query: str, *values: Any) -> Iterator[list[Any]]:
        with self._mutex, file.explained(self.path):
            cursor = self._db.execute(query, values)
            while batch := cursor.fetchmany(5000):
                yield batch

    def _select(self, columns: Iterable[str]) -> str:
        lacking = file.ADDED_IN_VERSION_2 if self.version == 1 else {}
        return ", ".join("NULL" if name in lacking else name for name in columns)

    def _inflate(self, data: bytes, dictionary: bytes = b"") -> bytes:
        try:
            return zlib.decompressobj(zdict=dictionary).decompress(data)
        except zlib.error as error:
            raise file.damaged(self.path, error) from None

    def find_plan(self, digest: str) -> int:
        """A plan's number, or 0 if it has never been started."""
        return self._all("SELECT coalesce(max(id), 0) FROM plans WHERE digest = ?", digest)[0][0]

    def add_plan(self, digest: str, design: Design, rows: Iterable[tuple[int, int, int, str]]) -> int:
        """`rows` are (condition, task, repeat, key)."""
        self._db.execute("INSERT INTO plans VALUES (NULL, ?, ?)", (digest, zlib.compress(design.to_json().encode())))
        plan = self.find_plan(digest)
        numbered = ((plan, position, *row) for position, row in enumerate(rows))
        self._db.executemany("INSERT INTO planned VALUES (?, ?, ?, ?, ?, ?)", numbered)
        return plan

    def add_start(self, plan: int, trials_to_do: int) -> None:
        self._db.execute("INSERT INTO starts VALUES (NULL, ?, ?, ?)", (plan, time.time(), trials_to_do))

    def starts(self) -> dict[int, float]:
        """When each plan was last started, the latest first."""
        return dict(self._all("SELECT plan, max(started) FROM starts GROUP BY plan ORDER BY max(id) DESC"))

    def design(self, plan: int) -> Design:
        rows = self._all("SELECT design FROM plans WHERE id = ?", plan)
        if not rows:
            choices = ", ".join(map(str, sorted(self.starts()))) or "none"
            raise ValueError(f"{self.path or 'The study'} has no plan {plan!r}. Its plans are: {choices}.")
        (stored,) = rows[0]
        return Design.from_json(stored if isinstance(stored, str) else self._inflate(stored))  # Text in version 1.

    def latest_plan(self) -> int:
        """That of the latest start that scored a trial or had none to do. Failing any, that of the latest start."""
        to_do = "NULL" if self.version == 1 else "trials"
        starts, until = self._all(f"SELECT plan, started, {to_do} FROM starts ORDER BY id DESC"), math.inf
        scored_one = f"SELECT 1 FROM {_LATEST_OF_PLAN} AND score NOT NULL AND finished BETWEEN ?2 AND ?3 LIMIT 1"
        for plan, started, trials in starts:
            if trials is None:  # Version 1 did not note them.
                trials = self.design(plan).planned_trials - self.count_scored(plan)
            if trials == 0 or self._all(scored_one, plan, started, until):
                return plan
            until = started
        return starts[0][0] if starts else 0

    def count_scored(self, plan: int) -> int:
        return self._all(f"SELECT count(score) FROM {_LATEST_OF_PLAN}", plan)[0][0]

    def revision(self) -> tuple[int, int]:
        """It changes with every trial and every start."""
        return self._all("SELECT (SELECT max(id) FROM trials), (SELECT max(id) FROM starts)")[0]

    def count_keys(self) -> int:
        return self._all("SELECT count(DISTINCT key) FROM trials")[0][0]

    def rows(self, plan: int) -> Iterator[list[tuple[Any, ...]]]:
        """The plan's finished trials as ROW_COLUMNS, in batches, without their transcripts."""
        columns = self._select("planned.key" if name == "key" else name for name in ROW_COLUMNS)
        return self._batches(f"SELECT {columns} FROM {_LATEST_OF_PLAN}", plan)

    def add_trial(self, keys: Keys, trial: Trial, preamble: str) -> int:
        """`preamble` is the JSON that its first request starts with. Return the row's number."""
        row = {
            **{name: getattr(trial, name) for name in _TRIAL_COLUMNS},
            "errors": " ".join(trial.errors),
            "repairs": " ".join(trial.repairs),
            "error": trial.error and trial.error.encode(errors="replace").decode(),
            "reason": trial.reason and trial.reason.encode(errors="replace").decode(),
            "steps": len(trial.steps),
            "calls": sum(len(step["calls"]) for step in trial.steps),
            "key": keys.trial,
            "conversation": keys.conversation,
            "code": keys.code,
            "finished": time.time(),
        }
        insert = f"INSERT INTO trials ({', '.join(row)}) VALUES ({', '.join('?' for _ in row)})"
        number = self._db.execute(insert, list(row.values())).lastrowid or 0
        body = zlib.compress(json.dumps({name: getattr(trial, name) for name in _BODY}, default=str).encode())
        self._db.execute("INSERT INTO transcripts VALUES (?, ?, ?)", (number, self._preamble(preamble), body))
        return number

    def _preamble(self, text: str) -> int:
        if text not in self._preambles:
            digest, packed = hashlib.sha256(text.encode()).hexdigest(), zlib.compress(text.encode())
            self._db.execute("INSERT OR IGNORE INTO preambles VALUES (NULL, ?, ?)", (digest, packed))
            self._preambles[text] = self._all("SELECT id FROM preambles WHERE digest = ?", digest)[0][0]
        return self._preambles[text]

    def find_trial(self, key: str) -> int:
        """The latest row under a key."""
        number = self._all("SELECT max(id) FROM trials WHERE key = ?", key)[0][0]
        if number is None:
            raise KeyError(f"No trial has the key {key!r}. Take one from results.trials['key'].")
        return number

    def trial(self, number: int) -> Trial:
        query = f"SELECT body, {self._select(_TRIAL_COLUMNS)} FROM trials JOIN transcripts ON trial = id WHERE id = ?"
        body, *values = self._all(query, number)[0]
        row = dict(zip(_TRIAL_COLUMNS, values, strict=True))
        row |= {name: math.nan for name in _NUMBERS if row[name] is None}
        row |= {"errors": row["errors"].split(), "repairs": row["repairs"].split(), "diverged": bool(row["diverged"])}
        return Trial(**row, **json.loads(self._inflate(body)))

    def preamble(self, number: int) -> dict[str, Any]:
        """What a trial's first request starts with."""
        query = "SELECT request FROM transcripts JOIN preambles ON preamble = id WHERE trial = ?"
        return json.loads(self._inflate(self._all(query, number)[0][0]))

    def inventory(self) -> Inventory:
        held = Inventory()
        columns = self._select(["id", "key", "status", "score", "conversation", "code"])
        for batch in self._batches(f"SELECT {columns} FROM trials"):
            for number, key, status, score, conversation, code in batch:
                held.add(number, key, status, score)
                if conversation and (status in SCORED or status == "scorer_error"):
                    held.attempts[conversation, code] = number
                    held.conversations.add(conversation)
        return held

    def mean_usage(self, conversations: Iterable[str]) -> tuple[float, float] | None:
        """The mean steps and output tokens of the scored trials in these conversations, if any has them."""
        (row,) = self._all(
            "SELECT avg(steps), avg(output_tokens) FROM trials WHERE output_tokens NOT NULL AND score NOT NULL "
            f"AND {self._select(['conversation'])} IN (SELECT value FROM json_each(?))",
            json.dumps(list(conversations)),
        )
        return row if row[0] else None

    def add_reply(self, conversation: str, request: str, reply: dict[str, Any]) -> None:
        packer = zlib.compressobj(zdict=_REPLY_DICTIONARY)
        body = packer.compress(json.dumps(reply, default=str).encode()) + packer.flush()
        row = bytes.fromhex(conversation), bytes.fromhex(request), body
        self._db.execute("INSERT INTO replies VALUES (?, ?, ?)", row)

    def replies(self, conversation: str) -> Replies:
        rows = self._all("SELECT request, body FROM replies WHERE conversation = ?", bytes.fromhex(conversation))
        return {request.hex(): json.loads(self._inflate(body, _REPLY_DICTIONARY)) for request, body in rows}
