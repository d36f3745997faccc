"""A real scheduler, two worker processes and a Prefect server, all on loopback."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from distributed import Client
from prefect.settings import PREFECT_API_URL, temporary_settings

from benchmarks.tracked import dask, free_address, on_cores
from ragline.flows import dask as on_dask
from ragline.flows.connection import uses_dask
from ragline.flows.local_server import LocalServer
from ragline.pipeline.config import load_project
from ragline.schemas.errors import RaglineError
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.settings import EmbeddingSettings
from ragline.schemas.upkeep import RebuildRequest
from tests.flows.test_flows import PLUGINS, WITH_PLUGINS
from tests.kit import ROOT, counts, finish, prose, start

SECRET = "open-sesame-4711"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root, address = tmp_path_factory.mktemp("cluster"), free_address()
    cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        server = stack.enter_context(LocalServer(root))
        scheduler = stack.enter_context(dask(root / "s", "scheduler", "--port", address.rpartition(":")[2]))
        options = ["--nthreads", "1", "--memory-limit", "0", "--preload", "tests.flows.dask_preload"]
        workers = {}
        for name, core, nanny in [("a", cores[0], "--no-nanny"), ("b", cores[-1], "--nanny")]:
            with on_cores([core]):
                process = dask(root / name, "worker", address, nanny, *options, env={"PYTHONPATH": str(ROOT)})
                workers[name] = stack.enter_context(process)
        client = stack.enter_context(Client(address, timeout=60, set_as_default=False))
        client.wait_for_workers(2, timeout=90)
        env = {"PREFECT_API_URL": server.url(), "PREFECT_API_AUTH_STRING": server.password}
        env |= {"RAGLINE_DASK__ADDRESS": address, "PREFECT_HOME": str(root / "client")}
        yield SimpleNamespace(root=root, env=env, workers=workers, client=client, scheduler=scheduler)


def sync(home, cluster, status=0, **env):
    env = os.environ | cluster.env | env
    return finish(start("sync", "--json", cwd=home.root, module="tests.flows.dask_preload", env=env), status)


def history(cluster, query):
    with closing(sqlite3.connect(f"file:{cluster.root}/prefect/prefect.db?mode=ro", uri=True)) as db:
        return db.execute(query).fetchall()


def test_a_killed_workers_task_is_run_again(home, cluster):
    home.configure(f'[parsing]\npasswords = ["{SECRET}"]')
    for number in range(15):
        home.write(f"{number}.md", f"# Quokka-heading {number}\n\n{prose(number, 60)}")
    (cluster.root / "a" / "doomed").touch()

    out, _ = sync(home, cluster)

    assert counts(json.loads(out)) == {"added": 15}
    assert cluster.workers["a"].wait(5) == -signal.SIGKILL
    assert not (home.root / "embedded").exists()
    by_survivor = sum(map(int, (cluster.root / "b" / "embedded").read_text().split()))
    assert by_survivor >= json.loads(out)["chunks"]["embedded"] > 0
    home.assert_equals_a_fresh_build()
    tasks = dict(history(cluster, "SELECT name, state_type FROM task_run"))
    assert {"plan-1", "read-1", "parse-1", "chunk-1", "embed-1", "embed-2", "upsert-1"} <= set(tasks)
    assert set(tasks.values()) == {"COMPLETED"}
    kept = [file for file in cluster.root.rglob("*") if file.is_file()]  # Logs, history, workers' folders.
    assert not [file for file in kept if re.search(f"Quokka-heading|{SECRET}".encode(), file.read_bytes())]


WITH_TASK_RUNNER = """
import sys
from prefect_dask import DaskTaskRunner
from ragline.flows import sync
from tests.kit import FakeModel

FakeModel().install()
sync.with_options(task_runner=DaskTaskRunner(address=sys.argv[1]))()
"""


def test_a_users_task_runner_and_plugins_work_on_the_cluster(home, cluster):
    home.configure(WITH_PLUGINS)
    (home.root / "ours.py").write_text(PLUGINS)
    home.write("show.cue", "The password is hunter2.")
    env = os.environ | cluster.env | {"RAGLINE_DASK__ADDRESS": "", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", WITH_TASK_RUNNER, cluster.env["RAGLINE_DASK__ADDRESS"]]
    subprocess.run(command, cwd=home.root, env=env, check=True)
    assert home.found("redacted") == ["show.cue"] and "hunter2" not in home.hits("password")[0]["text"]
    assert str(cluster.root) in home.hits("password")[0]["text"]  # The folder in which the parser ran.


def test_only_new_content_needs_the_scheduler(home, cluster):
    home.write("a.md", prose(1))
    home.sync()
    out, _ = sync(home, cluster, RAGLINE_DASK__ADDRESS=free_address())
    assert counts(json.loads(out)) == {"unchanged": 1}


def test_an_unreachable_scheduler_is_an_error(monkeypatch):
    monkeypatch.setattr(on_dask, "_CONNECT", 0.2)
    with pytest.raises(RaglineError, match="cannot be reached"):
        on_dask.Cluster(free_address(), ())


def test_a_worker_with_another_parser_is_refused(home, cluster):
    home.write("a.md", prose(1))
    assert "A Dask worker has parser version" in sync(home, cluster, 2, NEWER_PARSER="1")[1]


def test_a_worker_must_reach_prefect(cluster):
    nowhere = free_address().replace("tcp", "http") + "/api"
    with (
        temporary_settings({PREFECT_API_URL: nowhere}),
        pytest.raises(RaglineError, match="every worker can reach"),
    ):
        on_dask.Cluster(cluster.env["RAGLINE_DASK__ADDRESS"], ())


def test_a_cluster_without_workers_is_an_error(cluster, monkeypatch):
    monkeypatch.setattr(on_dask, "_FIRST_WORKER", 0)
    cluster.client.retire_workers(list(cluster.client.nthreads()), close_workers=True)
    with pytest.raises(RaglineError, match="has no running worker"):
        on_dask.Cluster(cluster.env["RAGLINE_DASK__ADDRESS"], ())


def test_each_call_checks_the_workers_ocr_and_model(model, tmp_path):
    versions = on_dask._versions(())
    with pytest.raises(RaglineError, match="has OCR in no language, and this run has OCR in vie"):
        on_dask._Call((("run", (), (*versions[:-1], "OCR in vie")), len, [[]], {}))()
    settings = EmbeddingSettings(model=str(tmp_path / "absent"))
    with pytest.raises(RaglineError, match="no copy of the model"):
        on_dask._Call((("run", (), versions), len, [model.resolve(settings)], {}))()


def test_webhook_updates_stay_off_the_cluster(home):
    home.configure('[dask]\naddress = "tcp://127.0.0.1:8786"')
    project = load_project(home.config)
    assert uses_dask(project, RebuildRequest())
    assert not uses_dask(project, UpdateRequest.model_construct())
