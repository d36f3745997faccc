"""Opens the ledger, keeps its schema current, and hands out transactions and locks."""

import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Table, inspect, sql, text
from sqlalchemy.exc import DBAPIError, IntegrityError

from ragline.pipeline.ledger import tables
from ragline.pipeline.ledger.engine import postgresql, sqlite
from ragline.pipeline.system.locks import locked
from ragline.pipeline.system.retries import Backoff, every
from ragline.schemas.config import LedgerSettings
from ragline.schemas.errors import RaglineError, TransientError

P = ParamSpec("P")
T = TypeVar("T")
FILE_NAME = "ledger.db"
MIGRATIONS = Path(__file__).parent.with_name("migrations")
_CLAIM_SECONDS = 1.0  # `is_claimed` shares the lock for an instant, so `claim` waits before it gives up.
VERSION_INDEX = "sqlite_autoindex_alembic_version_1"  # It holds a second copy of the schema's version.


class Damaged(RaglineError):
    """SQLite met a page that it cannot read."""


class Ledger:
    """The open database. Threads may share it: each transaction and write lock belongs to one thread."""

    def __init__(self, settings: LedgerSettings, state: Path, create: bool) -> None:
        """Without `create`, a SQLite ledger that does not exist reads as an empty one and leaves no file."""
        self._state = state
        self._lock_owner = threading.local()  # Has `session` in the thread that holds the write lock.
        self._seen: os.stat_result | None = None  # The SQLite file, as it was at the last check.
        self._replaced = False
        self.file = None if settings.url else state / FILE_NAME
        if settings.url:
            self.engine = postgresql.connect(settings.url.get_secret_value())
            self.name = self.engine.url.set(query={}).render_as_string(hide_password=True)
            with self.explained():
                postgresql.refuse_transaction_pooler(self.engine, self.name)
        elif self.file and (create or self.file.exists()):
            self.engine, self.name = sqlite.connect(self.file), str(self.file)
            if sqlite.is_backup(self.file):
                self._accept_backup(self.file)
        else:
            self.engine, self.name = sqlite.in_memory(), "(none yet)"
            tables.metadata.create_all(self.engine)
            return
        with self.repairing():  # Reconcile cannot repair a ledger that it cannot open.
            self._migrate()
        self._seen = self.file.stat() if self.file else None

    @contextmanager
    def begin(self, busy_seconds: float | None = None) -> Iterator[Connection]:
        """A transaction. On PostgreSQL it uses the write lock's session, so it cannot outlive a lost lock.

        `busy_seconds` shortens the wait for another writer on SQLite.
        """
        session: Connection | None = getattr(self._lock_owner, "session", None)
        self._check_file()
        with self.explained():
            if session is None:
                with self.engine.begin() as db:
                    yield db.execution_options(busy_seconds=busy_seconds) if busy_seconds else db
            elif session.invalidated:
                raise TransientError(f"Lost the connection to the ledger {self.name}. Run the command again.")
            else:
                with session.begin():
                    yield session
        self._check_file()  # A commit to a file that was deleted meanwhile must not count as done.

    def query(self, call: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls one function of the ledger's tables, in a transaction of its own."""
        with self.begin() as db:
            return call(db, *args, **kwargs)

    def _check_file(self) -> None:
        """Raises if the file was deleted or replaced. SQLite would go on using it and lose the writes."""
        if not self.file or not self._seen:
            return
        try:
            found = self.file.stat()
        except FileNotFoundError:
            self._replaced = True
        else:
            written = (found.st_ctime_ns, found.st_size) != (self._seen.st_ctime_ns, self._seen.st_size)
            overwritten = written and (not found.st_size or sqlite.is_backup(self.file))
            if overwritten or not os.path.samestat(found, self._seen):
                self._replaced = True
            self._seen = found
        if self._replaced:
            raise TransientError(
                f"The ledger {self.name} was deleted or replaced while this process had it open, so this "
                f"process no longer uses it and must be restarted.\n{self.how_to_restore()}"
            )

    def _accept_backup(self, file: Path) -> None:
        """Turns a restored backup into the ledger. Raises if SQLite would apply the old ledger's log."""
        with locked(file):
            if not sqlite.is_backup(file):  # Another process has accepted it.
                return
            if Path(f"{file}-wal").exists():
                raise RaglineError(
                    f"A backup was copied to {file}, but {file}-wal still belongs to the ledger that it "
                    f"replaced, so it was not opened.\n{self.how_to_restore()}"
                )
            try:
                sqlite.clear_flag(file)
            except sqlite3.DatabaseError as error:
                raise RaglineError(f"Cannot write to the restored ledger {file}: {error}.") from error

    def how_to_restore(self) -> str:
        file = self.file
        step = f"delete {file}*, copy a backup to {file}" if file else "load a dump into the database"
        return f"To restore the ledger: stop every Ragline process, {step}, and run: ragline reconcile"

    @contextmanager
    def repairing(self) -> Iterator[None]:
        """Makes a `Damaged` error from this block advise a restore, since a reconcile cannot help."""
        try:
            yield
        except Damaged as error:
            raise RaglineError(
                f"Cannot use the ledger {self.name}: it is damaged beyond repair.\n{self.how_to_restore()}"
            ) from error

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Takes the write lock. Hold it for one short batch. A thread that has it may take it again."""
        if hasattr(self._lock_owner, "session"):
            yield
            return
        with ExitStack() as stack:
            if self.file:
                self._lock_owner.session = stack.enter_context(locked(self._state / "write"))
            else:
                stack.enter_context(self.explained())
                self._lock_owner.session = stack.enter_context(postgresql.locked(self.engine))
            stack.callback(delattr, self._lock_owner, "session")
            yield

    @contextmanager
    def claim(self, name: str, refusal: str) -> Iterator[None]:
        """Holds a named lock that shows that some work is running. If it is taken, raises `refusal`."""
        with ExitStack() as stack:
            if self.file:
                stack.enter_context(sqlite.claimed(self.file, name, _CLAIM_SECONDS, refusal))
            else:
                with self.explained():
                    stack.enter_context(postgresql.claimed(self.engine, name, _CLAIM_SECONDS, refusal))
            yield

    def is_claimed(self, name: str) -> bool:
        """Whether a claim is held. It ends when its process does."""
        return sqlite.is_claimed(self.file, name) if self.file else self.query(postgresql.is_claimed, name)

    def scrub(self) -> None:
        """Rewrites the database's files, so that the bytes of deleted rows leave the disk."""
        if not self.file:
            self.execute_alone("VACUUM FULL documents, former_texts, audit, blobs, vectors, pushed")
            return
        self.execute_alone("VACUUM")
        backoff = Backoff(every(0.01, sqlite.BUSY_SECONDS))
        with self.begin() as db:  # A checkpoint that a reader blocks returns 1 and does not raise.
            while db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                if not backoff.wait():
                    raise TransientError(
                        f"Another program is still reading the ledger {self.name}, so erased text may remain "
                        "in its write-ahead log. Run the command again when that program has finished."
                    )

    def execute_alone(self, statement: str, *values: str) -> None:
        """Runs a statement that cannot be part of a transaction, such as VACUUM."""
        self._check_file()
        with self.explained(), self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            db.exec_driver_sql(statement, values)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the database's errors into messages for a person."""
        try:
            yield
        except IntegrityError:
            raise
        except DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            code = getattr(error.orig, "sqlite_errorname", "")
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                message = f"The ledger {self.name} is damaged: {cause}. To repair it: ragline reconcile"
                raise Damaged(message) from error
            raise (TransientError if not self.file or code.startswith(sqlite.TRANSIENT) else RaglineError)(
                f"Cannot use the ledger {self.name}: {cause}. "
                "What was committed stays. Mend the cause and run the command again."
            ) from error

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        # Alembic takes 0.4 s to import, so the revisions are read from the files' names.
        known = sorted(file.name.partition("_")[0] for file in MIGRATIONS.glob("versions/[0-9]*.py"))
        try:
            current = self.query(_schema_version)
        except Damaged:
            current = self.query(_schema_version, f"INDEXED BY {VERSION_INDEX}")
        if current == known[-1]:
            return
        if current and current > known[-1]:
            raise RaglineError(
                f"The ledger {self.name} was written by a newer Ragline (schema {current}; "
                f"this release knows up to {known[-1]}). Nothing was changed. Upgrade Ragline."
            )
        if current and current not in known:
            raise RaglineError(
                f"The ledger {self.name} was written by an unreleased Ragline (schema {current}) and cannot "
                "be migrated. Nothing was changed. Use that version, or sync into a new ledger and index."
            )
        from alembic import command
        from alembic.config import Config

        with self.writing(), self.begin() as db:
            if self.file:
                db.exec_driver_sql("BEGIN IMMEDIATE")  # sqlite3 opens no transaction for DDL by itself.
            config = Config(attributes={"connection": db})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            if _schema_version(db):  # It is read again, since another process may have created the ledger.
                command.upgrade(config, "head")
            else:
                tables.create(db)
                command.stamp(config, "head")


def _schema_version(db: Connection, hint: str = "") -> str | None:
    query = text(f"SELECT version_num FROM alembic_version {hint}")
    return db.scalar(query) if inspect(db).has_table("alembic_version") else None


def insert_into(db: Connection, table: Table) -> Any:
    """The dialect's own INSERT, which has ON CONFLICT. SQLite's and PostgreSQL's have the same methods."""
    return import_module(f"sqlalchemy.dialects.{db.dialect.name}").insert(table)


def upsert(db: Connection, table: Table, rows: Sequence[dict[str, Any]], overwrite: bool = True) -> None:
    if not rows:
        return
    statement = insert_into(db, table)
    if overwrite:
        changes = {name: statement.excluded[name] for name in rows[0] if not table.c[name].primary_key}
        db.execute(statement.on_conflict_do_update(index_elements=table.primary_key, set_=changes), rows)
    else:
        db.execute(statement.on_conflict_do_nothing(), rows)


def batched(items: Sequence[T], size: int = 5000) -> Iterator[Sequence[T]]:
    """Splits items into batches. The default size keeps an IN list within both databases' limits."""
    return (items[start : start + size] for start in range(0, len(items), size))


def select_in(
    db: Connection, query: sql.Select[*tuple[Any, ...]], column: sql.ColumnElement[T], values: Collection[T]
) -> Iterator[Any]:
    """Yields the rows of a query whose column has one of these values, however many values there are."""
    for batch in batched(list(values)):
        yield from db.execute(query.where(column.in_(batch)))


def execute_in(
    db: Connection, statement: sql.Update | sql.Delete, column: sql.ColumnElement[T], values: Collection[T]
) -> int:
    """Updates or deletes the rows whose column has one of these values, and returns how many it changed."""
    return sum(db.execute(statement.where(column.in_(batch))).rowcount for batch in batched(list(values)))
