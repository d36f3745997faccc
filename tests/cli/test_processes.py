"""Real processes: the real model from end to end, signals, and two processes at once."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.kit import SAMPLE, finish, prose, start


def test_the_sample_handbook_with_the_real_model(tmp_path):
    def ask(*arguments, input=None):
        process = start(*arguments, "--json", cwd=tmp_path, stdin=subprocess.PIPE)
        out, err = process.communicate(input, timeout=300)
        assert process.returncode == 0, err
        return [json.loads(line) for line in out.splitlines()]

    assert ask("sync", SAMPLE)[0]["documents"]["added"] == 10
    leave, accentless, code, pay = ask(
        "search", "-", input="time off per year\nnghi phep\nE1027\nsalary bands\n"
    )
    assert leave["hits"][0]["path"].startswith("hr/")
    assert "nghỉ phép" in accentless["hits"][0]["text"]
    assert "E1027" in code["hits"][0]["text"]
    assert "hr/salary-bands.md" not in [hit["path"] for hit in pay["hits"]]
    assert (
        ask("search", "salary bands", "--principal", "group:hr")[0]["hits"][0]["path"] == "hr/salary-bands.md"
    )

    [pdf] = ask("inspect", next(SAMPLE.rglob("*.pdf")))
    assert {chunk["page"] for chunk in pdf["chunks"]} >= {1, 2}
    assert all(chunk["embedded_text"].endswith(chunk["text"]) for chunk in pdf["chunks"])


def test_a_model_that_cannot_be_had_gives_one_message(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "RAGLINE_EMBEDDING__MODEL": "no-such/model"}
    _, error = finish(start("sync", SAMPLE, cwd=tmp_path, env=environment), status=2)
    assert "no-such/model" in error


def test_a_sync_with_no_change_imports_nothing_heavy(tmp_path):
    finish(start("sync", SAMPLE, cwd=tmp_path))
    command = [sys.executable, "-X", "importtime", "-m", "ragline", "sync"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in lines.splitlines()}
    assert "sqlalchemy" in imported
    assert not imported & {"torch", "numpy", "onnxruntime", "prefect", "alembic", "tokenizers"}


@pytest.fixture
def slow_sync(home):
    """A sync whose first batch is finished. Its last waits until the file `gate` is removed."""
    for n in range(700):
        home.write(f"{n:03}.md", prose(n, 1) + " gated" * (n == 698))
    (gate := home.root / "gate").touch()
    process = start(
        "sync", cwd=home.root, module="tests.with_fake_model", env=os.environ | {"FAKE_GATE": str(gate)}
    )
    while not home.json("status")["documents"]:
        assert process.poll() is None
        time.sleep(0.05)
    yield process
    process.kill()
    process.communicate()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_sync_keeps_its_finished_batches(home, slow_sync, number):
    slow_sync.send_signal(number)
    finish(slow_sync, status=-9 if number == signal.SIGKILL else 130)
    kept = home.json("status")["documents"]
    assert 0 < kept < 700
    assert home.sync()["documents"]["added"] == 700 - kept
    home.assert_equals_a_fresh_build()


def test_search_answers_while_another_process_syncs(home, slow_sync):
    assert home.hits(prose(0, 1))[0]["path"] == "000.md"
    assert slow_sync.poll() is None
    (home.root / "gate").unlink()
    finish(slow_sync)


def test_two_syncs_at_once_end_right(home, slow_sync):
    home.write("699.md", "changed meanwhile")
    home.sync()
    (home.root / "gate").unlink()
    finish(slow_sync)
    home.assert_equals_a_fresh_build()


def test_an_argument_that_is_not_text_gives_one_message(tmp_path):
    _, error = finish(start("search", "a", "--tenant", os.fsdecode(b"\xff"), cwd=tmp_path), status=2)
    assert "can't encode" in error
