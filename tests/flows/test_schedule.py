"""`ragline schedule`, with the real Prefect server that it starts."""

import json
import re
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import psutil
import pytest

from ragline.flows.schedule import deployment_name
from ragline.schemas.config import Config, Project
from tests.flows.test_flows import TEXT, alive, environment, until, write

COMMAND = [sys.executable, "-m", "ragline", "schedule"]
CONFIG = """
sources.docs.url = "docs"
[schedule]
sync = "* * * * * */2"
reconcile = "off"
timezone = "Asia/Ho_Chi_Minh"
"""


def test_a_schedule_fires_and_a_manual_run_is_answered(tmp_path: Path) -> None:
    write(tmp_path, {"leave.md": TEXT})
    (tmp_path / "ragline.toml").write_text(CONFIG)
    log, profile = tmp_path / "log", tmp_path / ".ragline/prefect/schedule.toml"
    with log.open("w") as stderr:
        process = subprocess.Popen(COMMAND, cwd=tmp_path, env=environment(tmp_path), stderr=stderr)
    try:
        name = until(lambda: re.search(r"deployment run ragline-sync/(\S+)", log.read_text()))[1]
        url, password = tomllib.loads(profile.read_text())["profiles"]["ragline"].values()
        login = tuple(password.split(":"))

        def read(kind: str, **body: Any) -> list[Any]:
            answer = httpx.post(f"{url}/{kind}/filter", json=body, auth=login)
            return list(answer.raise_for_status().json())

        def runs(flow: str, state: str) -> list[Any]:
            wanted = {
                "flows": {"name": {"any_": [flow]}},
                "flow_runs": {"state": {"name": {"any_": [state]}}},
            }
            return read("flow_runs", **wanted, sort="START_TIME_ASC")

        def syncing() -> list[psutil.Process]:
            ours = {run["id"] for state in ("Submitting", "Running") for run in runs("ragline-sync", state)}
            with suppress(psutil.Error):
                children = psutil.Process(process.pid).children()
                return [child for child in children if child.environ().get("PREFECT__FLOW_RUN_ID") in ours]
            return []

        subprocess.run(
            [sys.executable, "-m", "prefect", "deployment", "run", f"ragline-gc/{name}"],
            env=environment(tmp_path, PREFECT_PROFILES_PATH=str(profile)),
            check=True,
        )
        assert "<html" in httpx.get(url.removesuffix("api"), follow_redirects=True).text
        assert httpx.post(f"{url}/flows/filter").status_code == 401
        schedules = [deployment["schedules"] for deployment in read("deployments")]
        assert sorted(map(len, schedules)) == [0, 0, 0, 0, 1, 1]
        assert {found[0]["schedule"]["timezone"] for found in schedules if found} == {"Asia/Ho_Chi_Minh"}

        until(syncing)[0].kill()
        done = until(lambda: runs("ragline-sync", "Completed"))[0]
        assert done["auto_scheduled"] and len(runs("ragline-sync", "Crashed")) == 1
        assert until(lambda: runs("ragline-gc", "Completed"))[0]["auto_scheduled"] is False
        skipped = until(lambda: runs("ragline-sync", "Skipped"))  # They fell due during a run.
        assert not any(run["run_count"] for run in skipped)
        assert len(syncing()) <= 1
        until(lambda: "Completed. Done: documents.added 1" in log.read_text())
        until((tmp_path / ".ragline/schedule.alive").exists)

        [deleted] = read("deployments", flows={"name": {"any_": ["ragline-promote"]}})
        until(lambda: httpx.delete(f"{url}/deployments/{deleted['id']}", auth=login).is_success)
        until(lambda: len(read("deployments")) == 6)
        until(syncing)

        second = subprocess.run(COMMAND, cwd=tmp_path, env=environment(tmp_path), capture_output=True)
        assert second.returncode == 2 and b"Another `ragline schedule`" in second.stderr
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(45) == 0
        until(lambda: not any(map(alive, family)))
    finally:
        process.kill()
        process.wait()
        print(log.read_text())
    assert "Traceback" not in log.read_text() and password not in log.read_text()
    status = subprocess.check_output(
        [*COMMAND[:-1], "status", "--json"], cwd=tmp_path, env=environment(tmp_path)
    )
    assert json.loads(status)["documents"] == 1


@pytest.mark.parametrize(("key", "value"), [("sync", "hourly"), ("gc", "0 0 30 2 *"), ("timezone", "Hanoi")])
def test_a_bad_schedule_is_one_message(tmp_path: Path, key: str, value: str) -> None:
    variables = environment(tmp_path, **{f"RAGLINE_SCHEDULE__{key.upper()}": value})
    done = subprocess.run(COMMAND, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert done.stderr.startswith(f"schedule.{key}: {value!r} is no ") and done.stderr.count("\n") == 1


def test_knowledge_bases_do_not_share_a_name(tmp_path: Path) -> None:
    project = Project(config=Config(), file=None, state=tmp_path)
    first = deployment_name(project)
    assert deployment_name(project) == first
    (copy := tmp_path / "copy").mkdir()
    (tmp_path / "schedule.id").rename(copy / "schedule.id")
    assert (
        len({first, deployment_name(project), deployment_name(project.model_copy(update={"state": copy}))})
        == 3
    )
