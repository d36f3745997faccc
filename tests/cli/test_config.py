import re

import pytest

from ragline.pipeline.config import load_project


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[chunking]\nchild_token = 5", "chunking.child_token: unknown key (did you mean child_tokens?)"),
        ('[[sources.docs.rules]]\nglob = "a"\nacls = []', "did you mean acl?"),
        ("[embeding]", "did you mean embedding?"),
        ("[chunking]\nchild_tokens = 2000", "parent_tokens must be at least child_tokens"),
        ("exclude = ['hr\\pay']", "no usable glob"),
        ("exclude = ['[z-a].md']", "no usable glob"),
        ("exclude = [", "Cannot read"),
    ],
)
def test_a_bad_config_gives_one_message(home, text, message):
    home.configure(text)
    error = home.run("sync", status=2).stderr
    assert message in error and len(error.splitlines()) == 1
    assert not (home.root / ".ragline").exists()


def test_paths_are_relative_to_the_config(home):
    home.config.write_text('\ufeff[sources.docs]\r\nurl = "docs"\r\nmetadata = { since = 2024-05-01 }')
    project = load_project(home.config)
    assert project.config.sources["docs"].url == str(home.docs)
    assert project.config.sources["docs"].metadata == {"since": "2024-05-01"}
    assert project.state == home.root / ".ragline"


def test_any_key_can_come_from_the_environment(home, monkeypatch):
    monkeypatch.setenv("RAGLINE_CHUNKING__CHILD_TOKENS", "100")
    monkeypatch.setenv("RAGLINE_SOURCES__DOCS__ACL", '["staff"]')
    config = load_project(home.config).config
    assert (config.chunking.child_tokens, config.sources["docs"].acl) == (100, ("staff",))


@pytest.mark.parametrize(
    ("variable", "meant"),
    [
        ("RAGLINE_SOURCES_DOCS_ACL", "SOURCES__DOCS__ACL"),
        ("RAGLINE_SOURCES__DOCS_ACL", "SOURCES__DOCS__ACL"),
        ("RAGLINE_SOURCE_DOCS__ACL", "SOURCES__DOCS__ACL"),
        ("RAGLINE__SOURCES__DOCS__ACL", "SOURCES__DOCS__ACL"),
        ("RAGLINE_SOURCES_DOCS_ACLS", "SOURCES__DOCS__ACL"),
        ("ragline_sources__docs__acl", "SOURCES__DOCS__ACL"),
        ("RAGLINE_SOURCES_HR_WIKI_ACL_COLUMN", "SOURCES__HR_WIKI__ACL_COLUMN"),
        ("RAGLINE_SOURCES_FILES_OPTIONS_SECRET", "SOURCES__FILES__OPTIONS__SECRET"),
        ("RAGLINE_QDRANT_URL", "QDRANT__URL"),
        ("RAGLINE_EMBEDING_APIKEY", "EMBEDDING__API_KEY"),
        ("RAGLINE_SCHEDULE_PORT", "SCHEDULE__PORT"),
        ("RAGLINE_CONFIG_FILE", "CONFIG"),
    ],
)
def test_a_near_miss_of_a_variable_is_refused_with_the_right_name(home, monkeypatch, variable, meant):
    monkeypatch.setenv(variable, "hush-hush")
    error = home.run("sync", status=2).stderr
    assert variable in error and f"RAGLINE_{meant}," in error and "hush" not in error


def test_other_variables_are_left_alone(home, monkeypatch):
    for name, value in {
        "STATE": str(home.root / "state"),
        "TEST_QDRANT_API_KEY": "key",
        "PORT": "tcp://127.0.0.1:8000",
        "PORT_8000_TCP_ADDR": "127.0.0.1",
        "SCHEDULE_PORT": "tcp://127.0.0.1:4200",
        "QDRANT_SERVICE_HOST": "127.0.0.1",
        "SERVER_SERVICE_PORT_HTTP": "8000",
        "SERVER_TOKEN": "a client's own",
        "VERSION": "1",
        "QDRANT_ALIAS": "passed-on",
        "QDRANT__ALIAS": "passed-on",
    }.items():
        monkeypatch.setenv(f"RAGLINE_{name}", value)
    assert load_project(home.config).config.qdrant.alias == "passed-on"


def test_init_writes_a_config_whose_every_example_is_valid(home):
    home.run("init", status=2)
    home.config.unlink()
    home.run("init")
    assert load_project(home.config).config.sources == {}
    home.config.write_text(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", home.config.read_text()))
    assert load_project(home.config).config.sources["handbook"].rules[0].acl == ("group:hr",)


def test_status_before_any_sync_leaves_no_state(home):
    assert home.json("status")["live"] is None
    assert "ragline sync" in home.run("search", "x", status=2).stderr
    assert not (home.root / ".ragline").exists()
