"""Finding, versioning and importing plugins."""

import os
import pickle
import py_compile
import sys

import pytest

from ragline.pipeline import plugins
from ragline.pipeline.config import load_project
from ragline.schemas.base import digest
from ragline.schemas.config import SourceSettings
from ragline.schemas.errors import RaglineError, TransientError


def write(folder, files):
    """Every file gets one time, so that only its content can tell of an edit."""
    for name, text in files.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        os.utime(file, (1e9, 1e9))


def call(name, folder):
    return plugins.load(plugins.find(name, folder, "step"))()


def test_an_edit_is_noticed_in_spite_of_stale_bytecode(tmp_path):
    write(tmp_path, {"ours.py": "def f(): return 1"})
    py_compile.compile(tmp_path / "ours.py")
    first = plugins.find("ours:f", tmp_path, "step")
    assert plugins.load(pickle.loads(pickle.dumps(first)))() == 1
    assert plugins.load(first) is plugins.load(first)
    write(tmp_path, {"ours.py": "def f(): return 2"})
    with pytest.raises(TransientError, match="ours:f has changed"):
        plugins.load(first)
    assert call("ours:f", tmp_path) == 2


def test_an_installed_plugin_keeps_its_code_and_its_version_until_a_restart(tmp_path, monkeypatch):
    write(site := tmp_path / "site", {"upgraded.py": "def f(): return 1"})
    monkeypatch.syspath_prepend(site)
    first = plugins.find("upgraded:f", tmp_path, "parser")
    write(site, {"upgraded.py": "def f(): return 22"})
    assert (plugins.find("upgraded:f", tmp_path, "parser"), plugins.load(first)()) == (first, 1)
    with pytest.raises(RaglineError, match="Restart"):  # An outdated step could undo a redaction.
        plugins.find("upgraded:f", tmp_path, "step")
    del sys.modules["upgraded"]
    assert plugins.find("upgraded:f", tmp_path, "parser") != first and call("upgraded:f", tmp_path) == 22


@pytest.mark.parametrize(
    ("version", "again"), [("str(WORDS)", True), ("1", False), ("'a'  # Raise it.", False)]
)
def test_a_data_file_is_read_again_only_for_a_computed_version(tmp_path, version, again):
    reads = "import pathlib\nWORDS = pathlib.Path(__file__).with_name('words.txt').read_text()"
    ours = f"from wl import WORDS\nversion = {version}\ndef f(): return WORDS"
    write(tmp_path, {"wl.py": reads, "ours.py": ours, "words.txt": "old"})
    assert call("ours:f", tmp_path) == "old"
    write(tmp_path, {"words.txt": "new"})
    assert call("ours:f", tmp_path) == ("new" if again else "old")


@pytest.mark.parametrize(
    ("text", "version"),
    [("f.version = 3\nversion = 'm'", "3"), ("version = 'm'", "m"), ("version = len", None)],
)
def test_a_stated_version_wins_over_the_hash(tmp_path, text, version):
    found = []
    for number in (1, 2):
        write(tmp_path, {"ours.py": f"def f(): return {number}\n{text}"})
        found.append(plugins.find("ours:f", tmp_path, "step").version)
        assert call("ours:f", tmp_path) == number
    assert found == [version] * 2 if version else found[0] != found[1]


def test_two_projects_have_their_own_modules_and_siblings(tmp_path):
    for name in "ab":
        files = {"ours.py": "def f():\n import words\n return words.WORD", "words.py": f"WORD = {name!r}"}
        write(tmp_path / name, files)
    first, second = (plugins.find("ours:f", tmp_path / name, "step") for name in "ab")
    assert (plugins.load(first)(), plugins.load(second)()) == ("a", "b")
    assert not {"ours", "words"} & sys.modules.keys()
    write(tmp_path / "b", {"words.py": "WORD = 'a'"})
    assert second.version != plugins.find("ours:f", tmp_path / "b", "step").version == first.version


@pytest.mark.parametrize("init", [{}, {"pack/__init__.py": "from . import one"}])
def test_a_package_beside_the_config(tmp_path, init):
    main = (
        "import pack.one, dataclasses\nfrom .inner import two\n@dataclasses.dataclass\nclass A:\n a: 'int'\n"
    )
    files = {"pack/one.py": "N = 1", "pack/inner/two.py": "from ..one import N\nM = N + 1"}
    write(tmp_path, init | files | {"pack/main.py": main + "def f(): return pack.one.N, two.M"})
    assert call("pack.main:f", tmp_path) == (1, 2)


def test_the_folder_shadows_nothing(tmp_path, capsys):
    write(tmp_path, dict.fromkeys(["json.py", "ragline/__init__.py", "yaml/notes.py"], "raise SystemExit"))
    write(
        tmp_path, {"email.py": "import json, ragline, yaml\nprint('hi')\ndef f(): return json, ragline, yaml"}
    )
    assert call("email:f", tmp_path) == tuple(sys.modules[name] for name in ("json", "ragline", "yaml"))
    assert capsys.readouterr() == ("", "hi\n")


def test_the_running_script_is_not_run_again(tmp_path, monkeypatch):
    write(tmp_path, {"app.py": "def f(): pass\nraise SystemExit('ran')"})
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(tmp_path / "app.py"), raising=False)
    with pytest.raises(RaglineError, match="module of its own"):
        plugins.find("app:f", tmp_path, "step")


def test_an_entry_point(tmp_path, monkeypatch):
    files = {
        "acme-1.dist-info/METADATA": "Name: acme\nVersion: 1",
        "acme-1.dist-info/entry_points.txt": "[ragline.steps]\nacme-step = acme_steps:f",
        "acme_steps.py": "def f(): return 'installed'",
    }
    write(tmp_path / "site", files)
    write(tmp_path, {"acme_steps.py": "def f(): return 'beside'"})
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert (call("acme-step", tmp_path), call("acme_steps:f", tmp_path)) == ("installed", "beside")
    with pytest.raises(RaglineError, match="no parser named acme-step"):
        plugins.find("acme-step", tmp_path, "parser")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No module named 'ours'"),
        ("def g(): pass", "'ours' has no attribute 'f'"),
        ("f = 1", "not a function"),
        ("def f(:", "SyntaxError.*ours.py"),
        ("raise SystemExit(3)", "SystemExit"),
        ("import not_there", "not_there"),
    ],
)
def test_a_plugin_that_cannot_be_loaded_is_named(tmp_path, text, cause):
    write(tmp_path, {"ours.py": text} if text else {})
    with pytest.raises(RaglineError, match=f"the step ours:f: .*{cause}"):
        plugins.find("ours:f", tmp_path, "step")


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("folder = '/'", "folder"),
        ("[sources.a]\nurl = 'a'\nsteps = ['x:y']", "sources.a.steps"),
        ("[enrich]\nsteps = ['../x.py:y']", "enrich.steps.0"),
    ],
)
def test_bad_plugin_settings_are_refused(tmp_path, text, key):
    write(tmp_path, {"ragline.toml": text})
    with pytest.raises(RaglineError, match=f"{key}: "):
        load_project(tmp_path / "ragline.toml")


def test_steps_are_stored_with_a_source_only_where_there_are_any():
    plain, stepped = SourceSettings(url="/docs"), SourceSettings(url="/docs", steps=["ours:f"])
    assert "steps" not in plain.model_dump() and digest(plain) != digest(stepped)
    assert SourceSettings.model_validate(stepped.model_dump(mode="json")) == stepped
