"""Tells a page that has moved from a page that is hidden behind a login."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from httpx import URL
from lxml import etree

from ragline.pipeline.sources import Entry
from ragline.pipeline.sources.remote import content_key
from ragline.pipeline.sources.web.paths import is_binary
from ragline.schemas.base import digest

_LOGIN_ADDRESS = re.compile(
    r"(^|[/=:]|wp-|user|service)(log[-_]?[io]n|sign[-_]?in|sso|saml2?|oauth2?|auth|authorize|authenticate"
    r"|dang[-_]?nhap)($|[/.?&;])",
    re.IGNORECASE,
)
_RETURN_PARAMETER = re.compile(
    r"next|return|redirect(?!ed)|continue|dest|came_?from|back|goto|service|relay|target|^rd$", re.IGNORECASE
)
_ASKS_TO_LOG_IN = re.compile(
    r"^(log|sign)[ -]?[io]n( to .{1,40})?$|(please|must|need to) (log|sign)[ -]?in"
    r"|(log|sign)[ -]?in (to (continue|view|see|read|access)|(is )?required)"
    r"|^đăng nhập$|(vui lòng|cần|phải) đăng nhập|đăng nhập để (tiếp tục|xem)",
    re.IGNORECASE | re.MULTILINE,
)
_NOT_CONTENT = ("script", "style", "template", "header", "nav", "aside", "footer", "dialog")
_MAX_LOGIN_WORDS = 300
# Each captures where the browser is sent, if the page spells that out.
_REFRESH = re.compile(r"""[;,]\s*(?:url\s*=\s*)?["']?([^"'\s]+)""", re.IGNORECASE)
_SCRIPT_REDIRECT = re.compile(
    r"""\blocation(?:(?:\.href)?\s*=(?!=)|\.(?:replace|assign)\()\s*(?:["'`]([^"'`]*))?"""
)
_TIME_OR_ID = re.compile(r"\d\d:\d\d:\d\d\S*|\b[\da-f-]{12,}\b", re.IGNORECASE)


class LoginSigns(NamedTuple):
    """Evidence that a server sent a login page instead of the page that was asked for."""

    fingerprint: str  # Equal for pages that show the same text and send the browser to the same place.
    strong: bool  # Whether the page is short and plainly about logging in.


class Page(NamedTuple):
    """A fetched page. The last three fields are set if it was redirected to another page."""

    path: str
    entry: Entry
    login: LoginSigns | None
    target: URL | None = None
    text_key: str = ""
    temporary: bool = False


def examine(path: str, asked: URL, reached: URL, temporary: bool, body: bytes) -> Page:
    page = Page(path, Entry(len(body), content_key(body)), login_signs(asked, body))
    if _is_same_page(asked, reached):
        return page
    text_key = content_key(_content(_parse(body))[0].encode() or body)
    return page._replace(target=reached, text_key=text_key, temporary=temporary)


def login_failures(results: Mapping[URL, Page | str | None]) -> dict[URL, str]:
    """Returns a failure for each of many pages that redirect to one address or text, or show one login."""
    pages = {url: page for url, page in results.items() if isinstance(page, Page)}
    targets = Counter(page.target for page in pages.values())
    texts = Counter(page.text_key for page in pages.values())
    forms = Counter(page.login for page in pages.values())
    # A form that shows only at addresses such as /login is what those pages are meant to show.
    unexpected = {page.login for url, page in pages.items() if page.login and not _is_named_login(url)}
    failures = {}
    for url, (_, _, login, target, text_key, temporary) in pages.items():
        moved, alike = max(targets[target], texts[text_key]), forms[login] if login in unexpected else 0
        # Aliases of a listed page, such as /latest and /stable, are often temporary redirects.
        if target and _is_catch_all(moved, len(pages), temporary and target not in results):
            failures[url] = f"it is one of {moved} pages that redirect to {target.path}, as to a login page"
        elif login and alike >= 3 and (login.strong or _is_catch_all(alike, len(pages), temporary=False)):
            advice = "give credentials or exclude it"
            failures[url] = f"it is one of {alike} pages that show the same login page; {advice}"
    return failures


def _is_same_page(asked: URL, reached: URL) -> bool:
    """Whether the addresses differ at most in their scheme, their host or a closing slash."""
    return (asked.path.rstrip("/"), asked.query) == (reached.path.rstrip("/"), reached.query)


def is_login(asked: URL, redirects: Sequence[URL], temporary: bool, body: bytes) -> bool:
    """Whether the redirects ended on a login page.

    A page that has only moved may show any one sign, so it takes two, or three if the page is long.
    """
    if not redirects or _is_same_page(asked, redirects[-1]) or is_binary(body):
        return False
    text, has_password_field = _content(_parse(body))
    signs = [
        temporary,
        any(map(_is_named_login, redirects)) and not _is_named_login(asked),
        any(_returns_to(url, asked) for url in redirects),
        has_password_field,
        bool(_ASKS_TO_LOG_IN.search(text)),
    ]
    return sum(signs) >= (2 if len(text.split()) <= _MAX_LOGIN_WORDS else 3)


def login_signs(url: URL, body: bytes) -> LoginSigns | None:
    """Returns None unless the page asks for a login or sends the browser on, by a refresh or a script."""
    if is_binary(body) or (root := _parse(body)) is None:
        return None
    refreshes = (meta for meta in root.iter("meta") if meta.get("http-equiv", "").lower() == "refresh")
    targets = [target for meta in refreshes for target in _REFRESH.findall(meta.get("content", ""))]
    targets += [target for tag in root.iter("script") for target in _SCRIPT_REDIRECT.findall(tag.text or "")]
    title = root.findtext(".//title", "").strip()
    etree.strip_elements(root, "title", with_tail=False)
    text, has_password_field = _content(root)
    is_short = len(text.split()) <= _MAX_LOGIN_WORDS
    asks = has_password_field or (is_short and bool(_ASKS_TO_LOG_IN.search(f"{title}\n{text}")))
    if not asks and not (targets and is_short):
        return None
    # A login page may show the address that was asked for, the time, or the id of the request.
    words = [word for word in _TIME_OR_ID.sub("", text).split() if url.path not in word]
    places = [re.split("[?#]", target)[0] for target in targets]
    strong = is_short and (asks or any(map(_LOGIN_ADDRESS.search, places)))
    return LoginSigns(digest(words, places), strong)


def _is_catch_all(redirected: int, pages: int, temporary: bool) -> bool:
    """Whether too many of a site's pages lead to one page for them to have been merged into it."""
    if temporary:
        return redirected >= 3 or redirected == pages == 2
    return redirected == pages >= 3 or redirected > max(pages / 2, 10)


def _parse(body: bytes) -> etree._Element | None:
    utf8 = body[: 2**20].decode("utf-8-sig", "replace").encode()
    parser = etree.HTMLParser(remove_comments=True, encoding="utf-8")
    return etree.fromstring(utf8, parser) if utf8.strip() else None


def _content(root: etree._Element | None) -> tuple[str, bool]:
    """Returns a page's text without its navigation, and whether that part has a password field."""
    if root is None:
        return "", False
    etree.strip_elements(root, *_NOT_CONTENT, with_tail=False)
    text = "\n".join(filter(None, (str(piece).strip() for piece in root.itertext())))
    return text, any(field.get("type", "").lower() == "password" for field in root.iter("input"))


def _is_named_login(url: URL) -> bool:
    return bool(_LOGIN_ADDRESS.search(url.host + unquote(url.raw_path.decode())))


def _returns_to(url: URL, page: URL) -> bool:
    """Whether the address says where to send the visitor afterwards, as `?next=/page` does."""
    return any(
        _RETURN_PARAMETER.search(name) and unquote(value).partition("?")[0].endswith(page.path)
        for name, value in url.params.multi_items()
    )
