"""SQLite's write lock, Ctrl-C in the middle of a transaction, a full disk, and a file that is replaced."""

import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from sqlalchemy import Engine, event, text

from ragline.pipeline.ledger import records
from ragline.pipeline.ledger.engine import database, sqlite
from ragline.schemas.config import LedgerSettings
from ragline.schemas.errors import TransientError
from tests.http.running import Server


@pytest.fixture(autouse=True)
def indexed(home):
    home.write("a.md", "Some text.")
    home.sync()


@contextmanager
def another_program(home, *statements):
    file = home.root / ".ragline" / "ledger.db"
    with closing(sqlite3.connect(file, isolation_level=None, check_same_thread=False)) as db:
        for statement in statements:
            db.execute(statement).fetchall()
        yield db


def test_a_ledger_that_stays_busy_is_a_transient_error(home, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0)
    busy = pytest.raises(TransientError, match="locked")
    with another_program(home, "BEGIN IMMEDIATE"), home.open() as kb, busy, kb.ledger.begin() as db:
        db.execute(text("DELETE FROM runs"))


def test_a_writer_waits_until_the_ledger_is_free(home):
    home.write("b.md", "More text.")
    with another_program(home, "BEGIN IMMEDIATE") as other:
        threading.Timer(0.5, other.rollback).start()
        assert home.sync()["documents"]["added"] == 1
    assert len(home.json("status")["runs"]) == 2


def test_readers_get_a_connection_however_many_writers_wait(home):
    with home.open() as kb, ExitStack() as stack:
        connections = [stack.enter_context(kb.ledger.begin()) for _ in range(20)]
        assert connections[-1].scalar(text("SELECT count(*) FROM documents")) == 1


def test_a_scrub_that_a_reader_holds_up_says_so(home, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0)
    held_up = pytest.raises(TransientError, match="still reading")
    with another_program(home, "BEGIN", "SELECT * FROM runs"), home.open() as kb, held_up:
        kb.ledger.scrub()


def test_ctrl_c_inside_a_write_ends_its_transaction(home, monkeypatch):
    def interrupt(db, cursor, statement, *_):
        if statement.startswith("INSERT INTO placements"):
            raise KeyboardInterrupt

    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 2)
    home.write("b.md", "More text.")
    event.listen(Engine, "after_cursor_execute", interrupt)
    try:
        home.run("sync", status=130)
    finally:
        event.remove(Engine, "after_cursor_execute", interrupt)
    assert home.json("status")["runs"][0]["outcome"] == "stopped"


def test_ctrl_c_ends_the_wait_for_a_busy_ledger(home, monkeypatch):
    """If either the sync or the record of its end went on waiting, it would outlast the other program."""
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 600)
    with another_program(home, "BEGIN IMMEDIATE") as other:
        (giving_up := threading.Timer(60, other.rollback)).start()
        threading.Timer(1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        home.run("sync", status=130)
        giving_up.cancel()
        assert other.in_transaction


def test_a_full_disk_is_a_transient_error(home):
    with home.open() as kb, pytest.raises(TransientError, match="disk is full"), kb.ledger.begin() as db:
        db.execute(text("PRAGMA max_page_count = 1"))
        db.execute(text("INSERT INTO blobs VALUES ('large', zeroblob(1000000))"))


def delete_ledger(home):
    for file in (home.root / ".ragline").glob("ledger.db*"):
        file.unlink()


def test_a_server_refuses_every_write_once_its_ledger_is_restored_under_it(home, tmp_path):
    home.configure('[sources.inbox]\nurl = "push:"')
    with Server(home.root) as server:
        server.ended(server.push("old.md", "Pushed text."))
        home.run("backup", backup := tmp_path / "copy.db")
        assert server.found("text") == ["a.md", "old.md"]
        delete_ledger(home)
        shutil.copy(backup, home.root / ".ragline/ledger.db")
        home.run("reconcile")
        answers = [
            server.push("new.md", "More text."),
            server.push("old.md", None),
            server.event("a.md"),
            server.ask("GET", "/readyz"),
        ]
        assert [answer.status_code for answer in answers] == [503] * 4
        assert server.found("text") == ["a.md", "old.md"]  # From the restored ledger.
        assert "must be restarted" in server.log.read_text()
    assert home.found("text") == ["a.md", "old.md"]


def test_a_commit_to_a_ledger_that_was_deleted_meanwhile_fails(home):
    with home.open() as kb, pytest.raises(TransientError, match="deleted"), kb.ledger.begin() as db:
        db.execute(text("DELETE FROM runs"))
        delete_ledger(home)


def test_a_backup_that_is_copied_over_an_open_ledger_is_refused(home, tmp_path):
    home.run("backup", backup := tmp_path / "copy.db")
    with home.open() as kb:
        shutil.copy(backup, kb.ledger.file)
        with pytest.raises(TransientError, match="replaced"), kb.ledger.begin():
            pass
        assert "stop every Ragline process" in home.run("reconcile", status=2).stderr


def test_threads_can_read_a_ledger_that_does_not_exist_yet(tmp_path):
    ledger = database.Ledger(LedgerSettings(), tmp_path / "none", create=False)

    def read(_):
        with ledger.begin() as db:
            return records.generations(db)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(read, range(50))) == [[]] * 50
    ledger.close()
    assert not (tmp_path / "none").exists()
