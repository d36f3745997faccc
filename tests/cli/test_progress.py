"""Progress on a terminal and in a log."""

import os
import pty
import re
from contextlib import closing, suppress

from ragline.cli import session
from tests.kit import start


def on_a_terminal(home, module):
    """Returns what a sync writes to stderr when that is a terminal, with the modules that it imports."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONPROFILEIMPORTTIME": "1"}
    process = start("sync", cwd=home.root, module=module, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # Linux raises at the end.
        while data := terminal.read(65536):
            shown += data
    assert "Synced docs" in process.communicate()[0]
    return shown.decode()


def test_a_terminal_gets_a_bar_only_if_there_is_work(home):
    assert "rich.progress" not in on_a_terminal(home, "ragline")
    home.write("a.md", "walrus")
    assert "1/1 documents" in on_a_terminal(home, "tests.with_fake_model")


def test_a_log_gets_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(session, "_SECONDS_BETWEEN_LINES", 0)
    with closing(session.StderrProgress()) as shown:
        shown.expect(4, 400)
        shown.advance(1, 100, 5)
        shown.advance(1, 100, 5)
    assert re.search(r"^ 50%  2/4 documents, \d+ chunks/s, [\d:]+ left\n\Z", capsys.readouterr().err, re.M)
