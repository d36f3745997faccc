"""Reading around a hit."""

import pytest

from ragline.pipeline.ledger import cache, placements
from ragline.pipeline.search.passage import read_passage
from ragline.schemas.access import Reader
from ragline.schemas.errors import RaglineError
from ragline.schemas.search import PassageRequest
from tests.kit import prose

HR = Reader(principals=("hr",))
MANUAL = (
    f"# Manual\n\n## Leave\n\nwalrus {prose(1, 8)}\n\n### Sick leave\n\nnarwhal {prose(2, 8)}\n\n"
    f"## Travel\n\npenguin {prose(3, 8)}"
)


def chunk(home, word, *arguments):
    return home.hits(word, "--mode", "bm25", *arguments)[0]["chunk_id"]


def read(home, id, reader=HR, **options):
    with home.open() as kb:
        return read_passage(kb, PassageRequest(chunk_id=id, **options), reader)


def refusal(home, id, reader=HR):
    with pytest.raises(RaglineError, match="no such chunk") as caught:
        read(home, id, reader)
    return str(caught.value)


def test_a_section_has_its_subsections_and_not_its_neighbours(home):
    home.write("manual.md", MANUAL)
    home.sync()
    leave, sick = (read(home, chunk(home, word)) for word in ("walrus", "narwhal"))
    assert "walrus" in leave.text and "narwhal" in leave.text and "penguin" not in leave.text
    assert sick.text.split() == f"### Sick leave narwhal {prose(2, 8)}".split()
    assert sick.citation == home.hits("narwhal", "--mode", "bm25")[0]["citation"]
    assert sick.next_offset is None


@pytest.mark.parametrize("strategy", ["parent-child", "recursive"])
def test_the_pages_are_the_document_once_and_each_is_within_the_budget(home, strategy):
    home.configure(f'[chunking]\nstrategy = "{strategy}"')
    home.write("manual.md", MANUAL)
    home.sync()
    id, pages, offset = chunk(home, "penguin"), [], 0
    while offset is not None:
        page = read(home, id, scope="document", offset=offset, max_tokens=200)
        pages.append(page.text)
        offset = page.next_offset
    assert max(len(text.split()) for text in pages) <= 200
    assert "".join(pages).split() == MANUAL.split()
    with pytest.raises(RaglineError, match="past the end"):
        read(home, id, scope="document", offset=page.length)


def test_a_long_section_starts_near_the_hit(home):
    home.write("long.txt", f"{prose(1, 60)}\n\nwalrus {prose(2, 60)}")
    home.sync()
    passage = read(home, chunk(home, "walrus"), max_tokens=500)
    assert "walrus" in passage.text and 0 < passage.offset < passage.next_offset


def test_not_there_and_not_yours_are_one_answer(home):
    home.configure('acl = ["hr"]')
    home.write("pay.md", "walrus salaries")
    home.sync()
    id = chunk(home, "walrus", "--principal", "hr")
    assert read(home, id).text == "walrus salaries"
    answers = {refusal(home, it) for it in ("", "\0" * 36, "0" * 36, f"{id[:-1]}9", f"{id[:-1]}z")}
    answers |= {refusal(home, id, it) for it in (Reader(), Reader(tenant="other", principals=("hr",)))}
    assert len(answers) == 1


def test_an_edit_or_a_deletion_ends_an_id(home):
    edited, deleted = home.write("a.md", "walrus"), home.write("b.md", "narwhal")
    home.sync()
    ids = [chunk(home, word) for word in ("walrus", "narwhal")]
    edited.write_text("walrus, again")
    deleted.unlink()
    home.sync()
    assert refusal(home, ids[0]) == refusal(home, ids[1])
    assert read(home, chunk(home, "walrus")).version == 2


def test_a_failed_update_leaves_the_last_version_under_the_narrower_access(home):
    home.write("a.md", "walrus")
    home.sync()
    id = chunk(home, "walrus")
    home.write("a.md", "?!")
    home.write("a.md.meta.json", {"acl": ["hr"]})
    home.sync(status=1)
    assert read(home, id).text == "walrus"
    refusal(home, id, Reader())


def test_wider_access_does_not_open_a_generation_that_is_behind(home):
    home.write("a.md", "---\nacl: [hr]\n---\nwalrus salaries")
    home.sync()
    id = chunk(home, "walrus", "--principal", "hr")
    with home.open() as kb, kb.ledger.begin() as db:
        before = placements.sample(db, 1, 1)
    home.write("a.md", "walrus")
    home.sync()
    with home.open() as kb, kb.ledger.begin() as db:
        placements.save(db, 1, before)
        assert cache.stored(db, [before[0].chunks_key])
    refusal(home, id, Reader())
