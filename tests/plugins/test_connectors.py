"""Connector plugins, through the command line."""

import json
import shutil

import pytest

from ragline.pipeline.sources.connector import PluginReader
from tests.kit import ROOT, counts
from tests.sources.kit import SECRET, check_failure, check_life_cycle, configure, serving

OURS = """
from pydantic import BaseModel, field_validator
from ragline.pipeline.sources.connector import Connector

class Notes(Connector):
    class Settings(BaseModel):
        token: str = ""
        size: int = 0

        @field_validator("token")
        def _long(cls, token):
            assert len(token) < 20, f"{token} is too long"
            return token

    def list(self):
        print("listing")
        return LIST

    def read(self, path):
        if path == "bad.md":
            raise KeyError(self.settings.token)
        return None if path == "none.md" else f"WORD {path}"
"""


def use(home, listed, text="", word="apple"):
    (home.root / "ours.py").write_text(OURS.replace("LIST", listed).replace("WORD", word))
    configure(home, "notes://all", f'{text}\n[connectors]\nnotes = "ours:Notes"')


def test_the_example_connector(home):
    pages, up = {}, True

    def answer(request):
        if not up or request.headers["Authorization"] != f"Bearer {SECRET}":
            return 503, {}, b""
        name = request.path.removeprefix("/api/pages").lstrip("/")
        return 200, {}, json.dumps(pages[name] if name else list(pages.values())).encode()

    def put(name, text, readers=("*",)):
        pages[name] = {"id": name, "revision": hash(text), "title": "Zoo", "body": text, "readers": readers}

    shutil.copy(ROOT / "examples/plugins/wiki.py", home.root)
    with serving(answer) as host:
        options = f'options = {{ token = "{SECRET}", https = false }}'
        configure(home, f"wiki://{host}", f'{options}\n[connectors]\nwiki = "wiki:Wiki"')
        check_life_cycle(home, PluginReader, put, pages.pop, start=b"# Zoo\n\nThe a")
        up = False
        check_failure(home, "the connector wiki:Wiki raised HTTPStatusError")
        up = True
        put("a", pages["a"]["body"], ["group:keepers"])
        home.sync()
    assert home.found("antelope") == []
    assert home.found("antelope", "--principal", "group:keepers") == ["a.md"]


def test_rules_apply_and_a_bad_document_fails_alone(home):
    paths = [
        "a.md",
        "hr/b.md",
        "drafts/c.md",
        ".hidden.md",
        "bad.md",
        "none.md",
        "../up.md",
        "/top.md",
        "\0",
        "a//b.md",
        7,
    ]
    rule = '[[sources.docs.rules]]\nglob = "hr/**"\nacl = ["group:hr"]'
    use(home, repr(paths), f'exclude = ["drafts/"]\noptions = {{ token = "{SECRET}" }}\n{rule}')
    report = home.sync(status=1)
    assert {failure["path"]: failure["reason"] for failure in report["failures"]} == {
        "bad.md": "cannot be read: the connector ours:Notes raised KeyError: '***'",
        "none.md": "cannot be read: the connector ours:Notes raised TypeError: read returned NoneType, "
        "not bytes or str",
    }
    assert len(report["unlisted"]) == 5
    assert home.found("apple") == ["a.md"]
    assert home.found("apple", "--principal", "group:hr") == ["a.md", "hr/b.md"]


@pytest.mark.parametrize(
    ("listed", "text", "cause"),
    [
        ("(path.lower() for path in ['b.md', None])", "", "ours:Notes raised AttributeError"),
        ("__import__('sys').exit()", "", "ours:Notes raised SystemExit"),
        ("['b.md', '/b.md.meta.json']", "", "has no usable path"),
        ("[", "", "Cannot load the connector ours:Notes: SyntaxError"),
        ("[]", f"options = {{ size = '{SECRET}' }}", "bad options: size: Input should be a valid integer"),
        ("[]", f"options = {{ tokn = '{SECRET}' }}", "tokn: unknown key (did you mean token?)"),
        ("[]", f"options = {{ token = '{SECRET * 2}' }}", "token: Assertion failed, *** is too long"),
    ],
)
def test_a_failed_listing_changes_nothing(home, listed, text, cause):
    use(home, "['a.md']")
    home.sync()
    use(home, listed, text)
    output = " ".join(home.run("sync", "--allow-mass-delete", status=1).output.split())
    assert cause in output and SECRET not in output
    assert home.found("apple") == ["a.md"]


def test_an_edited_connector_reads_its_documents_again(home):
    use(home, "[('a.md', 1)]")
    home.sync()
    use(home, "[('a.md', 1)]", word="pear")
    assert (counts(home.sync()), home.found("pear")) == ({"updated": 1}, ["a.md"])


def test_a_connector_from_an_entry_point(home, tmp_path, monkeypatch):
    (info := tmp_path / "site/acme-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme\nVersion: 1")
    (info / "entry_points.txt").write_text("[ragline.connectors]\nacme = acme_notes:Notes")
    (info.parent / "acme_notes.py").write_text(
        OURS.replace("LIST", "['a.md']").replace('print("listing")', "")
    )
    monkeypatch.syspath_prepend(info.parent)
    configure(home, f"acme://me:{SECRET}@all")
    assert counts(home.sync()) == {"added": 1}
    assert SECRET not in home.run("status", "--json").output


@pytest.mark.parametrize("scheme", ["https", "sqlite", "push", "git", "Wiki"])
def test_a_built_in_scheme_cannot_be_taken(home, scheme):
    home.configure(f'[connectors]\n{scheme} = "ours:Notes"')
    assert f"connectors: {scheme} is built in" in " ".join(home.run("status", status=2).output.split())
