"""Which kind of source a URL names, and which parts of it are secret."""

import re
from typing import Literal, get_args

SourceType = Literal["folder", "bucket", "git", "web", "sql", "push"]
_SQL = ("postgresql", "postgres", "sqlite", "mysql", "mariadb", "mssql", "oracle")


def source_type(url: str) -> SourceType:
    """Returns the built-in kind for a URL. A plugin may take over any scheme of the kind "bucket"."""
    if url == "push:":
        return "push"
    scheme, is_url, _ = url.partition("://")
    if not is_url or "/" in scheme:
        return "folder"
    if scheme.startswith("git+"):
        return "git"
    if scheme in ("http", "https"):
        return "web"
    return "sql" if scheme.partition("+")[0] in _SQL else "bucket"


def is_free_scheme(scheme: str) -> bool:
    """Whether a connector plugin may be registered for this URL scheme."""
    is_taken = scheme in get_args(SourceType) or source_type(f"{scheme}://") != "bucket"
    return bool(re.fullmatch(r"[a-z][a-z0-9+.-]*", scheme)) and not is_taken


def split_login(url: str) -> tuple[str, str]:
    """Returns the URL without its `USER:PASSWORD`, and that part as written. A bare SSH user is no secret."""
    kind = source_type(url)
    if kind in ("folder", "push") or re.match(r"git\+ssh://[^/:@]+@[^/@]*/", url):
        return url, ""
    # People leave a password's `/` or `?` unescaped. Outside SQL, that shows as a port that is no number.
    login = r"[^/].*" if kind == "sql" else r"[^/]*|[^/:\[]*:(?!\d*/).*"
    found = re.search(rf"(?<=://)({login})@", url)
    return (url[: found.start()] + url[found.end() :], found[1]) if found else (url, "")


def public_url(url: str) -> str:
    """Removes the login and the query, which may hold secrets. A web page keeps its query, which names it."""
    url = split_login(url)[0]
    return url if source_type(url) in ("folder", "push", "web") else url.partition("?")[0]
