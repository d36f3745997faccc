"""A consistent copy of a SQLite ledger, from which all else can be restored."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from ragline.pipeline.converge.generations import require_live
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import records, runs
from ragline.pipeline.ledger.engine import sqlite
from ragline.schemas.errors import RaglineError, TransientError


def backup(kb: KnowledgeBase, file: Path) -> None:
    """Safe beside a running sync. An earlier backup is replaced only by a whole one with all its history."""
    if not kb.ledger.file:
        raise RaglineError("This ledger is on PostgreSQL. Back it up with pg_dump.")
    require_live(kb)
    if file.is_dir() or not file.absolute().parent.is_dir():
        raise RaglineError(f"Cannot write {file}: name a file in a folder that exists.")
    if file.exists() and file.stat().st_size:
        _check_replaceable(kb, file)
    started = time.time()

    def record(run: int | None, outcome: str) -> int | None:
        # A ledger on a full disk can still be backed up.
        with suppress(TransientError), kb.ledger.begin() as db:
            return runs.save(db, run, sqlite.BACKUP, started, outcome, {})
        return None

    run, outcome = record(None, runs.UNFINISHED), "failed"
    try:
        with tempfile.TemporaryDirectory(dir=file.absolute().parent, prefix=".backup-") as folder:
            copy = Path(folder, "ledger")
            kb.ledger.execute_alone("VACUUM INTO ?", str(copy))
            sqlite.flag_as_backup(copy, run)
            copy.chmod(0o600)
            with copy.open("rb") as stream:
                os.fsync(stream.fileno())
            copy.replace(file)
        outcome = "done"
    finally:
        if run:
            record(run, outcome)


def _check_replaceable(kb: KnowledgeBase, file: Path) -> None:
    with file.open("rb") as stream:
        # A ledger that has been in use is in WAL mode, which byte 18 of the header shows.
        earlier = sqlite.summary(file) if stream.read(19)[18:] == b"\1" else None
    with kb.ledger.begin() as db:
        begun_at = records.generations(db)[0].created_at
        covered = earlier and records.has_history_of(db, earlier)
    if not earlier:
        problem = "exists and is no earlier backup"
    elif earlier.begun_at != begun_at:  # The ids would not tell, since an adoption changes the id.
        problem = "is the backup of another ledger"
    elif not covered:
        problem = "is a backup of a newer copy of this ledger, with history that this one lacks"
    else:
        return
    raise RaglineError(f"{file} {problem}, so it was left as it is. Name another file.")
