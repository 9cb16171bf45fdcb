"""What a study file holds: plans, trials and replies."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from corral_nb.store import file
from corral_nb.store.records import Design, Trial

_NUMBERS = ("score", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cost", "seconds")
_TRIAL_COLUMNS = (*_NUMBERS, "status", "errors", "repairs", "error", "reason")
ROW_COLUMNS = ("condition", "task", "repeat", "key", "steps", "calls", *_TRIAL_COLUMNS)
_TRIAL_ROW = ("id", "status", "score", "calls", "code")
_BODY = ("prompt", "steps", "answer", "ended", "unoffered", "repeated", "parameters")
# Replies are too short to compress alone, so zlib starts from this text. It is part of the format: never change it.
_REPLY_DICTIONARY = (
    b'"reasoning_content": "tool_calls": [{"id": "call_", "type": "function", "function": {"name": "", "arguments": '
    b'"{\\"name\\": \\"\\", \\"arguments\\": {\\"}"}}]{"step": 0, "message": {"role": "assistant", "content": null}, '
    b'"cut_off": false, "input_tokens": NaN, "output_tokens": NaN, "cost": NaN, "cached_tokens": NaN, '
    b'"reasoning_tokens": NaN, "status": "ok", "detail": "", "seconds": 0.0'
)

Replies = dict[str, dict[str, Any]]  # By the digest of the request.
Ending = Literal["finished", "capped"]


class Place(NamedTuple):
    """Where a trial stands in a plan. The condition and the task are indexes into its design."""

    position: int
    condition: int
    task: int
    repeat: int
    trial: int


class Start(NamedTuple):
    """One run of one plan."""

    number: int
    plan: int
    time: float


class TrialRow(NamedTuple):
    """A stored trial, less its transcript."""

    number: int
    status: str
    score: float | None
    calls: int
    origin: str | None  # A digest of a remote suite's address and version, or of the name of the user's own agent.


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
        return ", ".join("NULL" if file.ADDED_IN.get(name, 1) > self.version else name for name in columns)

    @property
    def _trials_of_plan(self) -> str:
        """Before version 3 a plan named a key, and meant the latest trial under it."""
        latest = "(SELECT max(id) FROM trials WHERE key = planned.key)"
        named = self._select(["planned.trial"])
        return f"planned JOIN trials ON trials.id = coalesce({named}, {latest}) WHERE plan = ?1"

    def _inflate(self, data: bytes, dictionary: bytes = b"") -> bytes:
        try:
            return zlib.decompressobj(zdict=dictionary).decompress(data)
        except zlib.error as error:
            raise file.damaged(self.path, error) from None

    def find_plan(self, digest: str) -> int:
        """A plan's number, or 0 if it has never been started."""
        return self._all("SELECT coalesce(max(id), 0) FROM plans WHERE digest = ?", digest)[0][0]

    def add_plan(self, digest: str, design: Design) -> int:
        packed = zlib.compress(design.to_json().encode())
        return self._db.execute("INSERT INTO plans VALUES (NULL, ?, ?)", (digest, packed)).lastrowid or 0

    def put_in_plan(self, plan: int, places: Iterable[Place]) -> None:
        rows = ((plan, *place) for place in places)
        self._db.executemany("INSERT OR REPLACE INTO planned VALUES (?, ?, ?, ?, ?, '', ?)", rows)

    def take_from_plan(self, plan: int, positions: Iterable[int]) -> None:
        rows = ((plan, position) for position in positions)
        self._db.executemany("DELETE FROM planned WHERE plan = ? AND position = ?", rows)

    def plan_trials(self, plan: int) -> dict[int, TrialRow]:
        """By position."""
        columns = self._select(["position", *_TRIAL_ROW])
        batches = self._batches(f"SELECT {columns} FROM {self._trials_of_plan}", plan)
        return {position: TrialRow(*row) for batch in batches for position, *row in batch}

    def add_start(self, plan: int, unreplayed: int, note: Any) -> int:
        row = plan, time.time(), unreplayed, json.dumps(note)
        insert = "INSERT INTO starts (plan, started, scored, unreplayed, note) VALUES (?, ?, 0, ?, ?)"
        return self._db.execute(insert, row).lastrowid or 0

    def update_start(self, start: int, **columns: float | str) -> None:
        changes = ", ".join(f"{name} = ?" for name in columns)
        self._db.execute(f"UPDATE starts SET {changes} WHERE id = ?", (*columns.values(), start))

    def spending(self, work: str) -> tuple[float, Ending | None]:
        """The dollars that a piece of work has spent over all of its stops, and how it then ended, if it did."""
        rows = self._all("SELECT dollars, ending FROM spending WHERE work = ?", work) if self.version > 3 else []
        return rows[0] if rows else (0.0, None)

    def set_spending(self, work: str, dollars: float, ending: Ending | None = None) -> None:
        self._db.execute("INSERT OR REPLACE INTO spending VALUES (?, ?, ?)", (work, dollars, ending))

    def choices(self, suite: str) -> Any:
        """What a launcher last saved for this suite, or None."""
        has_table = self._all("SELECT 1 FROM sqlite_master WHERE name = 'choices'")
        rows = self._all("SELECT body FROM choices WHERE suite = ?", suite) if has_table else []
        return json.loads(rows[0][0]) if rows else None

    def set_choices(self, suite: str, choices: Any) -> None:
        """Their table is made here, so that a click does not upgrade an older file."""
        self._db.execute("CREATE TABLE IF NOT EXISTS choices (suite TEXT PRIMARY KEY, body TEXT NOT NULL)")
        self._db.execute("INSERT OR REPLACE INTO choices VALUES (?, ?)", (suite, json.dumps(choices)))

    def starts(self) -> dict[int, float]:
        """When each plan was last started, the latest first."""
        return dict(self._all("SELECT plan, max(started) FROM starts GROUP BY plan ORDER BY max(id) DESC"))

    def design(self, plan: int) -> Design:
        rows = self._all("SELECT design FROM plans WHERE id = ?", plan)
        if not rows:
            choices = ", ".join(map(str, sorted(self.starts()))) or "none"
            raise ValueError(f"{self.path or 'The study'} has no plan {plan!r}. Its plans are: {choices}.")
        (stored,) = rows[0]
        design = Design.from_json(stored if isinstance(stored, str) else self._inflate(stored))  # Text in version 1.
        columns = self._select(["started", "starts.unreplayed", "starts.note", "starts.conclusion"])
        last = self._all(f"SELECT {columns} FROM starts WHERE plan = ? ORDER BY id DESC LIMIT 1", plan)
        started, unreplayed, note, conclusion = last[0] if last else (None, 0, None, None)
        scorer = self._select(["starts.scorer"])
        known = self._all(f"SELECT {scorer} FROM starts WHERE plan = ? AND {scorer} NOT NULL ORDER BY id", plan)
        return dataclasses.replace(
            design,
            scorer_digests=json.loads(known[-1][0]) if known else {},
            last_run=started,
            unreplayed=unreplayed or 0,
            note=note and json.loads(note),
            conclusion=conclusion and json.loads(conclusion),
        )

    def latest_plan(self) -> int:
        """That of the latest start that scored a trial. Failing any, that of the latest start."""
        columns = self._select(["plan", "started", "starts.trials", "starts.scored"])
        starts, until = self._all(f"SELECT {columns} FROM starts ORDER BY id DESC"), math.inf
        for plan, started, to_do, scored in starts:
            if scored or (scored is None and self._old_start_counts(plan, started, until, to_do)):
                return plan
            until = started
        return starts[0][0] if starts else 0

    def _old_start_counts(self, plan: int, started: float, until: float, to_do: int | None) -> bool:
        """Whether a start from before version 3 scored a trial, or had none to do."""
        if to_do is None:  # Version 1 did not note them.
            to_do = self.design(plan).planned_trials - self.count_scored(plan)
        scored_one = f"SELECT 1 FROM {self._trials_of_plan} AND score NOT NULL AND finished BETWEEN ?2 AND ?3 LIMIT 1"
        return to_do == 0 or bool(self._all(scored_one, plan, started, until))

    def last_finished(self, plan: int) -> float | None:
        """When the plan's newest trial ended. A replay that finds no change makes no new one."""
        return self._all(f"SELECT max(finished) FROM {self._trials_of_plan}", plan)[0][0]

    def changes_since(self, plan: int) -> list[Start]:
        """The later runs whose replays came out otherwise, since a run last executed all of this plan's trials."""
        if self.version < 3:
            return []
        query = """
            WITH changed (id) AS (
                SELECT (SELECT max(id) FROM starts WHERE started <= finished) FROM trials WHERE diverged
                UNION
                SELECT min(starts.id) FROM starts JOIN plans AS new ON new.id = plan
                JOIN plans AS old ON old.digest = new.digest AND old.id < new.id GROUP BY plan
            )
            SELECT id, plan, started FROM starts WHERE id IN changed AND plan != ?1 AND id > (
                SELECT coalesce(max(id) FILTER (WHERE NOT unreplayed), min(id)) FROM starts WHERE plan = ?1
            ) ORDER BY id
        """
        return [Start(*row) for row in self._all(query, plan)]

    def count_scored(self, plan: int) -> int:
        return self._all(f"SELECT count(score) FROM {self._trials_of_plan}", plan)[0][0]

    def revision(self) -> tuple[int, int]:
        """It changes with every trial that joins a plan, and with every start and conclusion."""
        trials = "(SELECT coalesce(max(id), 0) FROM trials) + (SELECT count(*) FROM planned)"
        starts = f"(SELECT max(id) + count({self._select(['starts.conclusion'])}) FROM starts)"
        return self._all(f"SELECT {trials}, {starts}")[0]

    def count_keys(self) -> int:
        return self._all("SELECT count(DISTINCT key) FROM trials")[0][0]

    def rows(self, plan: int) -> Iterator[list[tuple[Any, ...]]]:
        """The plan's finished trials as ROW_COLUMNS, in batches, without their transcripts."""
        columns = self._select("trials.key" if name == "key" else name for name in ROW_COLUMNS)
        return self._batches(f"SELECT {columns} FROM {self._trials_of_plan}", plan)

    def add_trial(self, key: str, trial: Trial, preamble: str, origin: str | None, *, diverged: bool = False) -> int:
        """Return the row's number.

        Args:
            preamble: The JSON that its first request starts with.
            diverged: Whether a tool gave other results than in the stored trial that it replays.
        """
        row = {
            **{name: getattr(trial, name) for name in _TRIAL_COLUMNS},
            "errors": " ".join(trial.errors),
            "repairs": " ".join(trial.repairs),
            "error": trial.error and trial.error.encode(errors="replace").decode(),
            "reason": trial.reason and trial.reason.encode(errors="replace").decode(),
            "steps": len(trial.steps),
            "calls": sum(len(step["calls"]) for step in trial.steps),
            "key": key,
            "code": origin,
            "diverged": diverged,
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

    def remove_trials(self, numbers: Sequence[int]) -> None:
        for table, column in [("planned", "trial"), ("transcripts", "trial"), ("trials", "id")]:
            self._db.executemany(f"DELETE FROM {table} WHERE {column} = ?", ([number] for number in numbers))

    def find_trial(self, key: str, plan: int = 0) -> int:
        """The trial that a plan holds under a key, or else the latest."""
        in_plan = f"EXISTS (SELECT 1 FROM planned WHERE {self._select(['planned.trial'])} = id AND plan = ?)"
        rows = self._all(f"SELECT id FROM trials WHERE key = ? ORDER BY {in_plan} DESC, id DESC LIMIT 1", key, plan)
        if not rows:
            raise KeyError(f"No trial has the key {key!r}. Take one from results.trials['key'].")
        return rows[0][0]

    def trial(self, number: int) -> Trial:
        query = f"SELECT body, {self._select(_TRIAL_COLUMNS)} FROM trials JOIN transcripts ON trial = id WHERE id = ?"
        body, *values = self._all(query, number)[0]
        row = dict(zip(_TRIAL_COLUMNS, values, strict=True))
        row |= {name: math.nan for name in _NUMBERS if row[name] is None}
        row |= {"errors": row["errors"].split(), "repairs": row["repairs"].split()}
        return Trial(**row, **json.loads(self._inflate(body)))

    def preamble(self, number: int) -> dict[str, Any]:
        """What a trial's first request starts with."""
        query = "SELECT request FROM transcripts JOIN preambles ON preamble = id WHERE trial = ?"
        return json.loads(self._inflate(self._all(query, number)[0][0]))

    def trials_by_conversation(self) -> Iterator[tuple[str, TrialRow]]:
        """Every trial, the oldest first. Version 2 kept its conversation apart from its key."""
        conversation = f"coalesce({self._select(['conversation'])}, key)"
        for batch in self._batches(f"SELECT {conversation}, {self._select(_TRIAL_ROW)} FROM trials ORDER BY id"):
            yield from ((name, TrialRow(*row)) for name, *row in batch)

    def mean_usage(self, numbers: Iterable[int]) -> tuple[float, float] | None:
        """The mean steps and output tokens of those of these trials that have a score and a count, if any has."""
        (row,) = self._all(
            "SELECT avg(steps), avg(output_tokens) FROM trials WHERE output_tokens NOT NULL AND score NOT NULL "
            "AND id IN (SELECT value FROM json_each(?))",
            json.dumps(list(numbers)),
        )
        return row if row[0] else None

    def add_reply(self, conversation: str, request: str, reply: dict[str, Any]) -> None:
        packer = zlib.compressobj(zdict=_REPLY_DICTIONARY)
        body = packer.compress(json.dumps(reply, default=str).encode()) + packer.flush()
        row = bytes.fromhex(conversation), bytes.fromhex(request), body
        self._db.execute("INSERT INTO replies VALUES (?, ?, ?)", row)

    def replies(self, conversation: str) -> Replies:
        """The latest reply to each request, with its `number` in the file."""
        query = "SELECT rowid, request, body FROM replies WHERE conversation = ? ORDER BY rowid"
        return {
            request.hex(): {**json.loads(self._inflate(body, _REPLY_DICTIONARY)), "number": number}
            for number, request, body in self._all(query, bytes.fromhex(conversation))
        }

    def last_reply(self) -> int:
        return self._all("SELECT coalesce(max(rowid), 0) FROM replies")[0][0]

    def conversations(self) -> set[str]:
        """Those that have a reply."""
        rows = self._all("SELECT DISTINCT conversation FROM replies") if self.version > 1 else []
        return {conversation.hex() for (conversation,) in rows}
