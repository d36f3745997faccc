"""The console as a person uses it, in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect

from ragline.schemas.ledger import document_id
from tests.console.kit import HOSTILE, HOSTILE_PATH, sign_in
from tests.http.running import Server

expect.set_options(timeout=30_000)


@pytest.fixture
def console(page, served):
    sign_in(page, served, served.operator)
    return page


def go(page, name):
    page.get_by_role("navigation", name="Console").get_by_role("link", name=name).click()


def listed(page):
    return page.locator("tbody td.name a").all_inner_texts()


def test_the_overview_says_what_is_wrong(console):
    expect(console.locator("h1")).to_have_text("The index is fresh, but not whole")
    expect(console.locator(".verdict")).to_contain_text("Documents that failed: 2.")
    assert console.get_by_role("region", name="Failed documents").locator("tbody tr").count() == 2
    expect(console.get_by_role("region", name="Last runs")).to_contain_text("66 added")
    runs, sizes = (it.get_attribute("aria-label") for it in console.get_by_role("img").all())
    chunks = console.locator(".tiles div", has_text="Chunks").locator("a").inner_text()
    assert runs.startswith("sync at") and sum(map(int, re.findall(r": (\d+)", sizes))) == int(chunks)


def test_documents_are_filtered_and_paged(console):
    go(console, "Documents")
    first = listed(console)
    console.get_by_role("link", name="Next").click()
    expect(console.get_by_text("Page 2 of 2")).to_be_visible()
    assert len(first) == 50 and len({*first, *listed(console)}) == 68
    console.get_by_label("Path contains").fill("NGHỈ")
    console.get_by_role("button", name="Filter").click()
    expect(console.locator("tbody td.name a")).to_have_text(["docs/Nghỉ Phép.md"])


def test_a_document_shows_its_chunks_within_their_parents(console, served):
    console.goto(f"{served.url}/console/documents/{document_id('docs', 'long.md')}")
    assert 1 < console.locator(".parent").count() < console.locator(".parent .child").count() == 100
    console.get_by_role("navigation", name="Sections").get_by_role("link", name="Part 120").click()
    expect(console.locator(":target h3")).to_have_text(re.compile(r"Chunk 121 · \d+ tokens · Part 120"))
    expect(console.locator(":target")).to_be_in_viewport()


def test_search_compares_the_modes_as_a_reader_by_keyboard_alone(console):
    for _ in range(4):  # The skip link, Overview, Documents, Search.
        console.keyboard.press("Tab")
    console.keyboard.press("Enter")
    expect(console.get_by_label("Question")).to_be_focused()
    console.keyboard.type("pay salary bands\n")
    expect(console.get_by_role("region", name="BM25")).to_contain_text("Nothing that this reader may see")
    assert "confidential" not in console.content()
    console.get_by_label("Principal").press_sequentially("group:hr\n")
    for mode in ("Dense", "BM25", "Hybrid"):
        expect(console.get_by_role("region", name=mode).locator("li").first).to_contain_text("confidential")
    console.get_by_role("region", name="Hybrid").get_by_role("link").first.press("Enter")
    expect(console.locator(":target")).to_contain_text("confidential")
    expect(console.locator("aside")).to_contain_text("group:hr")


def test_text_titles_and_paths_stay_text(console, served):
    go(console, "Search")
    console.get_by_label("Question").fill(f'"> markup {HOSTILE}')
    console.keyboard.press("Enter")
    hit = console.get_by_role("region", name="BM25").locator("li").first
    expect(hit).to_contain_text(HOSTILE)
    assert not console.locator("script, img, b, i").count()
    hit.get_by_role("link").click()
    expect(console.locator("h1")).to_have_text(HOSTILE)
    assert console.title() == HOSTILE_PATH.replace("\u202e", r"\u202e") + " · Ragline"
    assert not console.locator("script, img, b, i").count()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_phone_in_both_schemes(console, served, scheme):
    console.set_viewport_size({"width": 320, "height": 640})
    console.emulate_media(color_scheme=scheme)
    document = f"/documents/{document_id('docs', HOSTILE_PATH)}"
    for path in ["", "/documents", document, "/search?query=markup", "/generations", "/generations/rebuild"]:
        assert console.goto(f"{served.url}/console{path}").ok
        assert console.evaluate("document.documentElement.scrollWidth") == 320, path
        red = int(re.search(r"\d+", console.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
        assert (red < 64) == (scheme == "dark")


def test_retry_rebuild_promote_and_roll_back(page, home):
    def finished(text):
        expect(page.get_by_role("status")).not_to_contain_text("running")
        expect(page.locator("main")).to_contain_text(text)

    home.write("leave.md", "# Leave\n\nTwelve days of holiday.\n")
    home.write("large.md", "Holiday.\n\n" + " " * 2**20 + "More.")
    home.configure("[parsing]\nmax_file_mb = 1")
    home.sync(status=1)
    with Server(home.root) as server:
        sign_in(page, server, server.admin)
        page.get_by_role("button", name="Retry large.md").click()
        finished("larger than parsing.max_file_mb")
        home.configure("[chunking]\nchild_tokens = 64")
        page.get_by_role("link", name="docs/large.md").first.click()
        page.get_by_role("button", name="Retry large.md").click()
        finished("1 added")

        go(page, "Generations")
        expect(page.locator("mark")).to_have_text(["64"])
        page.get_by_role("link", name="Rebuild").click()
        assert len(home.json("status")["generations"]) == 1
        page.get_by_label("Make it live").uncheck()
        page.get_by_role("button", name="Rebuild").click()
        finished("self-retrieval")
        assert home.json("status")["live"]["id"] == 1

        for verb, live in ("Promote", 2), ("Roll back", 1):
            go(page, "Generations")
            expect(page.get_by_role("region", name="Generation 2")).to_contain_text("passed self-retrieval")
            page.get_by_role("link", name=verb).click()
            page.get_by_role("button", name=verb).click()
            finished(f"Generation {live} live")
            assert home.json("status")["live"]["id"] == live

        go(page, "Overview")
        expect(page.locator("h1")).to_have_text("The index is fresh and whole")
        page.get_by_role("button", name="Sign out").click()
        assert page.goto(f"{server.url}/console/documents").status == 401
