"""Which files of a source are indexed, and what its rules say about each."""

import re
import unicodedata
from collections.abc import Callable, Collection
from functools import lru_cache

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


def is_sidecar(path: str) -> bool:
    return path[-len(SIDECAR_SUFFIX) :].lower() == SIDECAR_SUFFIX


def misnamed_sidecar_of(path: str) -> str | None:
    """The file that this one may be meant as a sidecar of, although its name is wrong for that."""
    if not path.lower().endswith(_MISNAMED_ENDS):
        return None
    folder, slash, name = path.rpartition("/")
    if is_sidecar(name):  # A hidden one is not read.
        return folder + slash + name[1 : -len(SIDECAR_SUFFIX)] if name.startswith(".") else None
    return (
        folder + slash + found[found.lastindex or 0] if (found := _MISNAMED_SIDECAR.fullmatch(name)) else None
    )


def places_of(path: str) -> list[str]:
    """The path, each folder above it, and "" for the whole source."""
    places = [path]
    while path:
        places.append(path := path.rpartition("/")[0])
    return places


def is_under(path: str, places: Collection[str]) -> bool:
    """Whether the path is one of these places or lies in one. "" is the whole source."""
    return bool(places) and any(it in places for it in places_of(path))


def skip_reason(settings: SourceSettings, path: str, folder: bool = False) -> str | None:
    """Why a file or folder is left out, given that the folders above it are not."""
    never = _NEVER.fullmatch(path.rpartition("/")[2])
    if never and never.lastgroup and not (folder and never.lastgroup == "key_file"):
        return never.lastgroup.replace("_", " ")
    if folder:
        # A pattern with "!" may take files back in from below an excluded folder.
        whole = not any(glob.startswith("!") for glob in settings.exclude)
        return "excluded" if whole and matcher(settings.exclude)(f"{path}/") else None
    if matcher(settings.exclude)(path) or (settings.include and not matcher(settings.include)(path)):
        return "excluded"
    return None


def why_left_out(settings: SourceSettings, path: str) -> tuple[str, str] | None:
    """The file or the folder above it that is left out, and the reason."""
    parts = path.split("/")
    for depth in range(1, len(parts)):
        if reason := skip_reason(settings, place := "/".join(parts[:depth]), folder=True):
            return place, reason
    reason = None if is_sidecar(path) and not parts[-1].startswith(".") else skip_reason(settings, path)
    return (path, reason) if reason else None


def labels_for(settings: SourceSettings, path: str) -> Labels:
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
    """The last rule that sets this field for the path."""
    setting = (rule for rule in reversed(settings.rules) if getattr(rule, field) is not None)
    return next((rule for rule in setting if matcher((rule.glob,))(path)), None)


def parser_for(settings: SourceSettings, path: str) -> Parser:
    rule = deciding_rule(settings, path, "parser")
    return (rule and rule.parser) or "auto"


def fold(path: str) -> str:
    """Names that people take for the same: `HR` and `hr`, or a name typed on macOS and on Windows."""
    return unicodedata.normalize("NFC", path).lower()


@lru_cache(maxsize=4096)
def matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    if not globs:
        return lambda path: False
    from pathspec import PathSpec

    spec = PathSpec.from_lines("gitignore", map(fold, globs))
    # Its patterns stop at a line break, which a file's name may hold.
    return lambda path: spec.match_file(fold(path).replace("\n", " "))


def tenants_of(source: SourceSettings, paths: Collection[str] = ()) -> set[str]:
    """Of the paths, or of the whole source."""
    if paths:
        return {labels_for(source, path).tenant for path in paths}
    return {source.tenant, *(rule.tenant for rule in source.rules if rule.tenant)}
