"""Users' parsers and steps among the stages, and how often a file is read."""

import json
import zlib
from collections import Counter

import pytest
from sqlalchemy import text

import ragline
from ragline.pipeline import recipe
from ragline.pipeline.converge import stages
from ragline.pipeline.plan import plan
from ragline.pipeline.sources.folder import Folder
from ragline.schemas.errors import DocumentError
from ragline.schemas.jobs import UpdateRequest
from tests.kit import counts, prose, refuse

STEPS = '[enrich]\nsteps = ["ours:step"]'
REDACT = "def step(document):\n    return document.map_text(lambda text: text.replace({!r}, 'hidden'))\n"
CUE = '[[sources.docs.rules]]\nglob = "*.cue"\nparser = "ours:parse"'


def plugin(home, source, settings=STEPS):
    (home.root / "ours.py").write_text(f"import ragline\n{source}")
    home.configure(settings)


def payloads(home):
    """Of every generation."""
    from ragline.pipeline.ledger import records
    from tests.store.points import scroll

    with home.open() as kb:
        with kb.ledger.begin() as db:
            kept = records.kept_generations(db)
        return json.dumps([point.payload for generation in kept for point in scroll(kb.store(generation))])


def cached(home):
    with home.open() as kb, kb.ledger.begin() as db:
        return [zlib.decompress(data).decode() for data in db.scalars(text("SELECT data FROM blobs"))]


@pytest.fixture
def reads(monkeypatch):
    seen, real = Counter(), Folder.read
    monkeypatch.setattr("ragline.pipeline.sources.folder._SETTLED_NS", 0)
    monkeypatch.setattr(
        Folder, "read", lambda self, path, limit: seen.update([path]) or real(self, path, limit)
    )
    return seen


@pytest.mark.parametrize("in_memory", [0, 2**20])
def test_a_changed_file_is_read_once(home, reads, monkeypatch, in_memory):
    monkeypatch.setattr(plan, "_SPOOL_IN_MEMORY", in_memory or 1)
    for name in "abc":
        home.write(f"{name}.md", prose(name))
    home.write("large.md", "Large." + " " * 2**20)
    home.sync()
    assert set(reads.values()) == {1}
    reads.clear()
    home.write("a.md", "Alpha.")
    home.write("b.md", "Bravo.")
    (home.docs / "c.md").rename(home.docs / "d.md")
    assert counts(home.sync()) == {"added": 1, "updated": 2, "deleted": 1, "unchanged": 1}
    assert reads == {"a.md": 1, "b.md": 1, "d.md": 1}
    assert (home.found("alpha"), home.found("bravo")) == (["a.md"], ["b.md"])


def test_a_file_renamed_to_another_type_is_parsed_as_that(home):
    home.write("a.txt", "# Leave\n\nTwelve days.")
    home.sync()
    (home.docs / "a.txt").rename(home.docs / "a.md")
    home.sync()
    home.assert_equals_a_fresh_build()


def test_a_changed_step_applies_at_the_next_sync_without_reading_or_parsing(home, model, reads, monkeypatch):
    home.write("a.md", "---\nowner: zebra\n---\n# The zebra plan\n\nAsk zebra or walrus.")
    home.write("b.md", prose(1))
    home.sync()
    reads.clear(), model.embedded.clear()
    with monkeypatch.context() as patch:
        patch.setattr(stages, "parse_all", refuse)
        plugin(home, REDACT.format("zebra"))
        assert counts(home.sync()) == {"updated": 1, "unchanged": 1}
        assert "zebra" not in payloads(home) and len(model.embedded) == 1
        plugin(home, REDACT.format("walrus"))
        assert not home.sync()["rebuild_due"]
        assert (home.found("zebra"), home.found("walrus")) == (["a.md"], [])
    assert not reads
    home.assert_equals_a_fresh_build()
    home.configure()
    home.sync()
    assert home.found("walrus") == ["a.md"]
    home.assert_equals_a_fresh_build()


def test_no_rollback_undoes_a_step(home):
    home.write("a.md", "Ask zebra.")
    home.sync()
    chunking = "[chunking]\nchild_tokens = 64\n"
    home.configure(chunking)
    home.run("rebuild")
    plugin(home, REDACT.format("zebra"), chunking + STEPS)
    home.sync()
    assert "zebra" not in payloads(home)
    (home.root / "ours.py").unlink()
    home.configure()
    home.run("rollback")
    assert home.found("hidden") == ["a.md"] and "zebra" not in payloads(home)


def test_a_step_reaches_documents_whose_files_cannot_be_read(home):
    home.write("a.md", "Ask zebra.")
    home.sync()
    home.docs.rename(home.root / "unmounted")
    plugin(home, REDACT.format("zebra"))
    assert home.sync(status=1)["held_deletions"] == 1
    assert (home.found("zebra"), home.found("hidden")) == ([], ["a.md"])


@pytest.mark.parametrize("indexed_before", [False, True])
def test_a_step_that_raises_fails_its_document_alone_until_it_is_mended(home, indexed_before):
    home.write("a.md", "Ask zebra.")
    home.write("b.md", "Ask walrus.")
    if indexed_before:
        home.sync()
    plugin(home, "def step(document):\n    assert 'zebra' not in document.markdown\n    return document")
    for _ in range(2):
        [failure] = home.sync(status=1)["failures"]
        assert failure["path"] == "a.md" and "ours:step" in failure["reason"]
    assert home.found("ask") == ["b.md"] and "zebra" not in payloads(home)
    home.run("acknowledge")
    for _ in range(2):
        home.sync()
    home.configure()
    assert not home.sync()["acknowledged"]
    home.assert_equals_a_fresh_build()


def test_an_edit_on_which_the_same_step_fails_keeps_the_last_version(home):
    home.write("a.md", "Ask walrus.")
    plugin(home, "def step(document):\n    assert 'zebra' not in document.markdown\n    return document")
    home.sync()
    home.write("a.md", "Ask zebra.")
    assert counts(home.sync(status=1)) == {"failed": 1} and home.found("walrus") == ["a.md"]


def test_a_changed_step_reaches_the_last_version_of_a_text_that_the_embedder_refuses(home, model):
    def picky(texts):
        if any("refused" in text for text in texts):
            raise DocumentError("embed", "the service refused a text")

    home.write("a.md", "Ask zebra.")
    home.sync()
    home.write("a.md", "This is refused.")
    model.before_embedding = picky
    plugin(home, REDACT.format("zebra"))
    assert counts(home.sync(status=1)) == {"failed": 1}
    assert (home.found("zebra"), home.found("hidden")) == ([], ["a.md"])


def test_with_steps_neither_a_failure_nor_a_tag_name_quotes_what_they_remove(home):
    home.write("a.xml", "<a><zebra></a>")
    home.write("b.md", "---\nacl: [zebra\n---\nText.")
    home.write("c.md", "---\nzebra: owner\n---\nText.")
    assert "zebra" in json.dumps(home.sync(status=1)["failures"])
    plugin(home, REDACT.format("zebra"))
    failures = home.sync(status=1)["failures"]
    assert len(failures) == 2 and "zebra" not in json.dumps(failures) + payloads(home)


def test_a_broken_step_does_not_empty_the_index_until_a_person_says_so(home, model):
    for number in range(12):
        home.write(f"{number}.md", f"Every {number}.")
    home.sync()
    model.embedded.clear()
    plugin(home, "def step(document):\n    return document.typo")
    assert "12 of 12" in home.sync(status=1)["problems"][0] and len(home.found("every")) == 12
    home.sync("--allow-mass-delete", status=1)
    assert home.found("every") == []
    plugin(home, "def step(document):\n    return document")
    home.sync()
    assert len(home.found("every")) == 12 and not model.embedded


def test_a_step_skips_and_tags_and_both_follow_the_sidecar(home):
    home.write("a.md", "Ask zebra.")
    home.sync()
    plugin(
        home,
        "def step(document):\n"
        "    if document.metadata.get('draft'):\n"
        "        raise ragline.Skipped('unsupported draft')\n"
        "    return document.model_copy(update={'metadata': document.metadata | {'seen': 'yes'}})",
    )
    home.sync()
    assert home.found("zebra", "--filter", "seen=yes") == ["a.md"]
    home.write("a.md.meta.json", {"metadata": {"draft": True}})
    for _ in range(2):
        assert [skip["reason"] for skip in home.sync()["skipped"]] == ["unsupported draft"]
    assert home.found("zebra") == []
    home.write("a.md.meta.json", {"metadata": {"draft": False}})
    home.sync()
    assert home.hits("zebra")[0]["metadata"] == {"draft": False, "seen": "yes"}


def test_a_renamed_closed_file_is_held_whatever_the_steps_make_of_it(home):
    rule = '[[sources.docs.rules]]\nglob = "hr/**"\nacl = ["group:hr"]\n'
    home.write("hr/a.md", prose(1)), home.write("hr/b.md", prose(2))
    home.configure(rule)
    home.sync()
    (home.docs / "hr/a.md").rename(home.docs / "a.md")
    plugin(home, "def step(document):\n    return document.map_text(lambda text: text[::-1])", rule + STEPS)
    assert home.sync(status=1)["held_access"] == 1


def test_a_copy_of_a_closed_file_is_held_although_a_step_rewrites_the_original_first(home, monkeypatch):
    monkeypatch.setattr("ragline.pipeline.converge.converge._BATCH_DOCUMENTS", 1)
    monkeypatch.setattr("ragline.pipeline.converge.converge._MOST_AHEAD", 1)
    rule = '[[sources.docs.rules]]\nglob = "hr/**"\nacl = ["group:hr"]\n'
    for path in ("hr/a.md", "i.md", "j.md", "k.md"):
        home.write(path, prose(path))
    home.configure(rule)
    home.sync()
    home.write("public/a.md", prose("hr/a.md"))
    plugin(home, REDACT.format("."), rule + STEPS)
    home.run("reconcile", status=1)
    assert home.json("status")["held_access"] == 1


def test_a_rebuild_embeds_nothing_that_a_new_step_removes(home, model):
    home.write("a.md", "Ask zebra.")
    home.sync()
    model.embedded.clear()
    plugin(home, REDACT.format("zebra"), f'{STEPS}\n[embedding]\nmodel = "other"')
    assert home.json("rebuild")["swapped"]
    assert model.embedded and "zebra" not in str(model.embedded) + payloads(home)
    home.configure()
    home.run("rebuild")
    assert home.found("zebra") == ["a.md"]
    home.write("b.md", "Ask walrus.")
    plugin(home, "def step(document):\n    assert 'zebra' not in document.markdown\n    return document")
    assert "docs/a.md" in home.json("rebuild", "--no-swap", status=1)["problems"][0]


def test_an_open_knowledge_base_notices_a_steps_word_list_and_refuses_a_replaced_version(home):
    home.write("a.md", "Ask zebra or walrus.")
    (words := home.root / "words.txt").write_text("zebra")
    source = "import pathlib\nversion = pathlib.Path(__file__).with_name('words.txt').read_text()\n"
    plugin(home, source + REDACT.replace("{!r}", "version"))
    with ragline.open(home.config) as kb:
        kb.sync()
        words.write_text("walrus")
        kb.sync()
        assert home.found("walrus") == []
        words.write_text("zebra")
        with pytest.raises(ragline.TransientError, match="newer one"):
            kb.run(UpdateRequest(source="docs", paths=("a.md",)))
        assert home.found("walrus") == []
        kb.sync()
    assert home.found("walrus") == ["a.md"]


def test_a_schedule_takes_neither_old_rules_for_a_new_step_nor_an_old_step_for_new_rules(home):
    home.write("a.md", "Ask zebra or walrus.")
    for settings in (STEPS, f'acl = ["hr"]\n{STEPS}'):
        plugin(home, REDACT.format("zebra"), settings)
        home.sync()
    with ragline.open(home.config) as kb:
        plugin(home, REDACT.format("walrus"))
        assert "newer rules" in kb.sync(restore_rules=False).problems[0] and home.found("ask") == []
        home.configure(f'acl = ["hr"]\n{STEPS}')
        kb.sync(restore_rules=False)
        plugin(home, REDACT.format("zebra"), f'acl = ["hr", "it"]\n{STEPS}')
        with pytest.raises(ragline.TransientError, match="newer one"):
            kb.sync(restore_rules=False)
    assert "walrus" not in payloads(home)


def test_a_step_that_blanks_every_document_is_braked(home):
    for number in range(12):
        home.write(f"{number}.md", f"Every {number}.")
    home.sync()
    plugin(home, "def step(document):\n    return document.map_text(lambda text: '')")
    assert "would run on 12" in home.sync("--dry-run")["notices"][0]
    assert counts(home.sync(status=1)) == {"failed": 12} and len(home.found("every")) == 12


def test_a_parser_edit_that_is_reverted_leaves_no_trace(home):
    good = "def parse(data):\n    return 'Good ' + data.decode()"
    home.write("a.cue", "zebra"), home.write("b.cue", "otter")
    plugin(home, good, CUE)
    home.sync()
    plugin(home, good.replace("Good", "Bad"), CUE)
    home.write("a.cue", "walrus")
    (home.docs / "b.cue").rename(home.docs / "c.cue")
    home.sync()
    assert home.found("bad") == ["a.cue"]
    plugin(home, good, CUE)
    home.sync()
    home.assert_equals_a_fresh_build()


def test_a_step_that_skips_the_new_parse_keeps_the_old_one_out_of_a_rebuild(home):
    step = "\nstep = lambda document: skip() if 'Draft' in document.markdown else document\nstep.version = 1"
    step += "\ndef skip():\n    raise ragline.Skipped('a draft')"
    home.write("a.cue", "zebra"), home.write("b.md", "otter")
    plugin(home, "parse = lambda data: data.decode()" + step, f"{CUE}\n{STEPS}")
    home.sync()
    plugin(home, "parse = lambda data: 'Draft ' + data.decode()" + step, f"{CUE}\n{STEPS}")
    assert "a draft" in home.json("rebuild", status=1)["failures"][0]["reason"]
    home.run("promote", 2, status=1)
    assert home.sync()["skipped"][0]["reason"] == "a draft"
    home.assert_equals_a_fresh_build()


def test_gc_keeps_the_plain_parse_and_purge_erases_it(home):
    home.write("a.md", "Ask zebra.")
    plugin(home, REDACT.format("zebra"), f"{STEPS}\n[retention]\ndeleted_days = 0")
    home.sync()
    home.run("gc")
    assert len(cached(home)) == 3
    home.run("purge", "docs", "a.md")
    assert cached(home) == []


def test_a_lost_parse_is_made_again_with_its_steps(home):
    home.write("a.md", "Ask zebra.")
    plugin(home, REDACT.format("zebra"))
    home.sync()
    with home.open() as kb, kb.ledger.begin() as db:
        db.execute(text("DELETE FROM blobs"))
    home.run("reconcile")
    home.assert_equals_a_fresh_build()


def test_a_changed_parser_only_makes_a_rebuild_due(home):
    home.write("a.cue", "zebra")
    plugin(home, "def parse(data):\n    return 'First ' + data.decode()", CUE)
    home.sync()
    plugin(home, "def parse(data):\n    return 'Second ' + data.decode()", CUE)
    assert home.sync()["rebuild_due"] and home.found("first") == ["a.cue"]
    home.run("rebuild")
    assert not home.sync()["rebuild_due"] and home.found("second") == ["a.cue"]
    home.run("rollback")
    assert home.found("first") == ["a.cue"]


def test_a_new_library_only_makes_a_rebuild_due(home, model, monkeypatch):
    home.write("a.md", prose(1))
    home.sync()
    model.embedded.clear()
    real = recipe._library_version
    monkeypatch.setattr(recipe, "_library_version", lambda name: "99" if name == "lxml" else real(name))
    report = home.sync()
    assert report["rebuild_due"] and counts(report) == {"unchanged": 1}
    home.run("rebuild")
    assert not home.sync()["rebuild_due"] and not model.embedded


def test_a_plugin_that_cannot_be_loaded_stops_the_sync_before_any_change(home):
    home.write("a.md", "Ask zebra.")
    home.sync()
    home.write("a.md", "Ask walrus.")
    home.configure(STEPS)
    assert "ours:step" in home.run("sync", status=2).output
    assert home.found("zebra") == ["a.md"]
