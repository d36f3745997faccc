"""The generated parts of the docs say what the code does."""

import shutil

import pytest

from docs.generate import DOCS, fill, outdated


def test_they_are_up_to_date():
    assert not list(outdated()), "Run: python docs/generate.py"


def test_an_edited_part_and_a_missing_file_are_written_again(tmp_path):
    docs = shutil.copytree(DOCS, tmp_path / "docs")
    page, schema = docs / "reading.md", docs / "payload.schema.json"
    before = {file: file.read_text("utf-8") for file in (page, schema)}
    page.write_text(before[page].replace("| `parent_text` |", "| `parent` |"), "utf-8")
    schema.unlink()
    assert outdated(docs) == before


def test_a_part_without_its_end_does_not_swallow_the_page():
    start = "<!-- generated: payload-fields -->\n"
    with pytest.raises(ValueError, match="has no"):
        fill(f"{start}Prose.\n{start}<!-- end generated -->")
