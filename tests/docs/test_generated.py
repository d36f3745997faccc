"""The generated parts of the docs say what the code does."""

import shutil

import pytest

from docs.generate import DOCS, fill, outdated
from ragline.cli import app
from ragline.schemas.settings import ChunkingSettings


def test_they_are_up_to_date():
    assert not list(outdated()), "Run: python docs/generate.py"


def test_an_edited_part_and_a_missing_file_are_written_again(tmp_path):
    docs = shutil.copytree(DOCS, tmp_path / "docs")
    page, schema = docs / "payload.md", docs / "payload.schema.json"
    before = {file: file.read_text("utf-8") for file in (page, schema)}
    page.write_text(before[page].replace("| `parent_text` |", "| `parent` |"), "utf-8")
    schema.unlink()
    assert outdated(docs) == before


def test_a_changed_command_or_setting_makes_its_reference_outdated(monkeypatch):
    monkeypatch.setattr(app.registered_commands[0], "help", "Another help.")
    monkeypatch.setattr(ChunkingSettings.model_fields["child_tokens"], "default", 301)
    assert {file.name for file in outdated()} == {"cli.md", "config.md"}


def test_a_part_without_its_end_does_not_swallow_the_page():
    start = "<!-- generated: payload-fields -->\n"
    with pytest.raises(ValueError, match="has no"):
        fill(f"{start}Prose.\n{start}<!-- end generated -->")
