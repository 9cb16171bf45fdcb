"""Open, lock, make and migrate the SQLite file of a study. docs/study-file.md describes its tables."""

from __future__ import annotations

import contextlib
import errno
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

APPLICATION_ID = 0x43524E42  # "CRNB"
BUSY_SECONDS = 60
# The version that added each column. An older file is read as it is, with NULL for these.
ADDED_IN = {
    **dict.fromkeys(["conversation", "code", "cached_tokens", "reasoning_tokens", "reason"], 2),
    "starts.trials": 2,
    **dict.fromkeys(["starts.conclusion", "starts.scorer"], 4),
    **dict.fromkeys(["planned.trial", "starts.scored", "starts.unreplayed", "starts.note"], 3),
}

# Each makes the next version from the one before. A new file goes through them all, so there is one way to each.
_MIGRATIONS = (
    f"""
    CREATE TABLE preambles (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, request BLOB NOT NULL);
    CREATE TABLE trials (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL, score REAL, status TEXT NOT NULL, steps INTEGER NOT NULL,
        calls INTEGER NOT NULL, errors TEXT NOT NULL, repairs TEXT NOT NULL, input_tokens INTEGER,
        output_tokens INTEGER, cost REAL, seconds REAL NOT NULL, error TEXT, finished REAL NOT NULL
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
    PRAGMA application_id = {APPLICATION_ID};
    """,
    """
    ALTER TABLE trials ADD COLUMN conversation TEXT;
    ALTER TABLE trials ADD COLUMN code TEXT;
    ALTER TABLE trials ADD COLUMN cached_tokens INTEGER;
    ALTER TABLE trials ADD COLUMN reasoning_tokens INTEGER;
    ALTER TABLE trials ADD COLUMN reason TEXT;
    ALTER TABLE trials ADD COLUMN diverged INTEGER;
    ALTER TABLE starts ADD COLUMN trials INTEGER;
    CREATE TABLE replies (conversation BLOB NOT NULL, request BLOB NOT NULL, body BLOB NOT NULL);
    CREATE INDEX replies_by_conversation ON replies (conversation);
    """,
    """
    ALTER TABLE planned ADD COLUMN trial INTEGER REFERENCES trials;
    CREATE INDEX planned_by_trial ON planned (trial);
    ALTER TABLE starts ADD COLUMN scored INTEGER;
    ALTER TABLE starts ADD COLUMN unreplayed INTEGER;
    ALTER TABLE starts ADD COLUMN cost REAL;
    ALTER TABLE starts ADD COLUMN note TEXT;
    """,
    """
    ALTER TABLE starts ADD COLUMN scorer TEXT;
    ALTER TABLE starts ADD COLUMN conclusion TEXT;
    CREATE TABLE spending (work TEXT PRIMARY KEY, dollars REAL NOT NULL, ending TEXT) WITHOUT ROWID;
    """,
)
FORMAT_VERSION = len(_MIGRATIONS)
_ADVICE = "Give the path of a study, or for a new study a path that is free."


def connect(path: Path) -> tuple[sqlite3.Connection, int]:
    """An existing file and its version, which is 0 if it is empty. Anything else is refused untouched."""
    if not path.exists():
        raise FileNotFoundError(f"No study file {path}. Give the path of a study that has run.")
    try:
        db, (application, version, tables) = _open(path)
    except sqlite3.Error as error:
        if _code(error) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN):
            raise ValueError(f"{path} is no study file, or may not be read ({error}). {_ADVICE}") from None
        raise explain(error, path) from error
    is_empty = not (tables or application or version or 0 < path.stat().st_size < 512)  # SQLite takes a byte for empty.
    if is_empty or (application == APPLICATION_ID and version <= FORMAT_VERSION):
        return db, version
    db.close()
    if application == APPLICATION_ID:
        raise ValueError(
            f"{path} has format version {version}, from a newer corral_nb; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade corral_nb."
        )
    raise ValueError(f"{path} is no study file, but something else. {_ADVICE}")


def _open(path: Path, mode: str = "mode=rw") -> tuple[sqlite3.Connection, tuple[int, int, int]]:
    # SQLite takes no host's name in a URI, so a network share's becomes the start of the path.
    uri = re.sub(r"^file://(?!/)", "file:////", path.as_uri())
    # Readers too ask for "rw", so that they can undo the transaction that a kill cut short.
    db = sqlite3.connect(f"{uri}?{mode}", uri=True, check_same_thread=False, timeout=BUSY_SECONDS)
    header = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    try:
        return db, db.execute(header).fetchone()
    except sqlite3.Error as error:
        db.close()
        # Version 1 may be marked as having a log. With no log beside it the file is whole, and needs no writing.
        if error.sqlite_errorname == "SQLITE_READONLY_DIRECTORY" and not Path(f"{path}-wal").exists():
            return _open(path, "immutable=1")
        raise


def lock(path: Path) -> FileLock:
    """The right to write. The system frees it when its process dies."""
    writer = FileLock(f"{path}.lock", thread_local=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        writer.acquire(timeout=0)
        if not path.exists():
            path.touch()
    except Timeout:
        raise RuntimeError(f"Another run is writing {path}. Wait for it, stop it, or use another path.") from None
    except OSError as error:
        raise explain(error, path) from error
    return writer


def migrate(db: sqlite3.Connection, version: int) -> None:
    # No write-ahead log: it rests on locks that a process loses when it copies the file, and needs a writable folder.
    db.executescript("PRAGMA journal_mode = DELETE; PRAGMA synchronous = NORMAL")
    if version < FORMAT_VERSION:
        db.executescript(f"BEGIN; {''.join(_MIGRATIONS[version:])} PRAGMA user_version = {FORMAT_VERSION}; COMMIT")


def check(db: sqlite3.Connection, path: Path | None) -> None:
    """Damage can hide rows without an error, and writing can spread it."""
    with explained(path):
        (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise damaged(path, verdict.splitlines()[-1])


@contextlib.contextmanager
def explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise explain(error, path) from error


def explain(error: sqlite3.Error | OSError, path: Path | None) -> Exception:
    code = _code(error)
    if code == sqlite3.SQLITE_CORRUPT:
        return damaged(path, error)
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        cure = "Another program holds it. Close that, and run again."
    elif code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN) or (
        getattr(error, "errno", None) in (errno.EACCES, errno.EPERM, errno.EROFS)
    ):
        cure = "It or its folder is read-only. Copy it, with any -journal or -wal file, to a folder of yours."
    else:
        cure = "Check the path. If the disk is full, free some space; then run again to finish the rest."
    return OSError(f"Could not use {path}: {error}. Finished trials are kept. {cure}")


def damaged(path: Path | None, sign: object) -> ValueError:
    return ValueError(
        f"{path} is damaged ({sign}). Restore it from a copy, or give the study a new path. "
        "SQLite's .recover command can rescue the rows that are whole."
    )


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
