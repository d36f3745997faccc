"""Reads and flags a SQLite ledger's file, such as a backup, without its log and without migrating it."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ragline.schemas.ledger import OwnerMark

BACKUP = "backup"  # The operation's name in the record of runs.
_BACKUP_FLAG = 0x52474C42  # A backup's `application_id`, until it is restored.


class Summary(NamedTuple):
    mark: OwnerMark
    begun_at: float  # When its first generation was made. Every copy of one ledger has the same time.
    last_run_at: float | None
    last_backup_at: float | None


def summary(file: Path) -> Summary | None:
    """Which ledger the file holds, and how recent it is. None if it is no ledger or has indexed nothing."""
    try:
        with closing(_read_only(file)) as db:
            first = db.execute("SELECT created_at FROM generations ORDER BY id").fetchone()
            identity = db.execute("SELECT id, commits FROM identity").fetchone()
            times = "SELECT max(started_at), max(CASE operation WHEN ? THEN started_at END) FROM runs"
            run_at, backup_at = db.execute(times, [BACKUP]).fetchone()
    except sqlite3.DatabaseError:
        return None
    return Summary(OwnerMark(*identity or ("", 0)), first[0], run_at, backup_at) if first else None


def flag_as_backup(file: Path, run: int | None) -> None:
    """Flags a copy as a backup. In the copy, it also marks the run that is making it as done."""
    with closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.execute(f"PRAGMA application_id = {_BACKUP_FLAG}")
        db.execute("UPDATE runs SET outcome = 'done' WHERE id = ?", [run])


def is_backup(file: Path) -> bool:
    """Reads the flag through SQLite, since closing a handle of our own would drop this process's locks."""
    try:
        with closing(_read_only(file)) as db:
            return bool(db.execute("PRAGMA application_id").fetchone()[0] == _BACKUP_FLAG)
    except sqlite3.DatabaseError:
        return False


def clear_flag(file: Path) -> None:
    with closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.execute("PRAGMA application_id = 0")


def _read_only(file: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
