"""The study file: one SQLite database. docs/study-file.md describes its tables."""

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
from typing import Any

from filelock import FileLock, Timeout

FORMAT_VERSION = 1
APPLICATION_ID = 0x43524E42  # "CRNB"
SCORED = ("ok", "max_steps", "context_overflow")

_TABLES = """
CREATE TABLE preambles (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, request BLOB NOT NULL);
CREATE TABLE trials (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, score REAL, status TEXT NOT NULL, steps INTEGER NOT NULL,
    calls INTEGER NOT NULL, errors TEXT NOT NULL, repairs TEXT NOT NULL, input_tokens INTEGER, output_tokens INTEGER,
    cost REAL, seconds REAL NOT NULL, error TEXT, finished REAL NOT NULL
);
CREATE INDEX trials_by_key ON trials (key);
CREATE TABLE transcripts (
    trial INTEGER PRIMARY KEY REFERENCES trials, preamble INTEGER NOT NULL REFERENCES preambles, body BLOB NOT NULL
);
CREATE TABLE plans (id INTEGER PRIMARY KEY, digest TEXT NOT NULL, design TEXT NOT NULL);
CREATE TABLE planned (
    plan INTEGER REFERENCES plans, position INTEGER, condition INTEGER NOT NULL, task INTEGER NOT NULL,
    repeat INTEGER NOT NULL, key TEXT NOT NULL, PRIMARY KEY (plan, position)
) WITHOUT ROWID;
CREATE TABLE starts (id INTEGER PRIMARY KEY, plan INTEGER NOT NULL REFERENCES plans, started REAL NOT NULL);
"""
_LATEST = "(SELECT max(id) FROM trials WHERE key = {})"
ROW_COLUMNS = (
    "condition", "task", "repeat", "key", "score", "status", "steps", "calls", "errors", "repairs", "input_tokens",
    "output_tokens", "cost", "seconds", "error",
)  # fmt: skip


@dataclass
class Trial:
    """One repeat of one task in one condition."""

    status: str = "ok"
    score: float = math.nan
    error: str | None = None  # Why it has no score, or why it overflowed.
    errors: list[str] = field(default_factory=list)  # The kind of each of the agent's failures.
    repairs: list[str] = field(default_factory=list)
    input_tokens: float = math.nan
    output_tokens: float = math.nan
    cost: float = math.nan
    seconds: float = 0.0
    prompt: list[dict[str, Any]] = field(default_factory=list)
    steps: list[dict[str, Any]] = field(default_factory=list)
    answer: str = ""
    ended: bool = False  # By the agent, and not by the step limit.


def _pack(value: Any) -> bytes:
    return zlib.compress(json.dumps(value, default=str).encode())


def _unpack(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))


class Store:
    """Reads a study file, or with `write=True` makes or extends it. With no path it lives in memory."""

    def __init__(self, path: str | os.PathLike[str] | None, *, write: bool = False) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()
        self._mutex = threading.RLock()  # Results in memory are read while the run writes.
        self._preambles: dict[str, int] = {}
        self._writer: FileLock | None = None
        if self.path is None:
            self._db = sqlite3.connect(":memory:", check_same_thread=False)
            self._create()
        elif write:
            self._open_to_write(self.path)
        elif not self._connect(self.path):
            raise ValueError(f"{self.path} is no study file: it is empty. Give the path of a study that has run.")

    def _connect(self, path: Path) -> bool:
        """Open an existing file, and return whether it has its tables. Anything else is refused untouched."""
        if not path.exists():
            raise FileNotFoundError(f"No study file {path}. Give the path of a study that has run.")
        advice = "Give the path of a study, or for a new study a path that is free."
        try:
            self._db = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, check_same_thread=False, timeout=30)
            application, version, tables = self._db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            ).fetchone()
        except sqlite3.Error as error:
            raise ValueError(f"{path} is no study file ({error}). {advice}") from None
        if application == APPLICATION_ID and version <= FORMAT_VERSION:
            return True
        self._db.close()
        if application == APPLICATION_ID:
            raise ValueError(
                f"{path} has format version {version}, from a newer corral_nb; this one reads up to "
                f"{FORMAT_VERSION}. Upgrade corral_nb."
            )
        if tables or application or version or 0 < path.stat().st_size < 512:  # SQLite takes one byte for empty.
            raise ValueError(f"{path} is no study file, but something else. {advice}")
        return False

    def _open_to_write(self, path: Path) -> None:
        if path.exists() and self._connect(path):
            self._db.close()
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            # The system frees this lock when its process dies.
            writer = FileLock(f"{path}.lock", thread_local=False)
            try:
                writer.acquire(timeout=0)
            except Timeout:
                raise RuntimeError(
                    f"Another run is writing {path}. Wait for it, stop it, or use another path."
                ) from None
            self._writer = writer
            self._db = sqlite3.connect(path, check_same_thread=False, timeout=30)
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            if not self._db.execute("PRAGMA application_id").fetchone()[0]:
                self._create()

    def _create(self) -> None:
        pragmas = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
        self._db.executescript(f"BEGIN; {_TABLES} {pragmas} COMMIT")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._mutex:
                yield
        except (sqlite3.Error, OSError) as error:
            self._preambles.clear()
            raise OSError(
                f"Could not write {self.path}: {error}. Finished trials are kept. If the disk is full, free some "
                "space; then run again to finish the rest."
            ) from error

    def close(self) -> None:
        if self.path is None:
            return
        with self._mutex:
            if self._writer:  # Fold the log back in, so that the study is one file and opens on a read-only disk.
                with contextlib.suppress(sqlite3.Error):
                    self._db.executescript("PRAGMA busy_timeout = 500; PRAGMA journal_mode = DELETE")
            self._db.close()
            if self._writer:
                self._writer.release()
                self._writer = None

    def reader(self) -> contextlib.closing[Store]:
        """A connection of its own, which outlives this one."""
        return contextlib.closing(self if self.path is None else Store(self.path))

    def find_plan(self, digest: str) -> int:
        """A plan's number, or 0 if it has never been started."""
        return self._one("SELECT coalesce(max(id), 0) FROM plans WHERE digest = ?", digest)[0]

    def record_plan(self, design: dict[str, Any], digest: str, rows: Iterable[tuple[int, int, int, str]]) -> int:
        """Note a start. `rows` is (condition, task, repeat, key), and is read only if the plan is new."""
        with self._writing(), self._db:
            if not (plan := self.find_plan(digest)):
                self._db.execute("INSERT INTO plans VALUES (NULL, ?, ?)", (digest, json.dumps(design)))
                plan = self.find_plan(digest)
                numbered = ((plan, position, *row) for position, row in enumerate(rows))
                self._db.executemany("INSERT INTO planned VALUES (?, ?, ?, ?, ?, ?)", numbered)
            self._db.execute("INSERT INTO starts VALUES (NULL, ?, ?)", (plan, time.time()))
        return plan

    def add(self, key: str, trial: Trial, preamble: str) -> None:
        """Append a trial, in one transaction. `preamble` is the JSON that its first request starts with."""
        calls = sum(len(step["calls"]) for step in trial.steps)
        error = trial.error and trial.error.encode(errors="replace").decode()
        row = (
            key, trial.score, trial.status, len(trial.steps), calls, " ".join(trial.errors), " ".join(trial.repairs),
            trial.input_tokens, trial.output_tokens, trial.cost, trial.seconds, error, time.time(),
        )  # fmt: skip
        body = _pack({name: getattr(trial, name) for name in ("prompt", "steps", "answer", "ended")})
        with self._writing(), self._db:
            number = self._db.execute(f"INSERT INTO trials VALUES (NULL{', ?' * len(row)})", row).lastrowid
            self._db.execute("INSERT INTO transcripts VALUES (?, ?, ?)", (number, self._preamble(preamble), body))

    def _preamble(self, text: str) -> int:
        if text not in self._preambles:
            digest = hashlib.sha256(text.encode()).hexdigest()
            self._db.execute(
                "INSERT OR IGNORE INTO preambles VALUES (NULL, ?, ?)", (digest, zlib.compress(text.encode()))
            )
            self._preambles[text] = self._one("SELECT id FROM preambles WHERE digest = ?", digest)[0]
        return self._preambles[text]

    def _one(self, query: str, *values: Any) -> Any:
        with self._mutex:
            return self._db.execute(query, values).fetchone()

    def status(self, key: str) -> str | None:
        row = self._one("SELECT status FROM trials WHERE key = ? ORDER BY id DESC", key)
        return row[0] if row else None

    def trial(self, key: str) -> tuple[Trial, dict[str, Any]]:
        """The latest trial under a key, and the preamble of its first request."""
        row = self._one(
            "SELECT status, score, error, errors, repairs, input_tokens, output_tokens, cost, seconds, body, request "
            "FROM trials JOIN transcripts ON trial = trials.id JOIN preambles ON preamble = preambles.id "
            f"WHERE trials.id = {_LATEST.format('?')}",
            key,
        )
        if row is None:
            raise KeyError(f"No trial has the key {key!r}. Take one from results.trials['key'].")
        status, score, error, errors, repairs, *usage, body, preamble = row
        score, *usage = (math.nan if value is None else value for value in (score, *usage))
        columns: Any = (status, score, error, errors.split(), repairs.split(), *usage)
        return Trial(*columns, **_unpack(body)), _unpack(preamble)

    def design(self, plan: int | None = None) -> tuple[int, dict[str, Any]]:
        """A plan's number and design; by default those of the latest start."""
        latest = "SELECT plan FROM starts ORDER BY id DESC LIMIT 1"
        row = self._one(f"SELECT id, design FROM plans WHERE id = coalesce(?, ({latest}))", plan)
        return (row[0], json.loads(row[1])) if row else (0, {})

    def rows(self, plan: int) -> Iterator[list[tuple[Any, ...]]]:
        """The plan's finished trials as ROW_COLUMNS, in batches, without their transcripts."""
        spelt = {"key": "planned.key", "error": "coalesce(error, '')"}
        columns = ", ".join(spelt.get(name, name) for name in ROW_COLUMNS)
        query = f"SELECT {columns} FROM planned JOIN trials ON id = {_LATEST.format('planned.key')} WHERE plan = ?"
        with self._mutex:
            cursor = self._db.execute(query, (plan,))
            while batch := cursor.fetchmany(2000):
                yield batch

    def count_keys(self) -> int:
        return self._one("SELECT count(DISTINCT key) FROM trials")[0]

    def mean_usage(self, keys: Iterable[str]) -> tuple[float, float] | None:
        """The mean steps and output tokens of these trials, if any has them."""
        row = self._one(
            "SELECT avg(steps), avg(output_tokens) FROM trials WHERE output_tokens IS NOT NULL "
            "AND score IS NOT NULL AND key IN (SELECT value FROM json_each(?))",
            json.dumps(list(keys)),
        )
        return row if row[0] else None
