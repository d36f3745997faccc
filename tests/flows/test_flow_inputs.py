"""What goes into a flow and what comes out, without a server."""

import os
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from ragline.flows.connection import configured_api
from ragline.flows.launch import with_absolute_location
from ragline.flows.markdown import as_markdown
from ragline.schemas.errors import RaglineError
from ragline.schemas.reports import SyncReport, SyncRequest


@pytest.fixture(autouse=True)
def _isolated(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    for key in [key for key in os.environ if key.startswith("PREFECT_")]:
        monkeypatch.delenv(key)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def test_each_place_overrides_the_ones_before(monkeypatch: pytest.MonkeyPatch) -> None:
    assert configured_api() is None
    for name, text in {
        "profiles.toml": 'active = "a"\nprofiles.a.PREFECT_API_URL = "{}"',
        "pyproject.toml": '[tool.prefect]\napi.url = "{}"',
        "prefect.toml": '[api]\nurl = "{}"',
        ".env": 'export PREFECT_API_URL="{}"',
    }.items():
        Path(name).write_text(text.format(name))
        assert configured_api(use_profile=True) == name
    monkeypatch.setenv("PREFECT_API_URL", "")
    assert configured_api() is None


def test_a_profile_counts_only_when_it_is_asked_for(monkeypatch: pytest.MonkeyPatch) -> None:
    Path("profiles.toml").write_text('active = "a"\nprofiles.a.PREFECT_API_URL = "of other work"')
    assert configured_api() is None
    monkeypatch.setenv("PREFECT_PROFILES_PATH", "profiles.toml")
    assert configured_api() == "of other work"


def test_only_prefects_own_broken_settings_are_an_error() -> None:
    Path("pyproject.toml").write_text("[broken")
    assert configured_api() is None
    Path("prefect.toml").write_text("[broken")
    with pytest.raises(RaglineError, match=r"prefect\.toml"):
        configured_api()


def test_a_location_means_the_same_in_any_folder(tmp_path: Path) -> None:
    Path("docs").mkdir()
    for given, meant in {"docs": tmp_path / "docs", "./gone": tmp_path / "gone", "hr": "hr", "": ""}.items():
        assert with_absolute_location(SyncRequest(location=given)).location == str(meant)


def test_users_text_stays_text_in_the_report() -> None:
    text = "x\n```\n<img src=x> [a](b) | \u202e nghỉ phép"
    html = MarkdownIt().render(as_markdown(SyncReport(sources=["```", text], problems=[text] * 201)))
    assert "<img" not in html and "<a " not in html and "\u202e" not in html
    assert html.count("nghỉ phép") == 201 and "And 1 more" in html
