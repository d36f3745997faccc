"""Promises 1 to 5 hold after every step of histories that Hypothesis chooses and shrinks.

A few fixed ones run by default. RAGLINE_TEST_HISTORIES asks for that many new ones instead.
"""

import os
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from ragline import Ragline
from ragline.pipeline.config import load_project
from ragline.pipeline.ledger import jobs
from ragline.pipeline.operations.sync import update
from ragline.pipeline.plan.recorded_sources import known_sources
from ragline.pipeline.queue.intake import Event, Push, accept_events, accept_push
from ragline.pipeline.queue.worker import Worker
from ragline.pipeline.run import Run
from ragline.schemas.access import Sidecar
from ragline.schemas.errors import DocumentError, RaglineError
from ragline.schemas.jobs import UpdateRequest
from tests.promises.faults import MESSAGE, Fault
from tests.promises.world import ACLS, ANCHOR, PUSHED, RECIPES, REFUSED, World

PATHS = ("hr/c.md", "a.md", "hr/d.md", "b.md", "people/c.md", "people/d.md")
STEPS = {"store": 12, "ledger": 60, "embedder": 1}  # About how many a command takes.


def call(name, *arguments):
    return st.tuples(st.just(name), *arguments)


paths, acls, texts = st.sampled_from(PATHS), st.sampled_from(ACLS), st.integers(0, 7)  # Few, so texts repeat.
faults = st.none() | st.one_of(st.tuples(st.just(part), st.integers(0, most)) for part, most in STEPS.items())
changes = st.one_of(
    call("edit", paths, texts),
    call("move", paths, paths, st.booleans()),
    call("copy", paths, paths, st.booleans()),
    call("move_folder"),
    call("delete", paths),
    call("damage", paths, st.sampled_from(["zeros", "garbage", "refused"])),
    call("sidecar", paths, acls),
    call("lose_sidecars"),
    call("front_matter", paths, acls),
    call("set_rule", acls),
    call("edit_step"),
)
commands = st.one_of(
    call("sync", faults),
    call("events", st.lists(paths | st.sampled_from(["hr", "people"]), min_size=1, max_size=4), faults),
    call("push", st.sampled_from(PUSHED), st.none() | st.integers(100, 102), acls, st.booleans()),
    call("release", st.none() | paths, faults),
    call("reconcile", faults),
    call("rebuild", st.sampled_from(RECIPES), faults),
    call("rollback", faults),
    call("purge", paths, faults),
    call("gc", st.booleans(), faults),
    call("lose_collection", st.sampled_from(["sync", "events"]), faults),
    call("sync_with_an_old_config", st.integers(0, 5)),
)


def picky(texts):
    if any(REFUSED in text for text in texts):
        raise DocumentError("embed", "the service refused a text")


class History(RuleBasedStateMachine):
    """Every step changes the source, runs a command that may fail, and checks what readers find."""

    def __init__(self, world, tally):
        super().__init__()
        self.world, self.tally = world, tally
        world.model.before_embedding = picky
        self.embedded = set()  # Model and text.
        self.synced = {}  # The files, as far as the ledger is known to have them.
        self.former = None  # The recipe that a rollback leads to, if that is known.
        self.configs = []  # Each rule that the ledger has recorded, with a copy of its config.
        self.step_edited = False  # Since the last whole sync.
        self.recorded = False  # Whether the ledger is known to have the config's rule.

    @initialize(rule=st.sampled_from(ACLS[::-1]), sidecar=st.sampled_from(ACLS[1:]), steps=st.booleans())
    def first_sync(self, rule, sidecar, steps):
        self.world.steps = steps
        for text, path in enumerate(PATHS[:4]):
            self.world.edit(path, text)
        self.world.set_rule(rule)
        self.world.set_sidecar("a.md", sidecar)
        self.sync(None)

    # One rule, because in a few histories Hypothesis would leave whole rules out.
    @rule(some=st.lists(changes, max_size=4), command=commands)
    def step(self, some, command):
        for name, *arguments in [*some, command]:
            self.tally[name] += 1
            getattr(self, name)(*arguments)
        self.tally["steps that end with a hold"] += bool(self.world.held)

    def teardown(self):
        if self.world.qdrant:
            self.world.lose_qdrant()

    # Changes to the source. One that needs a file does nothing where there is none.

    def edit(self, path, text):
        self.world.edit(path, text)

    def move(self, path, to, with_sidecar):
        if path in self.world.files and path != to:
            self.world.rename(path, to, with_sidecar)

    def copy(self, path, to, with_sidecar):
        if path in self.world.files and path != to:
            self.world.copy(path, to, with_sidecar)

    def move_folder(self):
        old, new = (
            ("hr/", "people/") if any(it.startswith("hr/") for it in self.world.files) else ("people/", "hr/")
        )
        for path in [it for it in self.world.files if it.startswith(old)]:
            self.world.rename(path, path.replace(old, new))

    def delete(self, path):
        if path in self.world.files:
            self.world.delete(path)

    def damage(self, path, kind):
        if path in self.world.files:
            self.world.edit(path, damage=kind)

    def sidecar(self, path, acl):
        if path in self.world.files:
            self.world.set_sidecar(path, acl)

    def lose_sidecars(self):
        for path in self.world.files.keys() - {*PUSHED}:
            self.world.set_sidecar(path, None)

    def front_matter(self, path, acl):
        if path in self.world.files:
            self.world.edit(path, front=acl)

    def set_rule(self, acl):
        self.recorded &= acl == self.world.rule
        self.world.set_rule(acl)

    def edit_step(self):
        self.world.edit_step()
        self.step_edited = self.world.steps

    # Commands.

    def sync(self, fault, *options, command="sync"):
        world = self.world
        before, after = world.seen, world.after_sync()
        status = self.run(fault, command, *options)
        if status != 2:
            self.expect_a_whole_sync(status)
        elif command == "sync" and fault[0] != "ledger":  # Deletions and narrower access commit first.
            kept = world.held | world.lost_sidecars
            world.expect({key: text for key, text in before.items() if key in after or key[1] in kept}, after)
        else:
            world.expect(before, after)
        self.synced = {} if status == 2 else dict(world.files)
        self.count_embedded(world.live[0], fault)
        if not status:
            world.assert_equals_a_fresh_build()
            world.model.embedded.clear()

    def reconcile(self, fault):
        self.sync(fault, command="reconcile")

    def release(self, only, fault):
        self.world.consent.release([only] if only else [*PATHS, *PUSHED])
        self.sync(fault, "--allow-wider-access", *(["--only", f"/{only}"] if only else []))
        damaged = {path for path, file in self.synced.items() if file.damage}
        assert not self.synced or not (self.world.held - damaged) & ({only} if only else {*PATHS, *PUSHED})

    def sync_with_an_old_config(self, which):
        """As a schedule on another host does."""
        self.record_the_rule()
        rule, project = self.configs[which % len(self.configs)]
        self.world.model.embedded.clear()
        with Ragline(project) as api:
            report = api.sync(restore_rules=False)
        assert any("newer rules" in it for it in report.problems) == (rule != self.world.rule)
        self.world.expect(self.world.after_sync(), synced=True)
        self.synced = dict(self.world.files)
        self.count_embedded(self.world.live[0], None)

    def events(self, named, outage):
        """Each is worked off before the next comes, so the halves of a move arrive apart."""
        self.record_the_rule()
        for place in named:
            with self.queue(outage) as kb:
                accept_events(kb, [Event(UpdateRequest(source="docs", paths=(place,)), "default", None)])
            self.expect_an_update({it for it in PATHS if it == place or it.startswith(f"{place}/")}, outage)

    def push(self, path, text, acl, outage):
        world, fault = self.world, ("store", 0) if outage else None
        if text is not None:
            world.edit(path, text)
            world.set_sidecar(path, acl)
        elif path in world.files:
            world.delete(path)
        data = world.files[path].content() if text is not None else None
        with self.queue(fault) as kb:
            accept_push(kb, known_sources(kb)["inbox"], Push(path, data, Sidecar(acl=acl)))
            after = world.after_sync({path})
            kept = {key: it for key, it in world.seen.items() if key in after or key[1] != path}
            world.expect(kept, *([world.seen] if acl is None and data else []))  # Before any worker runs.
        self.expect_an_update({path}, fault)

    def lose_collection(self, noticed_by, fault):
        self.record_the_rule()
        self.world.lose_qdrant()
        self.world.run("search", "every", status=2)
        if noticed_by == "events":
            with self.queue(fault) as kb:
                accept_events(kb, [Event(UpdateRequest(source="docs", paths=(ANCHOR,)), "default", None)])
            assert not self.world.model.embedded
            self.expect_an_update(set(), fault)
            return
        before, after = self.world.seen, self.world.after_sync()
        if fault and self.run(fault, "sync") == 2:
            with suppress(RaglineError):  # A search may be refused, but it may not lack a document.
                self.world.expect(before, after)
        self.count_embedded(self.world.live[0], fault)
        self.sync(None)

    def rebuild(self, recipe, fault):
        if self.step_edited:  # The rebuild would begin with this sync.
            self.sync(None)
        self.world.set_recipe(recipe)
        self.swap("rebuild", recipe, fault)

    def rollback(self, fault):
        if not self.former:
            self.rebuild(RECIPES[1], None)
            self.sync(None)
        self.swap("rollback", self.former, fault)

    def purge(self, path, fault):
        world, file = self.world, self.world.files.get(path)
        copies = [it for it in world.files.values() if file and it.edition == file.edition]
        if not file or file.damage or self.synced != world.files or len(copies) > 1:
            self.sync(fault)
            return
        after = {key: text for key, text in world.seen.items() if key[1] != path}
        if self.run(fault, "purge", "docs", path):
            world.expect(world.seen, after)
            assert self.run(None, "purge", "docs", path) == 0
        world.purged.add(file.edition)
        world.expect(after)
        self.forget_what_is_not_live()

    def gc(self, expired, fault):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("GENERATION", "DELETED") if expired else ():
                patch.setenv(f"RAGLINE_RETENTION__{name}_DAYS", "0")
            assert self.run(fault, "gc") != 1
        if expired:
            self.former = None
            self.forget_what_is_not_live()
        self.world.expect(self.world.seen)

    # What the commands share.

    def swap(self, command, recipe, fault):
        world, old, id = self.world, self.world.live, self.world.json("status")["live"]["id"]
        status = self.run(fault, command)
        assert status != 1
        world.expect(world.after_rules(), *([world.seen] if status else []))
        swapped = world.json("status")["live"]["id"] != id
        assert swapped or status
        assert world.live == (recipe if swapped else old)
        self.former = old if swapped else self.former
        self.count_embedded(recipe[0], fault)

    def record_the_rule(self):
        if not self.recorded:
            self.sync(None)

    def expect_a_whole_sync(self, status):
        world = self.world
        world.expect(world.after_sync(), synced=True)
        self.recorded, self.step_edited = True, False
        self.configs.append((world.rule, load_project(world.config)))
        needs_a_person = bool(world.held) or any(file.damage for file in world.files.values())
        rule_is_dead = world.rule and not any(path.startswith("hr/") for path in world.files)
        assert status == needs_a_person or (status and rule_is_dead)

    def expect_an_update(self, paths, fault):
        self.world.expect(self.world.after_sync(paths))
        self.synced = {}
        self.count_embedded(self.world.live[0], fault)

    @contextmanager
    def queue(self, outage):
        """Works off what the block has queued, through an outage of many tries if one is given."""
        world, clock = self.world, SimpleNamespace(now=jobs.time.time())
        world.model.embedded.clear()
        with world.open() as kb, pytest.MonkeyPatch.context() as patch:
            yield kb
            worker = Worker(kb, lambda request, claimed: update(Run(kb), request))
            patch.setattr(jobs, "time", SimpleNamespace(time=lambda: clock.now))
            # The ledger's own faults are the queue's too, which a worker waits out without a try.
            for _ in range(10 if outage and outage[0] != "ledger" else 0):
                clock.now += 100
                with Fault(*outage).armed(world):
                    worker.step(bulk=False)
            clock.now += 100
            worker.step(bulk=False)
            with kb.ledger.begin() as db:
                assert not jobs.depth(db) and not any(MESSAGE in it.error for it in jobs.dead_letters(db))

    def run(self, fault, *arguments):
        self.world.model.embedded.clear()
        fault = fault and Fault(*fault)
        with fault.armed(self.world) if fault else nullcontext():
            result = self.world.run(*arguments, status=None)
        fired = bool(fault and fault.fired)
        assert (result.exit_code == 2) == fired == (MESSAGE in result.stderr), result.output
        self.tally["faults that fired"] += fired
        return result.exit_code

    def count_embedded(self, model, fault):
        new = [(model, text) for text in self.world.model.embedded]
        self.world.model.embedded.clear()
        assert len(set(new)) == len(new)
        assert not self.embedded & set(new)
        if not (fault and fault[0] == "ledger"):  # Else they may not have been saved.
            self.embedded |= set(new)

    def forget_what_is_not_live(self):
        """Vectors and former texts may have been erased."""
        assert not self.world.model.embedded
        self.world.consent.holders.clear()
        live = tuple(self.world.texts if self.synced else ())
        self.embedded = {it for it in self.embedded if it[0] == self.world.live[0] and it[1].endswith(live)}


def test_the_promises_hold_after_every_step(new_ledger, qdrant, model, tmp_path_factory):
    def history():
        return History(World(tmp_path_factory.mktemp("history") / "home", model, new_ledger(), qdrant), tally)

    tally, many = Counter(), int(os.environ.get("RAGLINE_TEST_HISTORIES", 0))
    run_state_machine_as_test(
        history if many else seed(1 if new_ledger() else 3)(history),
        settings=settings(
            max_examples=many or 4,
            stateful_step_count=20,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )
    print(sorted(tally.items()))
    assert tally["faults that fired"] and tally["steps that end with a hold"]
