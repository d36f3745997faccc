"""Matches files to their own sidecars."""

from posixpath import splitext

from pipeline.sources import Listing
from pipeline.sources.rules import SIDECAR_SUFFIX, fold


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
