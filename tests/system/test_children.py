import os
import shutil
import signal
import subprocess
import sys

import pytest

from ragline.pipeline.system import children
from ragline.schemas.errors import TransientError

ECHO = """
import subprocess, sys, time
import ragline
from ragline.pipeline.system import children

children.follow_parent()
if sys.argv[1:] == ["with a program"]:
    subprocess.Popen(["sleep", "600"])
print(input(), ragline.__file__, flush=True)
time.sleep(600)
"""
PARENT = """
import sys, time
sys.path.insert(0, sys.argv[1])
from ragline.pipeline.system import children

child = children.start("echo", *sys.argv[2:], start_new_session=bool(sys.argv[2:]))
child.stdin.write(b"hello\\n")
child.stdin.flush()
time.sleep(600)
"""


@pytest.mark.parametrize("arguments", [[], ["with a program"]])
def test_a_child_reads_messages_runs_the_parents_copy_and_ends_when_the_parent_is_killed(tmp_path, arguments):
    site = tmp_path / "site"
    system = site / "ragline/pipeline/system"
    system.mkdir(parents=True)
    shutil.copy(children.__file__, system)
    (site / "ragline/__init__.py").touch()
    (site / "echo.py").write_text(ECHO)
    command = [sys.executable, "-c", PARENT, site, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as parent:
        line = parent.stdout.readline()
        parent.kill()
        assert line == f"hello {site}/ragline/__init__.py\n"
        assert parent.communicate(timeout=60)[0] == ""  # The pipe ends when its last holder does.


def test_neither_the_working_folder_nor_the_parents_paths_shadow_a_module(tmp_path, monkeypatch):
    site, app = tmp_path / "site", tmp_path / "app"
    for path in (site / "csv.py", app / "csv.py", app / "schemas.py", app / "flows/__init__.py"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("raise SystemExit('shadowed')")
    (site / "probe.py").write_text(
        "import csv, os, importlib.util, ragline.schemas\n"
        "print(os.environ['GREETING'], importlib.util.find_spec('only_in_the_app'))"
    )
    (app / "only_in_the_app.py").touch()
    monkeypatch.chdir(app)
    monkeypatch.setattr(sys, "path", ["", str(app), str(site), *sys.path])
    child = children.start("probe", stdout=subprocess.PIPE, env=os.environ | {"GREETING": "hello"})
    assert child.communicate()[0] == b"hello None\n"


def test_closing_stdin_ends_the_child(tmp_path, monkeypatch):
    (tmp_path / "echo.py").write_text(ECHO)
    monkeypatch.syspath_prepend(tmp_path)
    with children.start("echo", stdout=subprocess.PIPE) as child:
        child.communicate(b"hello\n", timeout=60)
    assert child.returncode == -signal.SIGKILL


def test_a_call_returns_its_result_or_raises(tmp_path, monkeypatch):
    (tmp_path / "work.py").write_text(
        "from ragline.schemas.errors import TransientError\n"
        "def add(a, b): print('noise', flush=True); return a + b\n"
        "def refuse(): raise TransientError('later')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert children.call("work:add", "a" * 100_000, b="b") == "a" * 100_000 + "b"
    with pytest.raises(TransientError, match="later"):
        children.call("work:refuse")
    with pytest.raises(ChildProcessError, match="unsupported operand"):
        children.call("work:add", 1, "b")
    with pytest.raises(ChildProcessError, match="signal 9"):
        children.call("signal:raise_signal", 9)
