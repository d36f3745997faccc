import random
import shutil
import threading
from unicodedata import normalize

import pytest

from ragline.pipeline.converge.generations import check_ready
from ragline.pipeline.ledger import jobs
from ragline.pipeline.operations.sync import update
from ragline.pipeline.plan import recorded_sources
from ragline.pipeline.queue.intake import Event, Push, accept_events, accept_push
from ragline.pipeline.queue.worker import Worker
from ragline.pipeline.run import Run
from ragline.pipeline.sources.folder import Folder
from ragline.pipeline.system.locks import locked
from ragline.schemas.access import Sidecar
from ragline.schemas.errors import QueueFull, TransientError
from ragline.schemas.jobs import UpdateRequest
from tests.http.running import until
from tests.kit import SAMPLE, prose

PUSH = '[sources.inbox]\nurl = "push:"\n'
HR = ("--principal", "group:hr")

ON_POSTGRESQL = pytest.mark.parametrize("queue", ["postgresql"], indirect=True)


class Queue:
    def __init__(self, kb):
        self.kb = kb
        self.worker = Worker(kb, lambda request, claimed: update(Run(kb), request))

    def event(self, *paths, delivery=None):
        event = Event(UpdateRequest(source="docs", paths=paths), "default", delivery)
        [accepted] = accept_events(self.kb, [event])
        assert not isinstance(accepted, QueueFull)
        return accepted

    def push(self, path, text, version=None, **own):
        source = recorded_sources.known_sources(self.kb)["inbox"]
        return accept_push(self.kb, source, Push(path, text and text.encode(), Sidecar(**own), version))

    def drain(self):
        while self.worker.step(False) or self.worker.step(True):
            pass

    def states(self, accepted):
        return {path: outcome.state for path, outcome in self.job(accepted).outcomes.items()}

    def job(self, accepted):
        with self.kb.ledger.begin() as db:
            return jobs.find(db, accepted.job)


@pytest.fixture
def queue(home, request, monkeypatch):
    if hasattr(request, "param"):
        monkeypatch.setenv("RAGLINE_LEDGER__URL", request.getfixturevalue(request.param)())
    home.configure(PUSH + "[server]\nmax_attempts = 2\nmax_queue = 60")
    for n in range(20):
        home.write(f"sub/{n}.md", f"note number{n} {prose(n, 1)}")
    home.sync()
    with home.open() as kb:
        yield Queue(kb)


@pytest.fixture
def later(monkeypatch):
    """Moves the queue's clock on."""
    from types import SimpleNamespace

    def by(seconds):
        now = jobs.time.time
        monkeypatch.setattr(jobs, "time", SimpleNamespace(time=lambda: now() + seconds))

    return by


def test_only_what_is_named_is_read_and_an_edit_lists_no_more(home, queue, monkeypatch):
    home.write("sub/0.md", "named in the event, and edited")
    home.write("sub/1.md", "unnamed and edited")
    listings, real = [], Folder.list
    monkeypatch.setattr(Folder, "list", lambda *it: listings.append(real(*it)) or listings[-1])
    accepted = queue.event("sub/0.md")
    queue.drain()
    assert queue.job(accepted).state == "done" and home.found("edited") == ["sub/0.md"]
    assert [list(listing.files) for listing in listings] == [["sub/0.md"]]


def test_events_for_a_folder_a_sidecar_and_a_whole_source(home, queue):
    home.write("new/deep/a.md", "fresh")
    home.write("sub/0.md.meta.json", {"acl": ["group:hr"]})
    home.write("other.md", "fresh")
    queue.event("new", "sub/0.md.meta.json")
    queue.drain()
    assert home.found("fresh") == ["new/deep/a.md"] and "sub/0.md" not in home.found("note")
    queue.event()
    queue.drain()
    assert home.found("fresh") == ["new/deep/a.md", "other.md"]


@ON_POSTGRESQL
def test_repeats_and_equal_events_share_a_job(queue):
    first = queue.event("a.md", delivery="1")
    assert queue.event("a.md").job == first.job
    queue.drain()
    again = queue.event("a.md", delivery="1")
    assert (again.job, again.repeated) == (first.job, True)
    assert queue.event("a.md").job != first.job


def test_a_full_queue_refuses_all_but_deletions(home, queue):
    queue.push("a.md", "secret")
    queue.drain()
    for n in range(60):
        queue.event(f"{n}.md")
    with pytest.raises(QueueFull):
        queue.push("a.md", "other")
    queue.push("a.md", None)
    assert home.found("secret") == []


def test_the_brake_covers_events_one_by_one(home, queue):
    shutil.rmtree(home.docs / "sub")
    home.write("left.md", "left")
    for n in range(20):
        accepted = queue.event(f"sub/{n}.md")
        queue.drain()
    assert len(home.found("note")) == 20 and "brake" in queue.job(accepted).error
    assert len(home.json("status")["dead_letters"]) == 20
    home.sync("--allow-mass-delete")
    assert home.json("status")["dead_letters"] == []


@ON_POSTGRESQL
def test_an_outage_is_waited_out_however_long_it_lasts(home, queue, model, later):
    def down(texts):
        raise TransientError("the service is down")

    home.write("a.md", "fresh")
    model.before_embedding = down
    accepted = queue.event("a.md")
    for tries in range(1, 10):
        queue.drain()
        assert (queue.job(accepted).state, queue.job(accepted).attempts) == ("queued", tries)
        later(65)
    model.before_embedding = lambda texts: None
    queue.drain()
    assert queue.job(accepted).state == "done" and home.found("fresh") == ["a.md"]


@ON_POSTGRESQL
def test_an_event_that_joins_a_screened_job_has_it_screened_again(home, queue, later):
    first = queue.event("sub/0.md")
    assert not queue.worker.screen(False)
    later(1)
    assert queue.worker.screen(False) and not queue.worker.screen(False)
    (home.docs / "sub/0.md").unlink()
    assert queue.event("sub/0.md").job == first.job
    assert queue.worker.screen(False) and "sub/0.md" not in home.found("note")


def test_deletions_and_narrower_access_do_not_wait_for_the_embedder(home, queue, model):
    def stored():
        return {point.payload["path"]: point.payload for point in home.points()}

    asked, answer, before = threading.Event(), threading.Event(), stored()
    model.before_embedding = lambda texts: (asked.set(), answer.wait(120))
    home.write("new.md", "fresh")
    gone = home.write("gone.md", "fleeting")
    accepted = [queue.event("new.md", "gone.md")]
    queue.worker.start()
    try:
        assert asked.wait(60)
        gone.unlink()
        (home.docs / "sub/0.md").unlink()
        home.write("sub/1.md", "---\nacl: [group:hr]\n---\nnumber1 has a new text")
        accepted.append(queue.event("gone.md", "sub/0.md", "sub/1.md"))
        until(lambda: "sub/0.md" not in (now := stored()) and now["sub/1.md"] != before["sub/1.md"])
        assert not {"sub/0.md", "sub/1.md"} & {*home.found("note")} and "sub/1.md" in home.found("note", *HR)
        answer.set()
        until(lambda: all(queue.job(it).state == "done" for it in accepted))
    finally:
        answer.set()
        queue.worker.stop()
    assert queue.states(accepted[1])["sub/0.md"] == "deleted"
    assert not home.json("history", "docs", "gone.md")["versions"]
    home.assert_equals_a_fresh_build()


def test_acknowledge_clears_a_dead_letter_at_once(home, queue):
    for name in ("a.pdf", "b.pdf"):
        home.write(name, b"%PDF-1.4 broken")
    accepted = queue.event("a.pdf", "b.pdf")
    queue.drain()
    home.run("acknowledge", "docs", "a.pdf")
    [dead] = home.json("status")["dead_letters"]
    assert dead["error"].startswith("b.pdf")
    home.run("acknowledge")
    assert queue.job(accepted).state == "done"
    assert queue.states(accepted) == {"a.pdf": "skipped", "b.pdf": "skipped"}


def test_a_deletion_outlasts_a_busy_write_lock(home, queue, later, monkeypatch):
    monkeypatch.setattr("ragline.pipeline.system.locks._PATIENCE", 0.01)
    (home.docs / "sub/0.md").unlink()
    accepted = queue.event("sub/0.md")
    with locked(home.root / ".ragline/write"):
        for _ in range(4):
            queue.drain()
            later(65)
    queue.drain()
    assert queue.job(accepted).state == "done" and "sub/0.md" not in home.found("note")


def test_a_job_that_keeps_ending_its_worker_is_given_up_and_retry_replays_it(home, queue, later):
    home.write("a.md", "fresh")
    accepted = queue.event("a.md")
    for _ in range(2):
        with queue.kb.ledger.begin() as db:
            jobs.claim(db, bulk=False)
        later(jobs.LEASE_SECONDS + 1)
    queue.drain()
    assert queue.job(accepted).state == "dead" and "lease ran out" in home.run("status").stdout
    home.json("retry")
    assert queue.job(accepted).state == "done" and home.found("fresh") == ["a.md"]


@ON_POSTGRESQL
def test_a_job_gives_the_outcome_of_each_path(home, queue):
    home.write("new/a.md", "fresh")
    home.write("tool.exe", b"MZ\0\0\x01")
    home.write(".hidden/b.md", "fresh")
    home.write(normalize("NFD", "nghỉ.md"), "fresh")
    (home.docs / "sub/0.md").unlink()
    event = queue.event("new", "tool.exe", ".hidden/b.md", "nghỉ.md", "sub/0.md", "sub/1.md", "sub\\2.md")
    pushes = queue.push("tool.exe", "MZ\0\0"), queue.push("blank.md", " \n")
    queue.drain()
    assert queue.states(event) == {
        **dict.fromkeys(["new", "nghỉ.md", "sub/1.md"], "indexed"),
        **dict.fromkeys(["tool.exe", ".hidden/b.md"], "skipped"),
        "sub/0.md": "deleted",
        "sub\\2.md": "not found",
    }
    assert "backslash" in queue.job(event).outcomes["sub\\2.md"].reason and len(home.found("fresh")) == 2
    reasons = [outcome.reason for it in pushes for outcome in queue.job(it).outcomes.values()]
    assert reasons == ["unsupported type", "empty"]


@pytest.mark.parametrize("paths", [(), ("new",), ("new/a.pdf", "new/b.pdf", "new/good.md")])
def test_a_dead_letter_clears_as_its_files_are_mended_and_retried(home, queue, paths):
    for name in "ab":
        home.write(f"new/{name}.pdf", f"%PDF-1.7 broken {name}")
    home.write("new/good.md", "fresh")
    accepted = queue.event(*paths)
    queue.drain()
    for name, state in [("a", "dead"), ("b", "done")]:
        assert f"new/{name}.pdf" in queue.job(accepted).error
        home.write(f"new/{name}.pdf", next(SAMPLE.rglob("*.pdf")).read_bytes())
        update(Run(queue.kb), UpdateRequest(source="docs", paths=(f"new/{name}.pdf",)))
        assert (queue.job(accepted).state, queue.states(accepted)[f"new/{name}.pdf"]) == (state, "indexed")


@pytest.mark.parametrize("noticed_by", ["an event", "the idle worker"])
def test_a_lost_collection_is_refilled_whole(home, queue, model, noticed_by):
    before, model.embedded = home.content(), []
    home.lose_qdrant()
    if noticed_by == "an event":
        queue.event("sub/0.md")
        queue.drain()
    else:
        queue.worker.tend()
    check_ready(queue.kb)
    assert home.content() == before and not model.embedded


def test_the_idle_worker_optimises_after_writes_only(home, queue, monkeypatch):
    calls = []
    monkeypatch.setattr(home.store_class, "optimise", lambda store: calls.append(store))
    queue.worker.tend()
    queue.push("a.md", "fresh")
    queue.drain()
    assert not calls
    queue.worker.tend()
    queue.worker.tend()
    assert len(calls) == 1


def test_a_retry_of_one_file_while_its_source_is_unmounted_leaves_it_failed(home, queue):
    home.write("bad.pdf", b"%PDF-1.7 broken")
    home.sync(status=1)
    home.docs.rename(home.root / "unmounted")
    update(Run(queue.kb), UpdateRequest(source="docs", paths=("bad.pdf",)))
    assert home.json("history", "docs", "bad.pdf")["state"] == "failed"


def test_a_push_without_its_list_keeps_the_old_one(home, queue):
    queue.push("a.md", "salary " + prose(1), acl=["group:hr"])
    queue.drain()
    queue.push("b.md", "salary " + prose(2), acl=["group:hr"])  # No worker sees this one.
    pushes = [
        queue.push("a.md", "salary " + prose(3), metadata={"year": 2027}),
        queue.push("b.md", "salary " + prose(4)),
        queue.push("copy.md", "salary " + prose(1)),
    ]
    queue.drain()
    assert [state for it in pushes for state in queue.states(it).values()] == ["held"] * 3
    assert "a.md" not in queue.job(pushes[2]).error  # The sender may not know of it.
    assert home.found("salary") == [] and home.found("salary", *HR) == ["a.md", "b.md", "copy.md"]
    queue.push("a.md", "salary " + prose(3), acl=["*"])
    queue.push("other.md", "salary " + prose(4), acl=["*"])
    queue.drain()
    assert home.found("salary") == ["a.md", "other.md"]
    assert home.sync(status=1)["held_access"] == 2


@pytest.mark.parametrize(
    "events", [["people/a.md"], ["people"], ["hr", "people"], ["people/a.md", "hr/a.md"]]
)
def test_a_folder_that_is_renamed_out_of_its_rule_is_held_by_events_too(home, queue, events):
    home.configure(f'[[sources.docs.rules]]\nglob = "hr/**"\nacl = ["group:hr"]\n{PUSH}')
    home.write("hr/a.md", "salary " + prose(50))
    home.sync()
    (home.docs / "hr").rename(home.docs / "people")
    home.write("people/new.md", "salary " + prose(51))
    for path in ["people/new.md", *events]:
        queue.event(path)
        queue.drain()
    assert home.found("salary") == [] and {"people/a.md", "people/new.md"} <= {*home.found("salary", *HR)}


def test_an_event_for_a_misnamed_sidecar_hides_its_document(home, queue):
    home.write("sub/0.md.meta.yaml", "acl: [group:hr]")
    queue.event("sub/0.md.meta.yaml")
    queue.drain()
    assert "sub/0.md" not in home.found("note")


def test_a_bad_file_kills_only_its_own_job(home, queue):
    home.write("bad.pdf", b"%PDF-1.7 broken")
    home.write("good.md", "fresh")
    bad, good = queue.event("bad.pdf"), queue.event("good.md")
    queue.drain()
    assert (queue.job(bad).state, queue.job(good).state) == ("dead", "done")


def test_a_job_whose_worker_died_runs_when_its_lease_ends(home, queue, later):
    home.write("a.md", "fresh")
    queue.event("a.md")
    with queue.kb.ledger.begin() as db:
        jobs.claim(db, bulk=False)
    queue.drain()
    assert home.found("fresh") == []
    later(jobs.LEASE_SECONDS + 1)
    queue.drain()
    assert home.found("fresh") == ["a.md"]


@pytest.mark.parametrize("order", [["a.md", "b.md"], ["b.md", "a.md"]])
def test_a_rename_in_two_events_keeps_the_sidecar(home, queue, order):
    home.write("a.md", text := f"salary {prose(99)}")
    home.write("a.md.meta.json", {"acl": ["group:hr"]})
    home.sync()
    (home.docs / "a.md").unlink()
    home.write("b.md", f"{text} More.")
    for path in order:
        queue.event(path)
        queue.drain()
    assert home.found("salary") == [] and home.found("salary", *HR) == ["b.md"]


def test_an_event_fences_out_a_sync_that_read_the_file_before_it_went(home, queue, model):
    def delete(texts):
        model.before_embedding = lambda texts: None
        (home.docs / "a.md").unlink()
        queue.event("a.md")
        queue.drain()

    home.write("a.md", "fleeting")
    model.before_embedding = delete
    home.sync()
    assert home.found("fleeting") == []


def test_shuffled_and_repeated_events_end_as_a_fresh_build(home, queue):
    rng, events = random.Random(0), []
    for step in range(40):
        file = home.docs / (path := f"sub/{rng.randrange(25)}.md")
        file.unlink() if file.exists() and rng.random() < 0.3 else file.write_text(prose(step))
        events += [path] * rng.randint(1, 3)
    rng.shuffle(events)
    for path in events:
        queue.event(path)
        if rng.random() < 0.2:
            queue.drain()
    queue.drain()
    home.assert_equals_a_fresh_build()


@ON_POSTGRESQL
def test_a_pushed_deletion_or_narrowing_holds_before_any_worker_runs(home, queue):
    for name in "abc":
        queue.push(f"{name}.md", "salary")
    queue.drain()
    queue.push("a.md", None)
    queue.push("b.md", "salary, raised", acl=["group:hr"])
    queue.push("c.md", "---\nacl: [group:hr]\n---\nsalary")
    assert home.found("salary") == []
    queue.drain()
    assert home.found("salary", *HR) == ["b.md", "c.md"]


def test_an_older_version_is_dropped_after_a_deletion_too(home, queue):
    assert not queue.push("a.md", "second", version=2).dropped
    assert queue.push("a.md", "first", version=1).dropped
    queue.drain()
    assert home.found("second") == ["a.md"]
    queue.push("a.md", None, version=3)
    assert queue.push("a.md", "second", version=2).dropped
    queue.drain()
    assert home.found("first second") == []


def test_a_pushed_document_survives_a_rebuild_and_not_a_purge(home, queue):
    queue.push("a.md", "zanzibar")
    queue.drain()
    home.configure(PUSH + '[embedding]\nmodel = "other/model"')
    home.json("rebuild")
    home.sync()
    assert home.found("zanzibar") == ["a.md"]
    home.json("purge", "inbox", "a.md")
    assert not any(b"zanzibar" in file.read_bytes() for file in (home.root / ".ragline").glob("ledger.db*"))


def test_a_server_with_an_old_config_cannot_reopen(home, queue):
    home.configure(f'acl = ["group:hr"]\n{PUSH}')
    home.sync()
    assert recorded_sources.record_if_new(Run(queue.kb)) == ["docs"]
    home.write("a.md", "salary")
    queue.event()
    queue.drain()
    assert home.found("salary note") == [] and home.found("salary", *HR) == ["a.md"]


def test_a_push_takes_nothing_from_another_with_the_same_bytes(home, queue):
    queue.push("theirs.md", "same words", metadata={"deal": "secret"})
    queue.drain()
    queue.push("theirs.md", "other words", metadata={"deal": "secret"})
    queue.push("mine.md", "same words")
    queue.drain()
    assert [(hit["path"], hit["metadata"]) for hit in home.hits("same", "--mode", "bm25")] == [
        ("mine.md", {})
    ]
    home.sync()
