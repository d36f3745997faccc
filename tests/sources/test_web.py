import gzip
import shutil
import threading
import time
import uuid
import zlib
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from httpx import URL

from ragline.pipeline.sources import Listing
from ragline.pipeline.sources.web import fetch
from ragline.pipeline.sources.web import sitemap as sitemaps
from ragline.pipeline.sources.web.site import Site
from ragline.pipeline.system import retries
from ragline.schemas.config import SourceSettings
from ragline.schemas.ledger import Source
from tests.kit import counts, prose
from tests.sources.kit import SECRET, check_failure, check_life_cycle, configure, serving


def sitemap(addresses, root="urlset", item="url"):
    items = "".join(f"<{item}><loc>{address}</loc></{item}>" for address in addresses)
    return f'<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{items}</{root}>'.encode()


@pytest.fixture
def site(home):
    site = SimpleNamespace(pages={}, fixed={}, log=[])

    def answer(request):
        status, headers, body = 404, {}, b""
        if request.path in site.fixed:
            status, headers, body = site.fixed[request.path]
        elif request.path == "/sitemap.xml":
            status, body = 200, sitemap(["/pages.xml.gz", "/sitemap.xml"], "sitemapindex", "sitemap")
        elif request.path == "/pages.xml.gz":
            status, body = 200, gzip.compress(sitemap(f"http://{site.host}{page}" for page in site.pages))
        elif text := site.pages.get(request.path):
            headers = {"ETag": f'"{zlib.crc32(text.encode())}"'}
            same = request.headers["If-None-Match"] == headers["ETag"]
            status, body = (304, b"") if same else (200, text.encode())
        site.log.append((request.path, status, request.headers["Authorization"]))
        return status, headers, body

    with serving(answer) as site.host:
        configure(home, f"http://me:{SECRET}@{site.host}/sitemap.xml")
        yield site


def test_life_cycle_and_failures(home, site):
    check_life_cycle(
        home,
        Site,
        lambda name, text: site.pages.update({f"/{name}.md": text}),
        lambda name: site.pages.pop(f"/{name}.md"),
    )
    site.log.clear()
    home.sync()
    assert [status for path, status, login in site.log if path in site.pages and login] == [304, 304]
    for path, reply, cause in [
        ("/a.md", (403, {}, b""), "HTTP 403"),
        ("/a.md", (302, {"Location": "/a.md"}, b""), "too many redirects"),
        ("/pages.xml.gz", (404, {}, b""), "HTTP 404"),
        ("/pages.xml.gz", (200, {}, b"<html/>"), "no sitemap"),
        ("/robots.txt", (503, {}, b""), "robots.txt cannot be read"),
        ("/robots.txt", (200, {}, b"User-agent: *\nDisallow: /a*"), "robots.txt forbids"),
    ]:
        site.fixed, site.log = {path: reply}, []
        check_failure(home, cause)
    assert "/a.md" not in [path for path, *_ in site.log]
    site.fixed = {"/a.md": (410, {}, b"")}
    assert counts(home.sync())["deleted"] == 1


def test_no_request_leaves_the_hosts_and_no_password_leaves_the_first(home, site):
    logins = []

    def answer(request):
        logins.append(request.headers["Authorization"])
        return 200, {}, b"The zebra grazes."

    with serving(answer) as other:
        site.fixed["/moved.md"] = (302, {"Location": f"http://{other}/z.md"}, b"")
        site.fixed["/pages.xml.gz"] = (200, {}, sitemap(["/moved.md", f"http://{other}/z.md"]))
        assert len(home.sync(status=1)["unlisted"]) == 2
        assert logins == []
        configure(home, f"http://me:{SECRET}@{site.host}/sitemap.xml", f'hosts = ["{other}"]')
        home.sync()
    assert home.found("zebra") == [f"{other}/z.md", "moved.md"]
    assert set(logins) == {None}


def test_a_list_of_pages_and_one_page_with_no_config(home, site):
    page = "<html><body><p>The aardvark digs at night.</p></body></html>"
    site.pages = dict.fromkeys(["/", "/v1.2", "/view.php?id=1", "/caf%C3%A9/", "/unnamed"], page)
    configure(home, f"http://{site.host}/", 'pages = ["/", "v1.2#top", "view.php?id=1", "café/"]')
    home.sync()
    assert home.found("aardvark") == ["café/index.html", "index.html", "v1.2.html", "view.php?id=1.html"]
    assert counts(home.sync(f"http://{site.host}/unnamed")) == {"added": 1}


def test_limits_of_size_and_time(home):
    def answer(request):
        time.sleep(1.2 * (request.path == "/slow.md"))
        big = {"Content-Encoding": "gzip"}, gzip.compress(b"a" * 2**21)
        return (200, *big) if request.path == "/big.md" else (404, {}, b"")

    with serving(answer) as host:
        text = 'pages = ["big.md", "slow.md"]\noptions.timeout_seconds = 1\n[parsing]\nmax_file_mb = 1'
        configure(home, f"http://{host}", text)
        causes = {it["path"]: it["reason"] for it in home.sync(status=1)["unlisted"]}
    assert causes == {"big.md": "it is larger than 1 MB", "slow.md": "timed out"}


def test_a_page_that_changes_after_the_listing_and_changes_back(home, site, monkeypatch):
    site.pages["/a.md"], listing = "lasting", Site.list

    def list_then_change(*arguments):
        found = listing(*arguments)
        site.pages["/a.md"] = "fleeting"
        return found

    with monkeypatch.context() as patch:
        patch.setattr(Site, "list", list_then_change)
        home.sync()
    site.pages["/a.md"] = "lasting"
    home.sync()
    assert home.found("fleeting") == [] and home.found("lasting") == ["a.md"]


HTML = {"Content-Type": "text/html"}
FORM = b'<html><body><p>Zugang</p><form><input name="user"><input type="password"></form></body></html>'


def html(text):
    return f"<!doctype html><html><body><p>{text}</p></body></html>".encode()


def redirect(target, status=302):
    return status, {"Location": target}, b""


def publish(site, replies):
    site.pages |= dict.fromkeys(replies, "")
    site.fixed |= replies


def connector_of(kb):
    return kb.connector(Source("docs", kb.config.sources["docs"].public(), configured=True))


def listed(home, paths=()):
    with home.open() as kb:
        return connector_of(kb).list(paths)


def test_pages_behind_a_login_keep_their_last_version(home, site):
    site.pages = {f"/{name}.md": f"The aardvark is {name}." for name in "abc"}
    walls = {page: redirect("/login") for page in site.pages}
    site.fixed = walls | {"/login": (200, HTML, FORM)}
    assert counts(home.sync(status=1)) == {}
    site.fixed = {}
    assert counts(home.sync()) == {"added": 3}
    for login in [(200, HTML, FORM), (404, {}, b"")]:
        site.fixed = walls | {"/login": login}
        assert "login page" in home.sync(status=1)["unlisted"][0]["reason"]
        assert home.found("zugang") == [] and len(home.found("aardvark")) == 3


@pytest.mark.parametrize(
    ("status", "target", "body", "moved", "refused"),
    [
        (302, "/users/sign_in", html("Welcome"), 1, True),
        (302, "/gate?returnUrl=%2F0", html("Welcome"), 1, True),
        (302, "/gate", html("Please sign in to continue."), 1, True),
        (303, "/gate", FORM, 1, True),
        (301, "/login.action", FORM, 1, True),
        (302, "http://OTHER/authorize", html("Welcome"), 1, True),
        (302, "/gate", html("Welcome"), 3, True),
        (302, "/gate?ticket={}", html("Welcome"), 3, True),
        (301, "/gate", html("Welcome"), 5, True),
        (301, "/merged", html("Welcome"), 3, False),
        (302, "/4", html("Welcome"), 3, False),
        (302, "/new?from=/0", html("Welcome"), 1, False),
        (301, "/help/login", html("How to log in"), 1, False),
        (302, "/docs/auth", html(prose(1, 10)), 1, False),
        (302, "/auth/report", b"%PDF-1.7", 1, False),
        (302, "/new", b"<nav>" + FORM[12:-14] + b"</nav><p>Welcome</p>", 1, False),
        (302, "http://OTHER/0", FORM, 1, False),
        (302, "/en/{}", None, 5, False),
    ],
    ids=lambda value: "page" if isinstance(value, bytes) else None,
)
def test_a_login_is_told_from_a_move(home, site, status, target, body, moved, refused):
    site.pages = {f"/{number}": f"Page {number}" for number in range(5)}
    with serving(lambda request: (200, HTML, body)) as other:
        configure(home, f"http://{site.host}/sitemap.xml", f'hosts = ["{other}"]')
        for number in range(moved):
            address = target.replace("OTHER", other).format(number)
            site.fixed[f"/{number}"] = redirect(address, status)
            site.fixed[address] = (200, HTML, body or html(number))
        assert len(listed(home).unlisted) == moved * refused
        assert ("0.html" in listed(home, ["0.html"]).unlisted) == refused


REFRESH = '<meta http-equiv="Refresh" content="0; URL={}"><p>One moment</p>'
BOX = '<form>Log in <input name="user"><input type="password"></form>'
WALLS = {
    "form": FORM.decode(),
    "form that varies": f"<title>PAGE</title>{BOX}<p>Zugang zu /PAGE, Anfrage UUID</p>",
    "long form": BOX + prose(1, 10),
    "no password": "<h1>Đăng nhập</h1><form><input name=email></form>",
    "refresh": REFRESH.format("/login?next=/PAGE"),
    "refresh to any name": REFRESH.format("/gate?ticket=PAGE"),
    "script": "<script>window.location.href = '/sso?to=' + location.pathname</script>",
    "script with a variable": "<script>location.replace(gate)</script><noscript>Zugang</noscript>",
}


def answer_with(site, bodies):
    for name, body in bodies:
        page = body.replace("PAGE", name).replace("UUID", str(uuid.uuid4()))
        publish(site, {f"/{name}": (200, HTML, page.encode())})


@pytest.mark.parametrize("wall", WALLS)
def test_a_login_at_each_pages_own_address_replaces_no_page(home, site, wall):
    site.pages = {f"/{name}": f"The aardvark is {name}." for name in ("a", "b", "auth")}
    home.sync()
    answer_with(site, [(name, WALLS[wall]) for name in ("a", "b", "auth")])
    assert ["login" in it["reason"] for it in home.sync(status=1)["unlisted"]] == [True] * 3
    assert "a.html" in listed(home, ["a.html"]).unlisted
    assert len(home.found("aardvark")) == 3


@pytest.mark.parametrize(
    ("bodies", "ordinary", "refused"),
    [
        ([(name, BOX) for name in "abc"], 5, 3),
        ([(name, REFRESH.format("/login")) for name in "abc"], 5, 3),
        ([(name, f"<header>{BOX}</header><p>Soon</p>") for name in "abc"], 0, 0),
        ([(name, f"<div>{BOX}</div><p>Room number00PAGE</p>") for name in "123"], 0, 0),
        ([(name, f"<script>if (old) location = '/login'</script>{name * 2}") for name in "abc"], 0, 0),
        ([(name, BOX) for name in "ab"], 0, 0),
        ([(name, BOX) for name in ("login", "signin", "login?lang=vi")], 1, 0),
        ([(name, f"<h1>{name}</h1>{BOX}") for name in ("account", "register", "reset")], 1, 0),
        ([(name, REFRESH.format("/new/PAGE")) for name in "abc"], 0, 0),
        ([(name, REFRESH.format("/merged")) for name in "abc"], 1, 0),
    ],
)
def test_a_login_is_told_from_pages_that_only_look_like_one(home, site, bodies, ordinary, refused):
    site.pages = {f"/page{number}": f"Page {number}" for number in range(ordinary)}
    answer_with(site, bodies)
    listing = listed(home)
    assert (len(listing.unlisted), len(listing.files)) == (refused, len(site.pages) - refused)


def test_a_login_that_appears_after_the_listing_is_not_read(home, site):
    site.pages = {"/a": "The aardvark digs."}
    with home.open() as kb:
        (connector := connector_of(kb)).list()
        answer_with(site, [("a", BOX)])
        with pytest.raises(OSError, match="login page"):
            connector.read("a.html", 1000)
        connector.list()
        assert connector.read("a.html", 1000) == BOX.encode()


def test_a_pages_validators_are_not_sent_to_where_it_now_redirects(home, site):
    site.pages = {"/a.md": "The aardvark digs."}
    home.sync()
    with serving(
        lambda request: (304, {}, b"") if request.headers["If-None-Match"] else (200, {}, FORM)
    ) as sso:
        configure(home, f"http://{site.host}/sitemap.xml", f'hosts = ["{sso}"]')
        site.fixed["/a.md"] = redirect(f"http://{sso}/gate")
        assert list(listed(home).unlisted) == ["a.md"]


def test_the_content_type_corrects_only_paths_that_would_be_skipped_or_misread(home, site):
    page = html("The aardvark digs.")
    cases = {
        "/viewpage.action?pageId=1": ("text/html;charset=UTF-8", page, "viewpage.action?pageId=1.html"),
        "/DataFrame.merge": ("TEXT/HTML", page, "DataFrame.merge.html"),
        "/wiki/Node.js": ("text/html", page, "wiki/Node.js.html"),
        "/notes": ("text/plain", b"Write <aardvark> here.", "notes.txt"),
        "/export.php?id=1": ("text/csv", b"name,legs\naardvark,4\n", "export.php?id=1.csv"),
        "/app.js": ("text/html", b"let aardvark = 1;", "app.js"),
        "/blob/a.md": ("text/html", page, "blob/a.md"),
        "/b.md": ("text/plain", b"# The aardvark", "b.md"),
        "/mislabelled": ("text/plain", page, "mislabelled.html"),
        "/?p=1": ("text/html", page, "index.html?p=1.html"),
    }
    publish(site, {url: (200, {"Content-Type": kind}, body) for url, (kind, body, _) in cases.items()})
    paths = sorted(path for *_, path in cases.values())
    assert counts(home.sync()) == {"added": len(cases)}
    assert home.found("aardvark") == paths
    assert list(listed(home, ["wiki/Node.js.html"]).files) == ["wiki/Node.js.html"]
    with home.open() as kb:  # A process that has listed nothing.
        assert connector_of(kb).read("notes.txt", 5) == b"Write"

    shutil.rmtree(home.root / ".ragline" / "sources")
    site.fixed = dict.fromkeys(cases, (500, {}, b""))
    home.sync("--allow-mass-delete", status=1)
    assert home.found("aardvark") == paths


def test_a_corrected_path_takes_no_other_pages_place_and_escapes_no_access_list(home, site):
    names = ["/ruled.js", "/hr/a.js", "/taken.js", "/taken.js.html"]
    publish(site, {name: (200, HTML, html(f"The aardvark is in {name}.")) for name in names})
    publish(site, {"/pay": (200, {"Content-Type": "text/plain"}, b"The aardvark is paid.")})
    site.pages["/pay.html.meta.json"] = '{"acl": ["hr"]}'
    rules = 'rules = [{ glob = "ruled.js", acl = ["hr"] }, { glob = "hr/**", acl = ["hr"] }]'
    configure(home, f"http://{site.host}/sitemap.xml", rules)
    assert sorted(it["path"] for it in home.sync(status=1)["unlisted"]) == ["pay.html", "ruled.js"]
    assert home.found("aardvark", "--principal", "hr") == ["hr/a.js.html", "taken.js.html"]
    assert "taken.js.html" in home.hits("aardvark")[0]["text"]


def test_the_charset_of_the_header_is_obeyed(home, site):
    pages = {
        "/a": ("text/html; charset=KOI8-R", '<meta charset="windows-1251"><p>ёж</p>'.encode("koi8-r")),
        "/b.txt": ('text/plain; charset="iso-8859-2"', "żółw".encode("iso-8859-2")),
        "/c.txt": ("text/plain; charset=iso-8859-1", "cœur".encode("cp1252")),
        "/d.txt": ("text/plain; charset=nonsense", "tê giác".encode()),
    }
    publish(site, {url: (200, {"Content-Type": kind}, body) for url, (kind, body) in pages.items()})
    publish(site, {"/e.pdf": (200, {"Content-Type": "text/html; charset=latin1"}, b"%PDF-1.7\xe9")})
    assert listed(home).files["e.pdf"].size == 9
    del site.pages["/e.pdf"]
    home.sync()
    assert {hit["text"] for hit in home.hits("ёж żółw cœur tê giác")} == {"ёж", "żółw", "cœur", "tê giác"}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1e9, monotonic=time.monotonic)
    clock.time = lambda: clock.now
    clock.sleep = lambda seconds: seconds and setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(fetch, "time", clock)
    monkeypatch.setattr(retries, "time", clock)
    return clock


@pytest.mark.parametrize(("status", "form"), [(429, "seconds"), (429, "date"), (503, "seconds"), (429, None)])
def test_a_rate_limit_is_waited_out(home, clock, status, form):
    period, opens, lock = 60 if form else 1, clock.now, threading.Lock()

    def answer(request):
        nonlocal opens
        with lock:
            if clock.now >= opens:
                opens = clock.now + period
                return 200, {}, request.path.encode()
            values = {"seconds": int(opens - clock.now), "date": formatdate(opens, usegmt=True)}
            return status, {"Retry-After": values[form]} if form else {}, b""

    with serving(answer) as host:
        configure(home, f"http://{host}", f"pages = {[f'{number}.md' for number in range(12)]}")
        assert len(listed(home).files) == 12


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "86400"}])
def test_a_site_that_keeps_refusing_is_left_alone(home, site, clock, headers):
    site.pages = {f"/{number}.md": "Text." for number in range(100)}
    site.fixed, start = {"/0.md": (429, headers, b"")}, clock.now
    with home.open() as kb:
        connector = connector_of(kb)
        assert connector.list().unlisted == {"0.md": "HTTP 429"}
        site.fixed, site.log = dict.fromkeys(site.pages, (429, headers, b"")), []
        assert len(connector.list().unlisted) == 100
        assert len(site.log) < 30 and clock.now - start < 100
        site.fixed = {}
        assert len(connector.list().files) == 100


def test_robots_txt_is_followed_to_another_host_without_credentials(home, site):
    site.pages, asked = {"/a.md": "Open.", "/b.md": "Forbidden."}, []

    def answer(request):
        asked.append((request.path, request.headers["Authorization"]))
        return 200, {}, b"User-agent: *\nDisallow: /b"

    with serving(answer) as other:
        site.fixed["/robots.txt"] = redirect(f"http://{other}/robots.txt", 301)
        listing = listed(home)
        assert (list(listing.files), list(listing.unlisted)) == (["a.md"], ["b.md"])
        site.fixed["/robots.txt"] = redirect(f"http://{other}/home")
        assert list(listed(home).files) == ["a.md", "b.md"]
    assert asked == [("/robots.txt", None)]


@pytest.mark.parametrize("entry", ["sitemap.txt", "urls.txt", "urls.txt.gz", "sitemap", "sitemap.xml"])
def test_a_text_sitemap(home, site, entry):
    site.pages = {
        "/a.md": "A.",
        "/b.md": "B.",
        "/links.txt": "https://www.example/\n",
        "/notes.txt": "Notes.",
    }
    text = f"\ufeffhttp://{site.host}/a.md\r\n\r\nhttp://{site.host}/b.md\r\n".encode()
    file = "/pages.xml.gz" if entry == "sitemap.xml" else f"/{entry}"  # The first is named by an index.
    site.fixed[file] = (200, {}, gzip.compress(text) if file.endswith(".gz") else text)
    configure(home, f"http://{site.host}", f'pages = ["{entry}", "links.txt", "notes.txt"]')
    assert sorted(listed(home).files) == ["a.md", "b.md", "links.txt", "notes.txt"]
    site.fixed[file] = (500, {}, b"")
    assert "HTTP 500" in listed(home).unlisted[""]


@pytest.mark.parametrize(("count", "files"), [(50_000, ["49999.md"]), (50_001, [])])
def test_an_index_may_name_50000_sitemaps(home, monkeypatch, count, files):
    def read(url, fetcher):
        if url == home_url:
            return ([], [f"{number}" for number in range(count)])
        return ([home_url.join(f"{url}.md")] if url == "49999" else [], [])

    home_url = URL("http://127.0.0.1/sitemap.xml")
    monkeypatch.setattr(sitemaps, "_read", read)  # Real requests would take minutes.
    listing = Listing()
    pages = sitemaps.expand_sitemaps([home_url], None, SourceSettings(url=str(home_url)), listing)
    assert [page.path[1:] for page in pages] == files
    assert bool(listing.unlisted) == (not files)
