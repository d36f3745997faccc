import json
import os
import time

import pytest

from ragline.pipeline import parse
from ragline.pipeline.converge import stages
from ragline.pipeline.ledger import cache, tables
from ragline.pipeline.ledger.engine import database
from ragline.pipeline.operations import checks
from ragline.schemas.errors import DocumentError
from tests.kit import counts, finish, prose, refuse, start

OTHER = '[embedding]\nmodel = "other/model"\n'


def live(home):
    return home.json("status")["live"]["id"]


def standing(home, id):
    [found] = [it for it in home.json("status")["generations"] if it["id"] == id]
    return found["progress"], found["reason"]


@pytest.fixture
def ledger():
    """SQLite, unless a test is marked with `on_both_ledgers`."""


on_both_ledgers = pytest.mark.parametrize("ledger", ["sqlite", "postgresql"])


@pytest.fixture(autouse=True)
def indexed(home, ledger, request, monkeypatch):
    if ledger == "postgresql":
        monkeypatch.setenv("RAGLINE_LEDGER__URL", request.getfixturevalue("postgresql")())
    for n in range(4):
        home.write(f"{n}.md", f"topic{n}\n\n{prose(n, 8)}")
    home.sync()


def test_an_unchanged_recipe_embeds_nothing(home, model):
    whole = home.content()
    model.before_embedding = pytest.fail
    report = home.json("rebuild")
    assert (report["generation"], report["swapped"]) == (2, True)
    assert report["chunks"] == {"embedded": 0, "reused": len(whole), "deleted": 0}
    assert {check["name"]: check["passed"] for check in report["checks"]} == dict.fromkeys(
        ["documents", "points", "self-retrieval"], True
    )
    assert home.content() == whole and live(home) == 2


@pytest.mark.parametrize("settings", [OTHER, '[chunking]\nstrategy = "structure"\nchild_tokens = 50'])
def test_a_rebuild_ends_as_a_fresh_build(home, settings):
    home.configure(settings)
    assert home.json("status")["rebuild_due"]
    home.json("rebuild")
    assert not home.json("status")["rebuild_due"]
    home.assert_equals_a_fresh_build()


def test_what_is_synced_during_a_rebuild_is_in_the_new_generation(home, model):
    def meanwhile(texts):
        model.before_embedding = lambda texts: None
        home.write("0.md", "edited meanwhile")
        home.write("1.md.meta.json", {"acl": []})
        home.write("new.md", "added meanwhile")
        (home.docs / "2.md").unlink()
        home.sync()
        assert home.found("meanwhile") == ["0.md", "new.md"] and live(home) == 1

    home.configure(OTHER)
    model.before_embedding = meanwhile
    assert home.json("rebuild")["swapped"]
    home.assert_equals_a_fresh_build()


def test_a_sync_that_a_swap_overtakes_writes_to_the_new_generation(home, model):
    def swap(texts):
        model.before_embedding = lambda texts: None
        home.json("rebuild")

    home.configure(OTHER)
    home.write("new.md", "late")
    model.before_embedding = swap
    home.sync()
    assert live(home) == 2
    home.assert_equals_a_fresh_build()


def test_a_stopped_rebuild_goes_on(home, model, monkeypatch):
    home.configure(OTHER)
    with monkeypatch.context() as patch:
        patch.setattr(home.store_class, "delete", refuse)
        home.run("rebuild", status=2)
    assert live(home) == 1 and standing(home, 2) == ("stopped", "refused")
    report = home.json("rebuild")
    assert (report["generation"], report["chunks"]["embedded"]) == (2, 0)


@on_both_ledgers
def test_a_running_rebuild_refuses_another_and_cannot_be_promoted_or_dropped(home, model, monkeypatch):
    def meanwhile(texts):
        model.before_embedding = lambda texts: None
        home.configure(OTHER.replace("other", "third") + "[retention]\ngeneration_days = 0")
        assert "Another rebuild is running" in home.run("rebuild", status=2).stderr
        for command in ("promote", "discard"):
            assert "is being built" in home.run(command, 2, status=2).stderr
        assert standing(home, 2) == ("running", None) and not home.json("gc")["generations"]

    monkeypatch.setattr(database, "_CLAIM_SECONDS", 0.01)
    home.configure(OTHER)
    model.before_embedding = meanwhile
    assert home.json("rebuild")["swapped"]
    assert home.json("rebuild")["generation"] == 3


@on_both_ledgers
def test_a_killed_rebuild_is_named_as_stopped_and_gc_collects_it(home):
    home.configure(OTHER + "[retention]\ngeneration_days = 0")
    slow = os.environ | {"FAKE_DELAY": "300"}
    process = start("rebuild", cwd=home.root, module="tests.with_fake_model", env=slow)
    try:
        while "generation" not in home.json("status")["runs"][0]["summary"]:
            assert process.poll() is None
            time.sleep(0.1)
        assert standing(home, 2) == ("running", None)
    finally:
        process.kill()
    finish(process, status=-9)
    assert standing(home, 2) == ("stopped", "its process ended before it finished")
    assert "Generation 2 (stopped)" in home.run("status").stdout
    assert home.json("gc")["generations"] == [2]


def test_an_overtaken_generation_is_refused_before_any_work_and_can_be_discarded(home, model):
    home.configure(OTHER)
    model.before_embedding = refuse
    home.run("rebuild", status=2)
    model.before_embedding = pytest.fail
    home.configure()
    home.json("rebuild")
    assert "newer generation 3" in home.json("promote", 2, status=1)["problems"][0]
    assert standing(home, 2) == ("stopped", "refused")
    for id in (1, 3, 4):
        home.run("discard", id, status=2)
    assert "Discarded generation 2" in home.run("discard", 2).stdout
    assert [it["id"] for it in home.json("status")["generations"]] == [1, 3]
    assert "0.md" in home.found("topic0")


def refuse_topic1(model):
    """Gives a list that grows with each refusal of that text alone."""
    refusals = []

    def check(texts):
        if any("topic1" in text for text in texts):
            refusals.extend(texts if len(texts) == 1 else [])
            raise DocumentError("embed", "the model refuses this text")

    model.before_embedding = check
    return refusals


@pytest.mark.parametrize("overruling", [("rebuild", "--force"), ("promote", 2)])
def test_a_document_that_the_new_model_refuses_holds_the_swap_until_a_person_overrules(
    home, model, overruling
):
    refusals = refuse_topic1(model)
    home.configure(OTHER)
    report = home.json("rebuild", status=1)
    assert [(it["path"], it["reason"]) for it in report["failures"]] == [
        ("1.md", "the model refuses this text")
    ]
    assert len(refusals) == 1
    assert home.json("status")["generations"][1]["documents"] == 3
    assert standing(home, 2)[0] == "refused" and "1.md" in home.found("topic1")

    said = home.run(*overruling, status=1).stdout
    assert "Failed: docs/1.md" in said and "went live without the documents that failed" in said
    assert live(home) == 2 and [it["path"] for it in home.sync(status=1)["failures"]] == ["1.md"]


def leave_out_topic1(home, model):
    refusals = refuse_topic1(model)
    home.configure(OTHER)
    assert home.json("rebuild", "--force", status=1)["swapped"]
    refusals.clear()
    return refusals


def failed(home):
    status = home.json("status")
    assert status["failed"] == len(status["failures"])
    return [it["path"] for it in status["failures"]]


@on_both_ledgers
def test_a_document_that_is_left_out_is_a_failure_like_any_other(home, model):
    refusals = leave_out_topic1(home, model)
    assert failed(home) == ["1.md"] and home.json("status")["documents"] == 3
    assert home.json("history", "docs", "1.md")["state"] == "failed"
    os.utime(home.docs / "1.md", (1, 1))
    for options in (["--dry-run"], []):
        assert counts(home.sync(*options, status=1)) == {"unchanged": 3, "failed": 1}
    assert not home.json("reconcile", status=1)["stale_documents"]

    assert len(home.json("acknowledge", "docs", "1.md")["acknowledged"]) == 1
    assert len(home.sync()["acknowledged"]) == home.json("status")["acknowledged"] == 1
    assert not refusals
    home.run("retry")
    assert len(refusals) == 1
    assert home.json("rebuild")["swapped"] and len(refusals) == 2  # It loses nothing that search has.
    home.sync()


@pytest.mark.parametrize("remedy", ["retry", "rebuild", "rollback", "edit", "delete"])
def test_what_clears_the_failure_of_a_document_that_is_left_out(home, model, remedy):
    leave_out_topic1(home, model)
    model.before_embedding = lambda texts: None
    if remedy == "edit":
        home.write("1.md", "topic1 in other words")
    elif remedy == "delete":
        (home.docs / "1.md").unlink()
    else:
        home.run(remedy)
    home.sync()
    assert not failed(home) and ("1.md" in home.found("topic1")) == (remedy != "delete")


@pytest.mark.parametrize("command", ["sync", "reconcile"])
@pytest.mark.parametrize("retryable", [False, True])
def test_a_refill_needs_no_model_although_a_document_is_left_out(home, model, command, retryable):
    def check(texts):
        if any("topic1" in text for text in texts):
            raise DocumentError("embed", "the model refuses this text", retryable)

    model.before_embedding = check
    home.configure(OTHER)
    home.json("rebuild", "--force", status=1)
    home.lose_qdrant()
    model.before_embedding = refuse
    home.run(command, status=2 if retryable else 1)
    assert home.found("topic0 topic1 topic2 topic3") == ["0.md", "2.md", "3.md"] and failed(home) == ["1.md"]
    model.before_embedding = lambda texts: None
    home.sync(status=0 if retryable else 1)


def test_a_refill_ends_without_a_document_whose_vectors_are_gone_too(home, model):
    with home.open() as kb, kb.ledger.begin() as db:
        hashes = [cache.text_hash(text) for text in model.embedded if "topic1" in text]
        db.execute(tables.vectors.delete().where(tables.vectors.c.text_hash.in_(hashes)))
    home.lose_qdrant()
    model.before_embedding = refuse
    home.run("sync", status=2)
    assert home.found("topic0 topic1 topic2 topic3") == ["0.md", "2.md", "3.md"]
    model.before_embedding = lambda texts: None
    home.sync()
    home.assert_equals_a_fresh_build()


@pytest.mark.parametrize("word", ["topic", "bulk"])
def test_no_swap_loses_every_document_or_as_many_as_the_brake_holds(home, model, word):
    def check(texts):
        if any(word in text for text in texts):
            raise DocumentError("embed", "the model refuses this text")

    for n in range(11 * (word == "bulk")):
        home.write(f"more/{n}.md", f"bulk number{n}")
    home.sync()
    model.before_embedding = check
    home.configure(OTHER)
    for command in (["rebuild", "--force"], ["promote", 2]):
        report = home.json(*command, status=1)
        assert not report["swapped"] and "would lose too many" in report["problems"][0]
    assert live(home) == 1 and not failed(home)


def test_a_refused_document_that_is_mended_during_the_rebuild_is_placed(home, model, monkeypatch):
    def mend(*arguments):
        home.write("1.md", "mended")
        home.sync()
        return real(*arguments)

    real = checks.chunks_find_themselves
    monkeypatch.setattr(checks, "chunks_find_themselves", mend)
    refuse_topic1(model)
    home.configure(OTHER)
    assert not home.json("rebuild")["failures"] and home.found("mended") == ["1.md"]


def test_what_changed_during_the_checks_is_embedded_without_the_write_lock(home, model, monkeypatch):
    def edit(*arguments):
        home.write("1.md", "edited")
        home.sync()
        model.before_embedding = delete
        return real(*arguments)

    def delete(texts):
        (home.docs / "0.md").unlink()
        home.sync()

    real = checks.chunks_find_themselves
    monkeypatch.setattr(checks, "chunks_find_themselves", edit)
    monkeypatch.setattr("ragline.pipeline.system.locks._PATIENCE", 1)
    home.configure(OTHER)
    assert home.json("rebuild")["swapped"] and home.found("topic0 edited") == ["1.md", "2.md", "3.md"]


def test_a_swap_without_a_document_leaves_no_older_open_version_of_it(home, model):
    home.write("pay.md", "the open draft")
    home.sync()
    home.configure(OTHER)
    home.json("rebuild", "--no-swap")
    home.write("pay.md", "---\nacl: [hr]\n---\ntopic1 is closed now")
    home.sync()
    refuse_topic1(model)
    assert not home.json("promote", 2, status=1)["swapped"]  # Nobody has seen this failure yet.
    assert home.json("promote", 2, status=1)["swapped"]
    assert {point.payload["path"] for point in home.points()} == {f"{n}.md" for n in range(4)}


def test_rollback_does_not_lose_a_document_that_the_old_model_refuses(home, model):
    home.configure(OTHER)
    home.json("rebuild")
    home.write("new.md", "topic1 once more")
    home.sync()
    refuse_topic1(model)
    assert [it["path"] for it in home.json("rollback", status=1)["failures"]] == ["new.md"]
    assert live(home) == 2


def test_a_fall_in_quality_refuses_the_swap_and_keeps_the_generation(home, model, monkeypatch):
    golden = [{"query": f"topic{n}", "relevant": [{"doc": f"{n}.md", "text": prose(n, 2)}]} for n in range(4)]
    (home.root / "golden.jsonl").write_text("".join(json.dumps(line) + "\n" for line in golden))
    home.configure('[rebuild]\ngolden = "golden.jsonl"')
    assert [check["name"] for check in home.json("rebuild")["checks"]][-1] == "quality"

    home.configure('[rebuild]\ngolden = "golden.jsonl"\n[chunking]\nchild_tokens = 32\nparent_tokens = 32')
    report = home.json("rebuild", status=1)
    assert not report["swapped"] and "quality" in report["problems"][0] and live(home) == 2
    progress, reason = standing(home, 3)
    assert progress == "refused" and reason.startswith("quality: ")
    assert f"Reason: {reason}" in home.run("status").stdout
    assert home.json("promote", report["generation"])["swapped"] and live(home) == 3


def test_a_model_whose_queries_miss_their_own_chunks_is_refused(home, model, monkeypatch):
    from tests.kit import _FakeEmbedder

    for n in range(40):
        home.write(f"more/{n}.md", prose(100 + n, 1))
    home.sync()
    home.configure(OTHER)
    real = _FakeEmbedder.embed_query
    monkeypatch.setattr(
        _FakeEmbedder, "embed_documents", lambda self, texts: [real(self, it) for it in texts]
    )
    monkeypatch.setattr(_FakeEmbedder, "embed_query", lambda self, text: -real(self, text))
    assert "self-retrieval" in home.json("rebuild", status=1)["problems"][0]
    assert home.json("rebuild", "--force")["swapped"]


def test_no_swap_leaves_it_for_promote_which_catches_up(home):
    home.configure(OTHER)
    assert not home.json("rebuild", "--no-swap")["swapped"]
    assert [standing(home, id) for id in (1, 2)] == [(None, None), ("ready", None)]
    home.write("0.md", "later")
    home.sync()
    home.json("promote", 2)
    home.assert_equals_a_fresh_build()


def test_rollback_brings_nothing_deleted_or_closed_back(home):
    home.run("rollback", status=2)
    home.configure(OTHER)
    home.json("rebuild")
    (home.docs / "0.md").unlink()
    home.write("1.md.meta.json", {"acl": ["hr"]})
    home.write("2.md", "topic2 rewritten")
    home.sync()
    assert home.json("rollback")["generation"] == live(home) == 1
    assert home.found("topic0 topic1 topic2 topic3") == ["2.md", "3.md"]
    home.configure()
    home.assert_equals_a_fresh_build()


def test_a_new_parser_reads_again_and_carries_over_what_it_cannot(home, monkeypatch):
    real = stages.parse_all
    monkeypatch.setattr(parse, "VERSION", parse.VERSION + 1)
    monkeypatch.setattr(
        stages, "parse_all", lambda *it: [one.model_copy(update={"title": "New"}) for one in real(*it)]
    )
    (home.docs / "0.md").unlink()

    def titles():
        return {point.payload["path"]: point.payload["title"] for point in home.points()}

    before = titles()
    assert [it["path"] for it in home.json("rebuild")["carried_over"]] == ["0.md"]
    assert titles() == dict.fromkeys(before, "New") | {"0.md": before["0.md"]}
    home.write("1.md.meta.json", {"acl": ["hr"]})
    home.sync()
    assert set(titles().values()) == {"New"}
    home.json("rollback")
    assert "New" not in titles().values()
