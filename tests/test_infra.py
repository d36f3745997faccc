"""The files in infra/ agree with the product. No container runs."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml

from ragline.http import metrics
from ragline.pipeline.config import load_project
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import runs
from ragline.schemas.config import Config, Project

INFRA = Path(__file__).parents[1] / "infra"
COMPOSE = (INFRA / "compose.yaml").read_text()
SERVICES = yaml.safe_load(COMPOSE)["services"]


@pytest.mark.parametrize("service", ["server", "scheduler"])
def test_the_variables_are_settings(service: str, monkeypatch: pytest.MonkeyPatch) -> None:
    for name, value in SERVICES[service]["environment"].items():
        assert not name.startswith("RAGLINE_") or "__" in name or name == "RAGLINE_CONFIG"
        monkeypatch.setenv(name, re.sub(r"\$\{.*?\}", "given", value).replace("/config/", f"{INFRA}/config/"))
    config = load_project().config
    assert config.sources and config.ledger.url and config.qdrant.url and config.qdrant.api_key


def test_nothing_is_open_or_has_a_default_password() -> None:
    for service in SERVICES.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert service["healthcheck"]["test"]
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
    example = dict(re.findall(r"^(\w+)=(.*)", (INFRA / "env.example").read_text(), re.MULTILINE))
    assert set(re.findall(r"\$\{(\w+)(..)", COMPOSE)) == {(name, ":?") for name in example}
    assert not any(example.values())


def test_the_image_installs_extras_that_exist() -> None:
    (extras,) = re.findall(r'"\.\[(.*)\]"', (INFRA / "Dockerfile").read_text())
    project = tomllib.loads((INFRA.parent / "pyproject.toml").read_text())["project"]
    assert set(extras.split(",")) <= set(project["optional-dependencies"])


def test_the_image_has_the_programs_that_git_sources_need() -> None:
    (packages,) = re.findall(r"apt-get install(.*?)&&", (INFRA / "Dockerfile").read_text(), re.DOTALL)
    assert {"git", "openssh-client"} <= set(packages.split())


def test_the_dask_profile_is_closed_and_shares_only_the_config() -> None:
    scheduler, worker = SERVICES["dask-scheduler"], SERVICES["dask-worker"]
    for service in (scheduler, worker):
        assert service["profiles"] == ["dask"] and "--no-dashboard" in service["command"]
        assert not {"ports", "env_file"} & set(service)
        assert all(name.startswith("DASK_") for name in service.get("environment", ()))
        assert set(service.get("volumes", [])) <= {"/cache", "./config:/config:ro"}
    text = (INFRA / "config" / "ragline.toml").read_text()
    config = Config.model_validate(tomllib.loads(re.sub(r"# (?=\[dask|address)", "", text)))
    port = scheduler["command"][scheduler["command"].index("--port") + 1]
    assert config.dask.address == f"tcp://dask-scheduler:{port}" and config.dask.address in worker["command"]
    assert re.search(r'"\.\[.*\bdask\b', (INFRA / "Dockerfile").read_text())


def test_the_alerts_name_real_metrics(tmp_path: Path) -> None:
    with KnowledgeBase(Project(config=Config(), file=None, state=tmp_path)) as kb:
        with kb.ledger.begin() as db:
            for operation in ("sync", "reconcile"):
                runs.save(db, None, operation, 0, "done", {})
        served = set(re.findall(r"^ragline_\w+", metrics.render(kb).decode(), re.MULTILINE))
    (group,) = yaml.safe_load((INFRA / "alerts.yml").read_text())["groups"]
    named = {name for rule in group["rules"] for name in re.findall(r"ragline_\w+", rule["expr"])}
    assert named and named <= served
