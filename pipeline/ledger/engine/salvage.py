"""Finds the damaged pages of a SQLite ledger, and rewrites their tables with the rows that can be read."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from ragline.pipeline.ledger.engine.database import VERSION_INDEX, Ledger
from ragline.pipeline.ledger.tables import metadata
from ragline.schemas.errors import RaglineError, TransientError

# Rows that these tables lose can be made again, or are not needed.
_EXPENDABLE = ("blobs", "vectors", "placements", "runs", "deliveries")
_VERSION = "alembic_version"
_FREE_PAGES = "the list of free pages"


def damaged_tables(ledger: Ledger) -> list[str]:
    if not ledger.file or not ledger.file.exists():
        return []
    with _connected(ledger) as db:
        if _passes(db, "PRAGMA quick_check(1)"):
            return []
        tables = [*metadata.tables, _VERSION]
        damaged = [name for name in tables if not _passes(db, f"PRAGMA quick_check('{name}')")]
        return damaged or [_FREE_PAGES]


def rewrite(ledger: Ledger, tables: Sequence[str]) -> str | None:
    """Rewrites these tables. If one has lost irreplaceable rows, returns its name and changes nothing."""
    # SQLite lets no transaction write once it has met damage, so another connection does the reading.
    with ledger.writing(), _connected(ledger) as reader, _connected(ledger) as db:
        db.execute("BEGIN IMMEDIATE")
        for table in (name for name in tables if name != _FREE_PAGES):
            schema = "FROM sqlite_master WHERE tbl_name = ?"
            statements = db.execute(f"SELECT sql {schema} AND sql NOT NULL ORDER BY type DESC", [table])
            creation = [sql for (sql,) in statements]
            # DROP TABLE would read the damaged pages. So only the schema entry goes, and VACUUM frees them.
            [version] = db.execute("PRAGMA schema_version").fetchone()
            db.execute("PRAGMA writable_schema = ON")
            db.execute(f"DELETE {schema}", [table])
            db.execute(f"PRAGMA schema_version = {version + 1}")
            db.execute("PRAGMA writable_schema = RESET")
            for statement in creation:
                db.execute(statement)
            for row in _rows(reader, table):
                if row:
                    db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
                elif table not in _EXPENDABLE:
                    return table
        db.execute("COMMIT")
    with ledger.writing():
        ledger.scrub()
    return None


def _rows(db: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...] | None]:
    """Yields each row, or None for a lost one. The indexes may list rows that a damaged table cannot."""
    if table == _VERSION:  # Its index holds the whole row.
        with suppress(sqlite3.DatabaseError):
            yield db.execute(f"SELECT version_num FROM {table} INDEXED BY {VERSION_INDEX}").fetchone()
            return
    indexes = [row[1] for row in db.execute(f"PRAGMA index_list({table})") if not row[4]]  # Not partial.
    rowids: set[int] = set()
    complete = False
    for path in ("NOT INDEXED", *(f"INDEXED BY {name}" for name in indexes)):
        with suppress(sqlite3.DatabaseError):
            for (rowid,) in db.execute(f"SELECT rowid FROM {table} {path}"):
                rowids.add(rowid)
            complete = True
    if not complete:
        yield None
    for rowid in sorted(rowids):
        try:
            yield db.execute(f"SELECT * FROM {table} WHERE rowid = ?", [rowid]).fetchone()
        except sqlite3.DatabaseError:
            yield None


def _passes(db: sqlite3.Connection, check: str) -> bool:
    try:
        return bool(db.execute(check).fetchall() == [("ok",)])
    except sqlite3.OperationalError:  # A busy or unreachable file is not a damaged one.
        raise
    except sqlite3.DatabaseError:
        return False


@contextmanager
def _connected(ledger: Ledger) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(str(ledger.file), timeout=60, isolation_level=None)) as db:
            yield db
    except sqlite3.OperationalError as error:  # It is busy or its disk is full, so a restore would not help.
        raise TransientError(f"Cannot check or repair the ledger {ledger.name}: {error}.") from error
    except sqlite3.DatabaseError as error:
        raise RaglineError(
            f"Cannot check or repair the ledger {ledger.name}: {error}.\n{ledger.how_to_restore()}"
        ) from error
