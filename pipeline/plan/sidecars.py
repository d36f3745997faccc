"""Matches files to their sidecars."""

from collections import defaultdict
from posixpath import splitext

from ragline.pipeline.sources import Listing
from ragline.pipeline.sources.rules import SIDECAR_SUFFIX, fold, misnamed_sidecar_of


def owner(sidecar: str) -> str:
    return sidecar[: -len(SIDECAR_SUFFIX)]


def own_sidecars(listing: Listing) -> dict[str, str]:
    """The sidecar of each file that has one. A name in another case, or without the extension, counts."""
    found = {owner(path): path for path in listing.sidecars if owner(path) in listing.files}
    loose = {fold(owner(path)): path for path in listing.sidecars if owner(path) not in found}
    for path in listing.files.keys() - found.keys() if loose else ():
        if sidecar := loose.get(fold(path)) or loose.get(fold(splitext(path)[0])):
            found[path] = sidecar
    return found


def misnamed_sidecars(listing: Listing) -> dict[str, tuple[str, ...]]:
    """For each file that has any, the files beside it whose names are nearly a sidecar's."""
    by_owner = defaultdict(list)
    left_out = (path for path, reason in listing.skipped.items() if reason in ("excluded", "hidden"))
    for path in (*listing.files, *left_out):
        if meant_for := misnamed_sidecar_of(path):
            by_owner[fold(meant_for)].append(path)
    return {
        path: tuple(sorted(found))
        for path in (listing.files if by_owner else ())
        if (
            found := {it for name in (path, splitext(path)[0]) for it in by_owner.get(fold(name), ())}
            - {path}
        )
    }
