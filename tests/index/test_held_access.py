"""Access widens only when someone says so."""

import shutil

import pytest

from ragline import Ragline
from ragline.pipeline.config import load_project
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.reports import SyncRequest
from ragline.schemas.upkeep import GcRequest, RebuildRequest, ReconcileRequest
from tests.kit import counts, prose, refuse

HR = ("--principal", "group:hr")
PAY = "salary " + prose(1)


def rule(glob, **fields):
    return f'[[sources.docs.rules]]\nglob = "{glob}"\n' + "".join(f"{k} = {v!r}\n" for k, v in fields.items())


HR_RULE = rule("hr/**", acl=["group:hr"])


def move(home, old, new):
    (home.docs / new).parent.mkdir(exist_ok=True)
    (home.docs / old).rename(home.docs / new)


@pytest.fixture
def closed(home):
    """A rule closes hr/pay.md and one more file."""
    home.configure(HR_RULE)
    home.write("hr/pay.md", PAY)
    home.write("hr/other.md", prose(2))
    home.write("open.md", prose(3))
    home.sync()
    return home


def test_a_renamed_folder_is_held_until_it_is_released(closed):
    home = closed
    move(home, "hr", "people")
    assert home.sync("--dry-run", status=1)["held_access"] == 2
    for _ in range(2):
        report = home.sync(status=1)
        assert (report["held_access"], report["chunks"]["embedded"]) == (2, 0)
        assert home.found("salary") == [] and home.found("salary", *HR) == ["people/pay.md"]
    assert home.json("status")["held_access"] == 2
    assert {tuple(it.payload["acl"]) for it in home.points() if "people" in it.payload["path"]} == {
        ("group:hr",)
    }

    assert home.sync("--allow-wider-access", "--only", "**/other.md", status=1)["held_access"] == 1
    assert home.found("salary") == []
    assert home.sync("--allow-wider-access")["held_access"] == 0
    home.write("people/pay.md", PAY + " One more line.")
    home.sync()
    move(home, "people", "staff")
    home.json("reconcile")
    assert home.found("salary") == ["staff/pay.md"]


@pytest.mark.parametrize("remedy", ["mend the rule", "rename it back"])
def test_new_files_are_held_while_a_rule_has_lost_its_files(closed, remedy):
    home = closed
    move(home, "hr", "people")
    home.write("people/new.md", "salary " + prose(4))
    home.write("notes.md", "notes " + prose(5))
    move(home, "open.md", "renamed.md")
    assert home.sync(status=1)["held_access"] == 4
    assert home.found("salary notes") == []
    if remedy == "mend the rule":
        home.configure(HR_RULE.replace("hr/**", "people/**"))
    else:
        move(home, "people", "hr")
    home.sync()
    assert home.found("salary notes") == ["notes.md"]
    home.assert_equals_a_fresh_build()


@pytest.mark.parametrize("slip", ["a misspelt rule", "one file comes back"])
def test_new_files_stay_held_while_any_of_the_rules_files_is_outside_it(closed, slip):
    move(closed, "hr", "people")
    closed.write("people/new.md", "salary " + prose(4))
    closed.sync(status=1)
    if slip == "a misspelt rule":
        closed.configure(HR_RULE.replace("hr/**", "peple/**"))
    else:
        closed.write("hr/pay.md", PAY)
        closed.write("hr/other.md", prose(2))
    assert closed.sync(status=1)["held_access"] == 3 and closed.found("salary") == []


def test_a_held_file_keeps_its_tenant_and_a_list_that_the_source_lacks(home):
    home.configure('acl = ["group:staff"]\n' + rule("hr/**", tenant="acme", acl=["group:hr"]))
    home.write("hr/pay.md", PAY)
    home.sync()
    move(home, "hr", "people")
    home.sync(status=1)
    assert home.found("salary", "--principal", "group:staff", *HR) == []
    assert home.found("salary", "--tenant", "acme", *HR) == ["people/pay.md"]
    home.configure('acl = ["group:staff"]\n' + rule("hr/**", tenant="acme", acl=["user:an"]))
    home.sync(status=1)
    assert home.found("salary", "--tenant", "acme", *HR) == []


@pytest.mark.parametrize(
    "path, text",
    [
        ("pay.md", PAY),
        ("pay.md", PAY[: len(PAY) * 3 // 4] + " And a new end."),
        ("pay.html", f"<html><body><p>{PAY}</p></body></html>"),
        ("all.md", f"{prose(8, 30)}\n\n{PAY}\n\n{prose(9, 30)}"),
        ("open.md", f"{prose(3)}\n\n{PAY}"),
    ],
    ids=["copy", "edited", "other format", "quoted", "pasted"],
)
def test_a_copy_of_most_of_a_closed_text_is_held(closed, path, text):
    closed.write(path, text)
    assert [it["path"] for it in closed.sync(status=1)["held"]] == [path]
    assert closed.found("salary") == [] and path in closed.found("salary", *HR)


def test_a_hold_lasts_through_edits_moves_a_deletion_and_a_rebuild(closed):
    home = closed
    (home.docs / "hr/pay.md").unlink()
    home.sync()
    home.write("a.md", PAY)
    home.sync(status=1)
    home.write("a.md", "salary " + prose(7))
    home.sync(status=1)
    move(home, "a.md", "b.md")
    home.sync(status=1)
    home.json("rebuild")
    home.json("retry", status=1)
    assert home.found("salary") == [] and home.found("salary", *HR) == ["b.md"]


def test_a_stopped_sync_does_not_forget_where_a_file_came_from(closed, model):
    (closed.docs / "hr/pay.md").unlink()
    closed.write("pay.md", PAY + " More.")
    model.before_embedding = refuse
    closed.run("sync", status=2)
    model.before_embedding = lambda texts: None
    assert closed.sync(status=1)["held_access"] == 1


def test_a_move_under_a_rule_says_so_for_the_field_that_the_rule_sets(home):
    home.configure(rule("**", acl=["*"]) + HR_RULE + rule("public/**", acl=["*"]) + rule("b/**", tenant="b"))
    for n, name in enumerate(["hr/a", "hr/b", "hr/c", "hr/d", "hr/stays", "public/x", "b/x"]):
        home.write(f"{name}.md", f"{'salary' * name.startswith('hr')} {prose(n)}")
    home.write("hr/d.md.meta.json", {"acl": ["user:an"]})
    home.sync()
    for name, folder in zip("abcd", ["public", "b", "misc", "public"], strict=True):
        move(home, f"hr/{name}.md", f"{folder}/{name}.md")
    assert [it["path"] for it in home.sync(status=1)["held"]] == ["b/b.md", "misc/c.md", "public/d.md"]
    assert home.found("salary") == ["public/a.md"] and home.found("salary", "--tenant", "b") == []
    assert home.found("salary", "--tenant", "b", *HR) == ["b/b.md"]
    assert home.found("salary", "--principal", "user:an") == ["public/a.md", "public/d.md"]


def test_ordinary_work_holds_nothing(home):
    template = prose(10, 6)
    home.configure(HR_RULE)
    home.write("template.md", f"{template}\n\nName: ____")
    home.write("hr/an.md", f"{template}\n\nName: An, who earns ninety million a month.")
    home.write("hr/handbook.md", prose(11))
    home.write("handbook.md", prose(11))
    home.write("hr/note.md", "See the attached file.")
    home.write("hr/empty.csv", header := ",".join(f"column {n}" for n in range(9)) + "\n")
    home.sync()
    home.write("list.csv", header + "\n".join(",".join(prose(n, 1).split()[:9]) for n in range(9)))
    home.write("binh.md", f"{template}\n\nName: Binh, who asks for a new chair.")
    home.write("copy of handbook.md", prose(11) + " Edited.")
    move(home, "handbook.md", "renamed.md")
    home.write("mail.md", f"See the attached file. {prose(12)}")
    home.sync()
    home.assert_equals_a_fresh_build()

    shutil.copy(home.docs / "hr/an.md", home.docs / "an.md")  # Nearly all of it is the open template.
    assert [it["path"] for it in home.sync(status=1)["held"]] == ["an.md"]


def test_a_text_that_was_open_once_is_held_after_it_has_been_closed(closed):
    move(closed, "open.md", "hr/was open.md")
    closed.sync()
    closed.write("copy.md", prose(3))
    assert closed.sync(status=1)["held_access"] == 1


def test_an_edited_copy_of_one_among_many_forms_is_held(home):
    home.configure(HR_RULE)
    home.write("template.md", template := prose(10, 12))
    for n in range(60):
        home.write(f"hr/{n}.md", f"{template}\n\nName {n}: {' '.join(prose(n, 1).split()[:12])}")
    home.sync()
    for n in range(0, 60, 6):
        home.write(f"{n}.md", (home.docs / f"hr/{n}.md").read_text() + "\n\nSigned.")
    assert home.sync(status=1)["held_access"] == 10


@pytest.mark.parametrize("step", ["edit a copy", "rewrite a moved file", "quote a deleted file"])
def test_a_hold_gives_no_new_text_to_the_old_readers(home, step):
    home.configure('acl = ["group:staff"]\n' + rule("partners/**", acl=["group:partner"]))
    home.write("partners/stays.md", prose(2))
    offer = home.write("partners/offer.md", prose(1))
    home.sync()
    if step != "edit a copy":
        offer.unlink()
    if step != "quote a deleted file":
        home.write("ours.md", prose(1))
        home.sync(status=1)
    home.write("ours.md", f"{prose(1)}\n\nOur floor price. {prose(3, 1 if step == 'edit a copy' else 9)}")
    assert home.sync(status=1)["held_access"] == 1
    assert home.found("floor", "--principal", "group:partner") == []


def test_a_release_names_what_it_opens_although_nobody_has_seen_it_held(closed):
    move(closed, "hr/pay.md", "pay.md")
    for options in (["--dry-run"], []):
        report = closed.sync("--allow-wider-access", *options)
        assert [it["path"] for it in report["released"]] == ["pay.md"] and report["held_access"] == 0
        assert counts(report) == {"added": 1, "deleted": 1, "unchanged": 2}


def test_a_release_outlasts_a_moment_in_which_the_file_is_empty(closed):
    closed.write("copy.md", PAY)
    closed.sync("--allow-wider-access")
    for text in ("", PAY):
        closed.write("copy.md", text)
        closed.sync()
    assert closed.found("salary") == ["copy.md"]


@pytest.mark.parametrize("name", ["report.txt", "report.md"])
def test_a_sidecar_that_was_there_for_another_file_says_nothing(home, name):
    for stem, text, group in [("pay", PAY, "group:hr"), ("report", prose(2), "group:staff")]:
        home.write(f"{stem}.md", text)
        home.write(f"{stem}.meta.json", {"acl": [group]})
    home.sync()
    if name == "report.md":
        (home.docs / name).unlink()
        home.sync()
    move(home, "pay.md", name)
    assert (
        home.sync(status=1)["held_access"] == 1 and home.found("salary", "--principal", "group:staff") == []
    )


@pytest.mark.parametrize(
    "name", ["pay (An's conflicted copy 2027-01-04).md", "pay.sync-conflict-20270104-AB.md"]
)
def test_a_conflicted_copy_is_known_by_its_name_too(home, name):
    home.write("pay.md", PAY)
    home.write("pay.md.meta.json", {"acl": ["group:hr"]})
    home.sync()
    for path in ("pay.md", name):
        home.write(path, "salary, all new")
    assert [it["path"] for it in home.sync(status=1)["held"]] == [name]


def test_an_open_file_with_a_closed_twin_is_renamed_by_two_events(closed):
    closed.write("hr/twin.md", prose(3))
    closed.sync()
    move(closed, "open.md", "renamed.md")
    for path in ("open.md", "renamed.md"):
        request = UpdateRequest(source="docs", paths=(path,))
        assert Ragline(load_project(closed.config)).run(request).held_access == 0


def test_a_folder_with_only_a_marker_or_a_stray_file_has_lost_its_share(home):
    for n in range(24):
        home.write(f"{'share' if n % 2 else 'local'}/{n}.md", f"note {n}")
    home.sync()
    shutil.rmtree(home.docs / "share")
    home.write("share/NOT_MOUNTED", "")
    home.write("share/saved meanwhile.md", "words")
    for _ in range(2):
        assert home.sync(status=1)["held_deletions"] == 12


def test_a_new_file_stays_held_when_others_are_released_and_the_rule_matches_again(closed):
    move(closed, "hr", "people")
    closed.write("people/new.md", "bonuses " + prose(4))
    closed.sync(status=1)
    closed.write("hr/readme.md", "We have moved.")
    closed.sync("--allow-wider-access", "--only", "pay.md", "--only", "other.md", status=1)
    assert closed.sync(status=1)["held_access"] == 1 and closed.found("bonuses") == []


@pytest.mark.parametrize(
    "text, moved, held",
    [
        ("This document is about zebras. And one more sentence follows it.", False, 1),
        (f"This document is about zebras. {prose(5)}", True, 1),
        (f"This document is about zebras. {prose(5)}", False, 0),
        ("This document is about lunch.", False, 0),
    ],
    ids=["extended", "moved and extended", "quoted", "alike"],
)
def test_a_short_text_is_told_from_a_common_phrase(closed, text, moved, held):
    short = closed.write("hr/short.md", "This document is about zebras.")
    closed.sync()
    if moved:
        short.unlink()
    closed.write("new.md", text)
    assert closed.sync(status=held)["held_access"] == held


def test_undoing_an_overwrite_ends_its_hold(closed):
    closed.write("open.md", PAY)
    closed.sync(status=1)
    closed.write("open.md", prose(3))
    closed.sync()
    closed.assert_equals_a_fresh_build()


def test_a_first_sync_holds_nothing_whatever_its_batches(home, monkeypatch):
    monkeypatch.setattr("ragline.pipeline.converge.converge._BATCH_DOCUMENTS", 1)
    home.configure(HR_RULE)
    for n in range(6):
        home.write(f"hr/{n}.md", prose(n))
        home.write(f"open/{n}.md", prose(n))
    assert counts(home.sync()) == {"added": 12}


@pytest.mark.parametrize(
    "remedy, finders", [({"acl": ["group:hr"]}, []), ({"acl": ["*"]}, ["pay.md"]), (None, ["pay.md"])]
)
def test_a_file_whose_sidecar_vanishes_is_held(home, remedy, finders):
    home.write("pay.md", PAY)
    sidecar = home.write("pay.md.meta.json", {"acl": ["group:hr"]})
    home.sync()
    sidecar.unlink()
    for text in (PAY, b"\0\0\x01", "salary, all new"):
        home.write("pay.md", text)
        assert home.sync(status=1)["held_access"] == 1
        assert home.found("salary") == [] and home.found("salary", *HR) == ["pay.md"]
    if remedy:
        home.write("pay.md.meta.json", remedy)
    home.sync(*[] if remedy else ["--allow-wider-access"])
    assert home.sync()["held_access"] == 0 and home.found("salary") == finders


@pytest.mark.parametrize("front_matter", ["", "---\nacl: [group:hr, group:staff]\n---\n"])
def test_a_conflicted_copy_without_the_sidecar_is_held(home, front_matter):
    home.write("pay.md", front_matter + PAY)
    home.write("pay.md.meta.json", {"acl": ["group:hr"]})
    home.sync()
    home.write("pay (conflicted copy).md", front_matter + PAY + " My change.")
    home.sync(status=1)
    assert home.found("salary", "--principal", "group:staff") == [] and len(home.found("salary", *HR)) == 2


def test_a_file_that_is_rewritten_as_it_moves_is_known_by_its_name_and_sidecar(home):
    home.write("a/pay.md", PAY)
    home.write("a/pay.md.meta.json", {"acl": ["group:hr"]})
    home.sync()
    (home.docs / "a/pay.md").unlink()
    home.write("b/pay.md", "salary, all new")
    assert home.sync(status=1)["held_access"] == 1


def test_an_edit_of_the_config_or_of_a_list_widens_although_a_twin_stays_closed(home):
    home.configure(HR_RULE)
    home.write("hr/a.md", PAY)
    home.write("b.md", f"---\nacl: [group:hr]\n---\n{PAY}")
    for name in ("c", "twin"):
        home.write(f"{name}.md", PAY)
        home.write(f"{name}.md.meta.json", {"acl": ["group:hr"]})
    home.sync()
    home.configure()
    home.write("c.md.meta.json", {"metadata": {"year": 2027}})
    for name in ("hr/a", "b", "c"):
        home.write(f"{name}.md", PAY + " Edited.")
    home.sync()
    assert home.found("salary") == ["b.md", "c.md", "hr/a.md"]


@pytest.mark.parametrize("seen_before", [True, False])
def test_a_closed_file_that_is_seen_half_written_stays_closed(home, seen_before):
    whole = "---\ntitle: salary review\nauthor: An\nacl: [group:hr]\n---\nsalary figures"
    if seen_before:
        home.write("a.md", whole)
        home.sync()
    for cut in ("author", "hor: An", "acl", "cl:"):
        home.write("a.md", whole[: whole.index(cut)])
        assert "half-written" in home.sync(status=1)["failures"][0]["reason"]
        assert home.found("salary") == [] and home.found("figures", *HR) == ["a.md"] * seen_before
    home.write("a.md", whole)
    home.write("b.md", "---\nA page that opens with a rule.\n\nAnd goes on.")
    home.sync()


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.md.metadata.json", '{"acl": ["group:hr"]}'),
        ("a.md.meta.yaml", "acl:\n  - group:hr"),
        ("a.md.meta.json.txt", '{"acl": ["group:hr"]}'.encode("utf-16")),
        ("a.md.json", '{"acl": ["group:hr"]}'),
        ("a.md.meta (1).json", '{"acl": ["group:hr"]}'),
        (".a.md.meta.json", '{"acl": ["group:hr"]}'),
        ("A.meta.yml", "acl: [group:hr]"),
        ("a.md.meta.json", {"metadata": {"acl": ["group:hr"]}}),
        ("a.md.meta.json", {"acl": None}),
    ],
)
def test_what_is_plainly_meant_as_a_list_hides_its_document(home, name, content):
    home.write("a.md", "salary")
    home.sync()
    wrong = home.write(name, content)
    [failure] = home.sync(status=1)["failures"]
    assert failure["path"] == "a.md" and '["' in failure["reason"]  # It shows how to write the list.
    assert home.found("salary group", *HR) == []
    wrong.unlink()
    home.write("a.md.meta.json", {"acl": ["group:hr"]})
    home.sync()
    assert home.found("salary", *HR) == ["a.md"]


def test_a_file_that_is_only_named_like_a_sidecar_hides_nothing(home):
    home.write("a.md", "salary")
    home.write("a.md.metadata.json", {"author": "An", "oracle": "yes"})
    home.write("bucket-acl.json", {"acl": ["an example, with no file that it could be meant for"]})
    assert counts(home.sync()) == {"added": 3}


def test_a_rule_that_matches_nothing_needs_a_person_once(home):
    home.configure(rule("docs/hr/**", acl=["group:hr"]))
    home.write("hr/a.md", "words")
    for _ in range(2):
        assert "docs/hr/** matches no file" in home.sync(status=1)["problems"][0]
    assert home.sync("--allow-wider-access", "--only", "docs/hr/**")["released"] == []
    home.sync()
    home.write("docs/hr/b.md", PAY)
    home.sync()
    shutil.rmtree(home.docs / "docs")
    home.sync(status=1)


def test_status_keeps_the_warning_of_an_exclude_that_matches_nothing(home):
    home.configure('exclude = ["docs/drafts/**", "old/**", "*.log"]')
    for path in ("drafts/a.md", "old/b.md", "c.log"):
        home.write(path, "words")
    [notice] = home.sync()["notices"]
    assert "docs/drafts/**" in notice and notice in home.run("status").stdout
    home.configure('exclude = ["drafts/**"]')
    home.sync()
    assert home.json("status")["warnings"] == []


def test_the_report_names_a_file_that_only_its_owner_can_read(home):
    home.write("mine.md", "words").chmod(0o600)
    assert home.sync()["warnings"] == []  # Where all are like that, it says nothing about this one.
    home.write("ours.md", "words").chmod(0o644)
    assert [it["path"] for it in home.sync()["warnings"]] == ["mine.md"]


@pytest.mark.parametrize("name", ["docs", "renamed"])
def test_only_a_persons_command_goes_back_to_older_rules(home, name):
    home.write("hr/pay.md", PAY)
    home.sync()
    older = load_project(home.config)
    home.configure(HR_RULE)
    home.config.write_text(home.config.read_text().replace("sources.docs", f"sources.{name}"))
    home.sync()
    home.write("hr/new.md", "salary, new")
    for request in (SyncRequest(), ReconcileRequest(), RebuildRequest(), GcRequest()):
        report = Ragline(older).run(request)
        assert home.found("salary") == [] and len(home.found("salary", *HR)) == 2
        assert report.needs_a_person == isinstance(request, SyncRequest | ReconcileRequest)
    home.configure()
    home.sync()
    assert len(home.found("salary")) == 2


def test_only_needs_the_option_that_it_narrows(home):
    assert "--allow-wider-access" in home.run("sync", "--only", "a.md", status=2).stderr
    assert "no usable glob" in home.run("sync", "--allow-wider-access", "--only", "a\\b", status=2).stderr
