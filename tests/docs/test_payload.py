"""What Ragline stores is what docs/payload.md and the published schema describe."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.kit import ROOT, SAMPLE
from tests.store.stand_in import qdrant  # noqa: F401

SCHEMA = json.loads((ROOT / "docs" / "payload.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER)
DATED = "---\nauthor: Ana\ndate: 2025-03-01\nmodified: 2025-04-01T10:00:00\nacl: []\n---\nApples."


@pytest.fixture
def server(home, qdrant):  # noqa: F811
    home.configure(f'[qdrant]\nurl = "{qdrant.url}"')
    home.write("dated.md", DATED)
    home.write("dated.md.meta.json", {"metadata": {"tags": ["a", 1], "owner": {"team": None}}})
    home.sync()
    return qdrant.local


def test_stored_payloads_fit_the_schema(home, server):
    home.sync(SAMPLE)
    payloads = [it.payload for it in server.scroll("ragline", limit=10_000)[0]]
    Draft202012Validator.check_schema(SCHEMA)
    for payload in payloads:
        VALIDATOR.validate(payload)
        assert payload.keys() == SCHEMA["properties"].keys()
    for nullable in ("page", "author", "created"):
        assert {it[nullable] is None for it in payloads} == {True, False}, nullable


def test_the_schema_takes_a_new_field_but_no_other_change(server):
    payload = server.scroll("ragline")[0][0].payload
    assert VALIDATOR.is_valid(payload | {"later": 1})
    assert not VALIDATOR.is_valid(payload | {"payload_version": 2})
    assert not VALIDATOR.is_valid(payload | {"acl": "*"})
    for name in payload:
        assert not VALIDATOR.is_valid({key: it for key, it in payload.items() if key != name})


def test_the_collections_embedding_keys_are_documented(server):
    page = (ROOT / "docs" / "payload.md").read_text("utf-8").partition("## Collection metadata")[2]
    keys = [key for key in server.get_collection("ragline").config.metadata if not key.startswith("ragline_")]
    assert keys and [key for key in keys if f"`{key}`" not in page] == []
