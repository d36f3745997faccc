"""Connects to a SQLite ledger and takes its claims. Reads and flags a backup's file without migrating it."""

import fcntl
import sqlite3
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from sqlalchemy import URL, Engine, ExceptionContext, QueuePool, create_engine, event

from ragline.pipeline.system.locks import locked
from ragline.pipeline.system.retries import Backoff, every
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import OwnerMark

BUSY_SECONDS = 60  # How long a statement waits for another connection.
_BUSY = ("SQLITE_BUSY", "SQLITE_LOCKED")
# A full disk can show as any of the last three, depending on which file SQLite could not grow or create.
TRANSIENT = (*_BUSY, "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")
BACKUP = "backup"  # The operation's name in the record of runs.
_BACKUP_FLAG = 0x52474C42  # A backup's `application_id`, until it is restored.


def in_memory() -> Engine:
    """An empty database in memory. All of the pool's connections share it, so any thread can read it."""
    url = f"sqlite:///file:{uuid.uuid4().hex}?mode=memory&cache=shared&uri=true"
    return create_engine(url, poolclass=QueuePool, connect_args={"check_same_thread": False})


def connect(file: Path) -> Engine:
    url = URL.create("sqlite", database=str(file))
    # With a limit on connections, writers that wait would leave none for readers.
    engine = create_engine(url, connect_args={"timeout": BUSY_SECONDS}, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def set_up(connection: Any, _: object) -> None:
        if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
            with locked(file):  # The switch fails at once, without waiting, if two make it together.
                connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA busy_timeout = 100")  # `_wait_while_busy` does the rest of the waiting.

    @event.listens_for(engine, "handle_error")
    def roll_back_after_ctrl_c(context: ExceptionContext) -> None:
        # SQLAlchemy would close the connection without a rollback. SQLite then keeps the transaction open
        # for as long as the interrupted cursor lives, and the traceback keeps that cursor alive.
        if not isinstance(context.original_exception, Exception):
            context.is_disconnect = False

    event.listen(engine, "do_execute", partial(_wait_while_busy, sqlite3.Cursor.execute))
    event.listen(engine, "do_executemany", partial(_wait_while_busy, sqlite3.Cursor.executemany))
    return engine


def _wait_while_busy(run: Callable[..., object], cursor: Any, query: str, values: Any, context: Any) -> bool:
    """Retries a statement while SQLite is busy, and returns True to tell SQLAlchemy that it has run.

    The waiting is done in Python, because Ctrl-C cannot interrupt SQLite's own wait.
    """
    backoff = Backoff(every(0.005, context.execution_options.get("busy_seconds", BUSY_SECONDS)))
    while True:
        try:
            run(cursor, query, values)
            return True
        except sqlite3.OperationalError as error:
            code = getattr(error, "sqlite_errorname", "")
            # A transaction that has read an outdated snapshot can never write, however long it waits.
            if not code.startswith(_BUSY) or code == "SQLITE_BUSY_SNAPSHOT" or not backoff.wait():
                raise


def claimed(file: Path, name: str, seconds: float, refusal: str) -> AbstractContextManager[object]:
    try:
        return FileLock(file.with_name(f"{name}.lock")).acquire(seconds)
    except Timeout:
        raise RaglineError(refusal) from None


def is_claimed(file: Path, name: str) -> bool:
    with suppress(FileNotFoundError), file.with_name(f"{name}.lock").open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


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
