"""The real command against real Prefect servers on loopback."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import httpx
import psutil
import pytest

from ragline.flows.connection import NO_TELEMETRY
from tests.kit import ROOT

TEXT = "# Leave\n\nEveryone has twenty days of paid leave a year.\n"


def environment(folder: Path, **more: str) -> dict[str, str]:
    inherited = {
        key: text for key, text in os.environ.items() if not key.startswith(("PREFECT_", "RAGLINE_"))
    }
    return (
        inherited
        | {"PREFECT_HOME": str(folder / "users-prefect"), "PYTHONPATH": str(ROOT)}
        | NO_TELEMETRY
        | more
    )


def start(folder: Path, *arguments: str, command: str = "sync", **variables: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-m", "ragline", command, "--json", *arguments],
        cwd=folder,
        env=environment(folder, **variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process: subprocess.Popen[str], status: int) -> tuple[Any, str]:
    out, err = process.communicate(timeout=120)
    assert process.returncode == status, err
    assert "Traceback" not in err and " | " not in err and "not recorded" not in err
    return json.loads(out) if out else None, err


def write(folder: Path, files: dict[str, str]) -> None:
    (folder / "docs").mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / "docs" / name).write_text(text)


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 90
    while True:
        try:
            if found := condition():
                return found
        except (httpx.TransportError, sqlite3.OperationalError):
            pass
        assert time.monotonic() < deadline
        time.sleep(0.05)


def history(folder: Path, query: str) -> list[Any]:
    with closing(sqlite3.connect(f"file:{folder}/.ragline/prefect/prefect.db?mode=ro", uri=True)) as db:
        return db.execute(query).fetchall()


def alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def server_of(process: subprocess.Popen[str]) -> psutil.Process:
    parent = psutil.Process(process.pid)
    return until(lambda: [child for child in parent.children() if "local_server" in str(child.cmdline())])[0]


@pytest.fixture(scope="module")
def local(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, Any, str]:
    """A sync and a dry run, at once and with no history yet."""
    folder = tmp_path_factory.mktemp("local")
    write(folder, {"leave.md": TEXT})
    real, dry = start(folder, "docs", "--prefect"), start(folder, "docs", "--prefect", "--dry-run")
    servers = [server_of(real), server_of(dry)]
    report, err = finish(real, 0)
    assert finish(dry, 0)[0]["dry_run"]
    assert not any(map(alive, servers))
    return folder, report, err


@pytest.fixture(scope="module")
def api(local: tuple[Path, Any, str]) -> Iterator[str]:
    """The server that `sync --prefect` tells its user to start."""
    folder, _, err = local
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = err.splitlines()[-1].partition("in Prefect: ")[2]
    variables = environment(folder, PREFECT_SERVER_UI_STATIC_DIRECTORY=str(folder / "ui"))
    server = subprocess.Popen(
        f"{command} --port {port}", shell=True, cwd=folder, env=variables, start_new_session=True
    )
    try:
        until(lambda: httpx.get(f"http://127.0.0.1:{port}/api/health").is_success)
        yield f"http://127.0.0.1:{port}/api"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def read(api: str, kind: str, run: Any = None) -> list[Any]:
    body = {"flow_runs": {"id": {"any_": [run["id"]]}}} if run else {}
    return list(httpx.post(f"{api}/{kind}/filter", json=body).raise_for_status().json())


def runs_of(api: str, folder: Path) -> list[Any]:
    runs = [run for run in read(api, "flow_runs") if str(folder) in str(run["parameters"])]
    return sorted(runs, key=lambda run: run["created"])


def test_two_local_runs_at_once_keep_all_their_history(local: tuple[Path, Any, str]) -> None:
    folder, report, _ = local
    assert report["documents"]["added"] == 1
    assert history(folder, "SELECT state_type FROM flow_run") == [("COMPLETED",)] * 2
    stages = ["chunk", "embed", "parse", "plan", "plan", "read", "upsert"]
    tasks = history(folder, "SELECT name, state_type FROM task_run ORDER BY name")
    assert tasks == [(f"{stage}-1", "COMPLETED") for stage in stages]
    assert len(history(folder, "SELECT 1 FROM log WHERE message LIKE 'Done: %'")) == 2
    assert not (folder / "users-prefect").exists()
    assert not (folder / ".ragline/prefect/storage").exists()
    assert "url" not in finish(start(folder, command="status"), 0)[0]["runs"][0]["summary"]


def test_ctrl_c_leaves_nothing_running_and_old_runs_are_removed(local: tuple[Path, Any, str]) -> None:
    folder = local[0]
    with closing(sqlite3.connect(folder / ".ragline/prefect/prefect.db")) as db, db:
        old = "UPDATE flow_run SET end_time = datetime('now', '-31 days') WHERE parameters ->> 'dry_run'"
        assert db.execute(old).rowcount == 1
    write(folder, {f"{n}.md": "".join(f"Rule {n}.{m} applies.\n\n" for m in range(5000)) for n in range(12)})
    process = start(folder, "--prefect")
    server = server_of(process)
    until(lambda: history(folder, "SELECT 1 FROM task_run WHERE name = 'read-2'"))
    (address,) = [link.laddr for link in server.net_connections() if link.status == "LISTEN"]
    assert address.ip == "127.0.0.1"
    assert httpx.post(f"http://127.0.0.1:{address.port}/api/flows/filter").status_code == 401
    os.killpg(process.pid, signal.SIGINT)
    assert "Stopped." in finish(process, 130)[1]
    assert not alive(server)
    ended = {("COMPLETED",), ("CRASHED",)}
    assert sorted(history(folder, "SELECT state_type FROM flow_run")) == sorted(ended)
    assert set(history(folder, "SELECT state_type FROM task_run")) <= ended  # It may fall between two tasks.


def test_the_server_dies_with_a_killed_parent(local: tuple[Path, Any, str]) -> None:
    process = start(local[0], "--prefect")
    server = server_of(process)
    until(lambda: any(link.status == "ESTABLISHED" for link in server.net_connections()))
    process.kill()
    process.communicate()
    killed = time.monotonic()
    until(lambda: not alive(server))
    assert time.monotonic() - killed < 15


def test_the_printed_command_shows_the_history(api: str) -> None:
    assert "embed-1" in [task["name"] for task in read(api, "task_runs")]
    page = httpx.get(api.removesuffix("api"), headers={"Accept": "text/html"}, follow_redirects=True)
    assert "<html" in page.text


def test_a_run_that_needs_a_person_says_so_and_reports(api: str, tmp_path: Path) -> None:
    write(tmp_path, {"<b>```.pdf": "%PDF-1.7 broken"})
    (tmp_path / "prefect.toml").write_text(f'api.url = "{api}"')
    report, _ = finish(start(tmp_path, "docs"), 1)
    assert report["documents"]["failed"] == 1
    [run] = runs_of(api, tmp_path)
    assert (run["state_type"], run["state_name"]) == ("FAILED", "NeedsAPerson")
    [entry] = finish(start(tmp_path, command="status"), 0)[0]["runs"]
    assert entry["summary"]["url"] == f"{api.removesuffix('/api')}/flow-runs/flow-run/{run['id']}"
    assert run["parameters"]["location"] == str(tmp_path / "docs")
    assert "<b>```.pdf" in read(api, "artifacts", run)[0]["data"]
    assert not (tmp_path / ".ragline/prefect").exists()


PLUGINS = """
import os

def parse_cue(data):
    return f"{data.decode()} Parsed in `{os.getcwd()}`."

def redact(document):
    return document.map_text(lambda text: text.replace("hunter2", "redacted"))
"""
WITH_PLUGINS = """
[[sources.docs.rules]]
glob = "*.cue"
parser = "ours:parse_cue"
[enrich]
steps = ["ours:redact"]
"""
USERS_FLOW = """
import logging, pathlib, pickle, pytest, prefect, ragline
from ragline import flows
from tests.kit import FakeModel

FakeModel().install().before_embedding = lambda _: logging.getLogger("ragline").info("Embedding.")

@prefect.flow
def parent(config):
    assert flows.sync(config).documents.added == 2
    with ragline.open(config) as kb:
        assert "is redacted" in kb.search("password", mode="bm25").hits[0].text
    built = flows.rebuild(config, swap=False, chunking={"child_tokens": 64}, model="another")
    assert flows.promote(built.generation, config).swapped
    with ragline.open(config) as kb:
        assert kb.status().live.embedding_model == "another"
    assert flows.rollback(config=config).generation == 1
    pathlib.Path("docs/a\\u202e.pdf").write_text("%PDF-1.7 broken")
    with pytest.raises(flows.NeedsAPerson, match="u202e.pdf") as raised:
        flows.sync(config)
    assert pickle.loads(pickle.dumps(raised.value)).report.documents.failed == 1
    pathlib.Path("docs/a\\u202e.pdf").unlink()
    assert not flows.update("docs", config=config).failures
    with pytest.raises(ragline.RaglineError, match="credentials"):
        flows.sync(config, location="git+https://me:open-sesame@127.0.0.1:1/docs")
    with pytest.raises(ragline.BadArgument, match="chunking"):
        flows.rebuild(config, chunking={"parser": "ours:redact"})

config = pathlib.Path("ragline.toml").absolute()
parent(config)
assert flows.reconcile(config).checked == 2  # From a script, with no flow around it.
assert flows.purge("docs", "leave.md", config).documents == 1
assert not flows.gc(config).needs_a_person
"""


def test_the_flows_run_as_subflows_with_a_users_plugins(api: str, tmp_path: Path) -> None:
    write(tmp_path, {"leave.md": TEXT, "show.cue": "The password is hunter2."})
    (tmp_path / "ours.py").write_text(PLUGINS)
    (tmp_path / "ragline.toml").write_text(f'[sources.docs]\nurl = "docs"\n{WITH_PLUGINS}')
    variables = environment(tmp_path, PREFECT_API_URL=api)
    subprocess.run([sys.executable, "-c", USERS_FLOW], cwd=tmp_path, env=variables, check=True)

    parent, good, rebuild, _, _, bad, *_ = runs_of(api, tmp_path)
    assert [run["state_name"] for run in (parent, good, bad)] == ["Completed", "Completed", "NeedsAPerson"]
    assert good["parent_task_run_id"] and bad["state_type"] == "FAILED"
    assert "self-retrieval" in read(api, "artifacts", rebuild)[0]["data"]
    ours = {"logs": {"flow_run_id": {"any_": [good["id"], bad["id"]]}}}
    logs = {
        log["message"] for log in httpx.post(f"{api}/logs/filter", json=ours).json() if log["task_run_id"]
    }
    assert {'Files (1): ["docs/a\\u202e.pdf"]', "Embedding."} <= logs
    assert "open-sesame" not in str(read(api, "flow_runs"))
    assert not (tmp_path / "users-prefect/storage").exists()


def test_a_process_worker_runs_the_deployments_of_prefect_yaml(api: str, tmp_path: Path) -> None:
    write(tmp_path, {"leave.md": TEXT})
    (config := tmp_path / "ragline.toml").write_text('sources.docs.url = "docs"')
    # A schedule that fell due would take the deployment's only slot.
    (tmp_path / "prefect.yaml").write_text(
        (ROOT / "infra/prefect.yaml").read_text().replace("UTC }", "UTC, active: false }")
    )
    prefect = [sys.executable, "-m", "prefect", "--no-prompt"]
    options = {"cwd": tmp_path, "env": environment(tmp_path, PREFECT_API_URL=api)}
    # The worker makes the pool. It has no RAGLINE_CONFIG, so the config comes from the deployment.
    worker = subprocess.Popen(
        [*prefect, "worker", "start", "--pool", "ragline", "--type", "process"],
        cwd=tmp_path,
        env=options["env"] | {"PREFECT_WORKER_QUERY_SECONDS": "1"},
        start_new_session=True,
    )

    def ask(method: str, path: str) -> Any:
        answer = httpx.request(method, f"{api}/{path}", json={}, timeout=60)
        assert answer.status_code in (200, 201, 404, 503), answer.text  # 503: its SQLite file is busy.
        return answer.json() if answer.is_success else {}

    def run_sync() -> Any:
        deployment = until(lambda: ask("GET", "deployments/name/ragline-sync/worker"))["id"]
        id = until(lambda: ask("POST", f"deployments/{deployment}/create_flow_run"))["id"]
        until(lambda: ask("GET", f"flow_runs/{id}").get("end_time"))
        return ask("GET", f"flow_runs/{id}")["state"]

    try:
        until(lambda: ask("GET", "work_pools/ragline"))
        options["env"]["RAGLINE_CONFIG"] = str(config)
        subprocess.run([*prefect, "deploy", "--all"], check=True, **options)
        assert len(read(api, "deployments")) == 6
        assert "documents.added 1" in run_sync()["message"]
        write(tmp_path, {"bad.pdf": "%PDF-1.7 broken"})
        state = run_sync()
        assert (state["type"], state["name"]) == ("FAILED", "NeedsAPerson") and "bad.pdf" in state["message"]
    finally:
        os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()
    assert [run["state_name"] for run in runs_of(api, tmp_path)] == ["Completed", "NeedsAPerson"]


def test_an_error_is_one_message_and_a_dry_run_makes_no_ledger(api: str, tmp_path: Path) -> None:
    (tmp_path / "ragline.toml").touch()
    _, err = finish(start(tmp_path, "nowhere", "--dry-run", PREFECT_API_URL=api), 2)
    assert err == "nowhere does not exist. Name the folder that holds the documents.\n"
    assert runs_of(api, tmp_path)[0]["state"]["message"] == err.strip()
    assert not (tmp_path / ".ragline").exists()
    assert not (tmp_path / "users-prefect/storage").exists()


def test_an_api_out_of_reach_is_one_message(tmp_path: Path) -> None:
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/api"
        _, err = finish(start(tmp_path, ".", PREFECT_API_URL=url), 2)
    assert err.startswith("Cannot use the Prefect API at http://127.0.0.1:")
    assert err.count("\n") == 1 and "secret" not in err


STAGES = """
import contextlib, contextvars, threading
from prefect import flow
from ragline.flows.tasks import PrefectExecutor
from ragline.schemas.config import Config
from ragline.schemas.errors import TransientError, RaglineError

class Big(list):
    def __iter__(self):
        raise AssertionError("Prefect walked through a batch")

def work(errors, batch):
    if errors:
        raise errors.pop()
    return batch

@flow
def stages(state):
    with PrefectExecutor(Config(), dask=False) as executor:
        big, begun = Big([1]), threading.Event()
        assert executor.run("retryable", (), work, [TransientError()], big) is big
        with contextlib.suppress(RaglineError):
            executor.run("final", (), work, [RaglineError()], big)
        hang = (executor.run, "abandoned", (), lambda: (begun.set(), threading.Event().wait()))
        threading.Thread(target=contextvars.copy_context().run, args=hang, daemon=True).start()
        begun.wait()
"""


def test_only_transient_errors_are_retried_and_no_task_stays_open(api: str, tmp_path: Path) -> None:
    script = f"{STAGES}\nstages({str(tmp_path / '.ragline')!r})"
    subprocess.run([sys.executable, "-c", script], env=environment(tmp_path, PREFECT_API_URL=api), check=True)
    tasks = read(api, "task_runs", runs_of(api, tmp_path)[0])
    assert {task["name"]: (task["state_type"], task["run_count"]) for task in tasks} == {
        "retryable-1": ("COMPLETED", 2),
        "final-1": ("FAILED", 1),
        "abandoned-1": ("CRASHED", 1),
    }


def test_the_direct_path_does_not_import_prefect(tmp_path: Path) -> None:
    write(tmp_path, {"leave.md": TEXT})
    _, err = start(tmp_path, "docs", "--dry-run", PYTHONPROFILEIMPORTTIME="1").communicate()
    modules = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "ragline.flows.launch" in modules and "prefect" not in modules
