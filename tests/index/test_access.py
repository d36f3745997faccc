import shutil
import unicodedata

import pytest

from ragline.pipeline.sources.folder import Folder
from tests.kit import SAMPLE, counts, prose, refuse

HR = ("--principal", "group:hr")
HR_RULE = '[[sources.docs.rules]]\nglob = "hr/**"\nacl = ["group:hr"]\n'


def test_a_reader_must_pass_both_lists(home):
    home.configure(HR_RULE)
    home.write("open.md", "salary")
    home.write("hr/rule.md", "salary")
    home.write("hr/both.md", "---\nacl: [user:an]\n---\nsalary")
    home.write("nobody.md", "salary")
    home.write("nobody.md.meta.json", {"acl": []})
    assert counts(home.sync()) == {"added": 4}
    assert home.found("salary") == home.found("salary", "--principal", "user:an") == ["open.md"]
    assert home.found("salary", "--principal", "*") == ["open.md"]
    assert home.found("salary", *HR) == ["hr/rule.md", "open.md"]
    assert home.found("salary", *HR, "--principal", "user:an") == ["hr/both.md", "hr/rule.md", "open.md"]
    assert [hit["path"] for hit in home.hits("salary", "--mode", "dense")] == ["open.md"]


def test_the_last_rule_that_sets_a_list_wins(home):
    more = '[[sources.docs.rules]]\nglob = "hr/faq.md"\nacl = ["*"]\n[[sources.docs.rules]]\nglob = "**"\n'
    home.configure(HR_RULE + more)
    home.write("hr/faq.md", "salary")
    home.write("hr/pay.md", "salary")
    home.sync()
    assert home.found("salary") == ["hr/faq.md"]


@pytest.mark.parametrize("folder", ["Nhân sự", "NHÂN SỰ", unicodedata.normalize("NFD", "nhân sự")])
def test_a_rule_matches_a_name_however_it_was_typed(home, folder):
    home.configure(HR_RULE.replace("hr/**", "./nhân sự/**"))
    home.write(f"{folder}/pay\nroll.md", "salary")
    home.sync()
    assert home.found("salary") == [] and len(home.found("salary", *HR)) == 1


def test_a_change_of_access_embeds_nothing(home):
    home.write("a.md", "salary")
    home.sync()
    for acl, visible in [(["group:hr"], []), (["*"], ["a.md"])]:
        home.write("a.md.meta.json", {"acl": acl})
        report = home.sync()
        assert (counts(report), report["chunks"]["embedded"]) == ({"retagged": 1}, 0)
        assert home.found("salary") == visible
        assert home.points()[0].payload["document_acl"] == acl


def test_narrower_access_holds_while_qdrant_is_behind(home, monkeypatch):
    home.write("a.md", "salary")
    home.sync()
    home.write("a.md.meta.json", {"acl": ["group:hr"]})
    monkeypatch.setattr(home.store_class, "upsert", refuse)
    home.run("sync", status=2)
    assert home.hits("salary") == [] and home.found("salary", *HR) == ["a.md"]


def test_narrower_front_matter_holds_when_the_embedder_fails(home, model):
    home.write("a.md", "salary")
    home.sync()
    home.write("a.md", "---\nacl: group:hr\n---\nsalary, and more")
    model.before_embedding = refuse
    home.run("sync", status=2)
    assert home.hits("salary") == []
    assert home.points()[0].payload["document_acl"] == ["group:hr"]


def test_a_narrower_rule_holds_while_the_source_is_missing(home):
    home.write("hr/a.md", "salary")
    home.sync()
    shutil.rmtree(home.docs)
    home.configure(HR_RULE)
    home.sync(status=1)
    assert home.found("salary") == [] and home.found("salary", *HR) == ["hr/a.md"]


def test_wider_access_waits_for_the_content_that_it_came_with(home):
    home.write("a.pdf", next(SAMPLE.rglob("*.pdf")).read_bytes())
    home.write("a.pdf.meta.json", {"acl": ["group:hr"]})
    home.sync()
    home.write("a.pdf", b"%PDF-1.7 broken")
    (home.docs / "a.pdf.meta.json").unlink()
    for _ in range(2):
        home.sync(status=1)
        assert home.hits("anything") == [] and home.hits("anything", *HR)


@pytest.mark.parametrize(
    "sidecar",
    [
        '{"acl": [',
        "",
        "[]",
        '{"acls": ["x"]}',
        '{"acl": [1]}',
        '{"acl": [], "acl": ["*"]}',
        '{"tenant": "b"}',
    ],
)
def test_access_data_that_cannot_be_read_hides_the_document(home, sidecar):
    home.write("a.md", "salary")
    home.sync()
    home.write("a.md.meta.json", sidecar)
    assert home.sync(status=1)["failures"][0]["stage"] == "access"
    assert home.hits("salary", *HR) == []
    home.write("a.md.meta.json", '{"acl": ["group:hr"]}'.encode("utf-16"))
    home.sync()
    assert home.found("salary", *HR) == ["a.md"]


@pytest.mark.parametrize("front_matter", ["acl: [group:hr", "acl:", "acl: {a: b}"])
def test_front_matter_with_a_bad_list_hides_the_document(home, front_matter):
    home.write("a.md", f"---\n{front_matter}\n---\nsalary")
    home.sync(status=1)
    assert home.hits("salary") == []


@pytest.mark.parametrize("edit", ["", " And one more line."])
def test_a_file_renamed_away_from_its_sidecar_keeps_its_list(home, edit):
    home.write("a.md", text := "salary " + prose(1))
    home.write("a.md.meta.json", {"acl": ["group:hr"]})
    home.sync()
    (home.docs / "a.md").unlink()
    home.write("b.md", text + edit)
    home.write("unrelated.md", "salary day")
    assert "b.md: its text was in a.md" in home.sync(status=1)["problems"][0]
    assert home.found("salary") == ["unrelated.md"]

    (home.docs / "b.md").rename(home.docs / "c.md")
    home.sync(status=1)
    home.write("c.md", "salary, all new")
    home.sync(status=1)
    assert home.found("salary") == ["unrelated.md"]

    (home.docs / "a.md.meta.json").rename(home.docs / "c.md.meta.json")
    home.sync()
    home.assert_equals_a_fresh_build()


def test_an_archived_file_keeps_its_list_when_a_new_one_takes_its_name(home):
    home.write("pay.md", "salary last year")
    home.write("pay.md.meta.json", {"acl": ["group:hr"]})
    home.sync()
    (home.docs / "pay.md").rename(home.docs / "archive.md")
    home.write("pay.md", "salary this year, higher")
    home.sync(status=1)
    assert home.found("salary") == []


def test_two_tenants_hold_one_file_and_one_deletes_it(home):
    home.configure("".join(f'[[sources.docs.rules]]\nglob = "{t}/**"\ntenant = "{t}"\n' for t in "ab"))
    home.write("a/x.md", "shared")
    home.write("b/x.md", "shared")
    assert home.sync()["chunks"]["embedded"] == 1
    assert home.found("shared") == [] and home.found("shared", "--tenant", "a") == ["a/x.md"]
    (home.docs / "a/x.md").unlink()
    home.sync(status=1)  # The rule for a/** has lost its files.
    assert home.found("shared", "--tenant", "a") == [] and home.found("shared", "--tenant", "b") == ["b/x.md"]


def test_a_source_moves_to_another_tenant(home):
    home.write("a.md", "words")
    home.sync()
    home.configure('tenant = "acme"')
    assert counts(home.sync()) == {"retagged": 1}
    assert home.found("words") == [] and home.found("words", "--tenant", "acme") == ["a.md"]


def test_a_stopped_sync_does_not_part_a_renamed_file_from_its_sidecar(home, model):
    home.write("a.md", text := "salary " + prose(1))
    home.write("a.md.meta.json", {"acl": ["group:hr"]})
    home.sync()
    (home.docs / "a.md").unlink()
    home.write("b.md", text + " More.")
    model.before_embedding = refuse
    home.run("sync", status=2)
    model.before_embedding = lambda texts: None
    home.sync(status=1)
    assert home.found("salary") == []

    home.config.write_text(home.config.read_text().replace("sources.docs", "sources.renamed"))
    home.sync(status=1)
    assert home.found("salary") == [] and home.hits("salary", *HR)[0]["source"] == "renamed"


def test_a_sidecar_that_appears_after_the_listing_counts(home, monkeypatch):
    home.write("a.md", "harmless")
    listing = Folder.list

    def list_then_close(self, paths):
        found = listing(self)
        home.write("a.md.meta.json", {"acl": ["group:hr"]})
        home.write("a.md", "salary")
        return found

    monkeypatch.setattr(Folder, "list", list_then_close)
    home.sync(status=1)
    assert home.found("salary") == []


def test_a_sidecar_named_without_the_extension_counts(home):
    home.write("pay.md", "salary")
    home.write("Pay.meta.json", {"acl": ["group:hr"]})
    home.sync()
    assert home.found("salary") == []


def test_a_rule_that_is_taken_back_before_its_source_syncs_reopens(home, monkeypatch, tmp_path):
    monkeypatch.setattr("ragline.pipeline.sources.folder._SETTLED_NS", 0)
    home.write("a.md", "salary")
    home.sync()
    home.configure('acl = ["group:hr"]')
    (tmp_path / "other").mkdir()
    home.sync("other")
    assert home.found("salary") == []
    home.configure()
    home.sync()
    assert home.found("salary") == ["a.md"]


def test_a_closed_source_inside_an_open_one_is_refused(home):
    home.write("hr/a.md", "salary")
    inner = '[sources.hr]\nurl = "docs/hr"\nacl = ["group:hr"]'
    home.configure(inner)
    assert "lies inside docs" in home.run("sync", status=2).stderr
    home.configure(f'exclude = ["hr/**"]\n{inner}')
    home.sync()
    assert home.found("salary") == []
