"""Which files of a source are indexed, and what its rules say about each."""

import re
import unicodedata
from collections.abc import Callable, Collection
from enum import StrEnum
from functools import lru_cache
from posixpath import splitext

from ragline.schemas.access import Labels
from ragline.schemas.config import Rule, SourceSettings
from ragline.schemas.settings import Parser

SIDECAR_SUFFIX = ".meta.json"
# Names that people give a sidecar by mistake. The group is the name of the file that it is meant for.
_MISNAMED_SIDECAR = re.compile(
    r"(.+?)[._-](?:meta|meta-?data|acls?|permissions)(?: ?\(\d+\))?(?:\.(?:jsonc?|ya?ml|toml|txt|bak)){1,2}"
    r"|(.+)\.(?:meta|metadata|acl)"
    r"|(.+\.[a-z]\w{1,4})\.(?:json|ya?ml)",
    re.IGNORECASE | re.DOTALL,
)
_MISNAMED_ENDS = (".json", ".jsonc", ".yaml", ".yml", ".toml", ".txt", ".bak", ".meta", ".metadata", ".acl")
_NEVER = re.compile(
    r"(?P<hidden>\..*)"
    r"|(?P<lock_file>~\$.*|~.*\.tmp)"
    r"|(?P<system_file>thumbs\.db|desktop\.ini|__macosx|\$recycle\.bin|lost\+found|ragline\.toml)"
    r"|(?P<key_file>id_(rsa|dsa|ecdsa|ed25519)\b.*|.*\.(pem|key|p8|p12|pfx|jks|keystore|kdbx|ppk|env)"
    r"|(credentials|secrets?|client_secret.*|service[-_]account.*)\.(json|ya?ml|toml)|credentials)",
    re.IGNORECASE | re.DOTALL,
)


class LeftOut(StrEnum):
    """The reasons for leaving a path out that planning acts on. Any other reason is only a message."""

    EXCLUDED = "excluded"
    HIDDEN = "hidden"


def is_sidecar(path: str) -> bool:
    return path[-len(SIDECAR_SUFFIX) :].lower() == SIDECAR_SUFFIX


def sidecar_keys(path: str) -> tuple[str, str]:
    """Returns the folded names that a file's sidecar may extend: its path, with and without the extension."""
    return fold(path), fold(splitext(path)[0])


def misnamed_sidecar_of(path: str) -> str | None:
    """Returns the file that a name such as `a.md.metadata.json` was probably meant as the sidecar of."""
    if not path.lower().endswith(_MISNAMED_ENDS):
        return None
    folder, slash, name = path.rpartition("/")
    if is_sidecar(name):  # The name is right, but a hidden sidecar is never read.
        return folder + slash + name[1 : -len(SIDECAR_SUFFIX)] if name.startswith(".") else None
    found = _MISNAMED_SIDECAR.fullmatch(name)
    return folder + slash + found[found.lastindex or 0] if found else None


def places_of(path: str) -> list[str]:
    """Returns the path, each folder above it, and "" for the whole source."""
    places = [path]
    while path:
        places.append(path := path.rpartition("/")[0])
    return places


def is_under(path: str, places: Collection[str]) -> bool:
    """Whether the path is one of these places or lies in one. "" is the whole source."""
    return bool(places) and any(place in places for place in places_of(path))


def skip_reason(settings: SourceSettings, path: str, folder: bool = False) -> str | None:
    """Returns why a file or folder is left out, if it is. The folders above it are not checked."""
    never = _NEVER.fullmatch(path.rpartition("/")[2])
    if never and never.lastgroup and not (folder and never.lastgroup == "key_file"):
        return LeftOut.HIDDEN if never["hidden"] else never.lastgroup.replace("_", " ")
    if folder:
        # A pattern with "!" may take files back in from below an excluded folder.
        whole = not any(glob.startswith("!") for glob in settings.exclude)
        return LeftOut.EXCLUDED if whole and matcher(settings.exclude)(f"{path}/") else None
    if matcher(settings.exclude)(path) or (settings.include and not matcher(settings.include)(path)):
        return LeftOut.EXCLUDED
    return None


def why_left_out(settings: SourceSettings, path: str) -> tuple[str, str] | None:
    """If a file is left out, returns its path or that of the excluded folder above it, and the reason."""
    parts = path.split("/")
    for depth in range(1, len(parts)):
        if reason := skip_reason(settings, place := "/".join(parts[:depth]), folder=True):
            return place, reason
    reason = None if is_sidecar(path) and not parts[-1].startswith(".") else skip_reason(settings, path)
    return (path, reason) if reason else None


def labels_for(settings: SourceSettings, path: str) -> Labels:
    """Returns the tenant, acl and tags that the config gives a path. A later rule wins."""
    tenant, acl, metadata = settings.tenant, settings.acl, settings.metadata
    for rule in settings.rules:
        if matcher((rule.glob,))(path):
            tenant = rule.tenant or tenant
            acl = acl if rule.acl is None else rule.acl
            metadata = metadata | rule.metadata
    return Labels(tenant=tenant, acl=acl, metadata=metadata)


def access_rules(settings: SourceSettings) -> list[Rule]:
    return [rule for rule in settings.rules if rule.acl is not None or rule.tenant]


def deciding_rule(settings: SourceSettings, path: str, field: str) -> Rule | None:
    """Returns the last rule that matches the path and sets this field."""
    setting = (rule for rule in reversed(settings.rules) if getattr(rule, field) is not None)
    return next((rule for rule in setting if matcher((rule.glob,))(path)), None)


def parser_for(settings: SourceSettings, path: str) -> Parser:
    rule = deciding_rule(settings, path, "parser")
    return (rule and rule.parser) or "auto"


def fold(path: str) -> str:
    """Normalises case and Unicode form, so that `HR` equals `hr`, and macOS's spelling equals Windows's."""
    return unicodedata.normalize("NFC", path).lower()


@lru_cache(maxsize=4096)
def matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    if not globs:
        return lambda path: False
    from pathspec import PathSpec

    spec = PathSpec.from_lines("gitignore", map(fold, globs))
    # pathspec's patterns stop at a line break, which a file's name may hold.
    return lambda path: spec.match_file(fold(path).replace("\n", " "))


def tenants_of(source: SourceSettings, paths: Collection[str] = ()) -> set[str]:
    """Returns the tenants of these paths, or with no paths all that the source's rules name."""
    if paths:
        return {labels_for(source, path).tenant for path in paths}
    return {source.tenant, *(rule.tenant for rule in source.rules if rule.tenant)}
