"""The brake holds back a mass deletion, which is more often a dropped mount than someone's wish."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping

from ragline.pipeline.ledger.documents import Known
from ragline.pipeline.plan.scope import among
from ragline.pipeline.plan.work import Delete
from ragline.pipeline.sources import Listing
from ragline.pipeline.sources.rules import places_of
from ragline.schemas.ledger import Source

_FEW = 10  # Deletions that the brake always lets through.
_STRAYS = 2  # Files that may be saved into the empty folder of a dropped mount.


def is_mass_delete(going: int, total: int) -> bool:
    return going > max(total / 2, _FEW)


def brake(
    source: Source, deletions: list[Delete], listing: Listing, known: dict[str, Known], arrived: Counter[str]
) -> tuple[list[Delete], str]:
    """Returns the deletions to hold, and the message that says why.

    `arrived` counts the content hashes that are new to their path, by which it knows a rename from a loss.
    """
    losses, failed = [], []
    for work in deletions:
        if work.before.labels and arrived[work.before.content_hash]:
            arrived[work.before.content_hash] -= 1
        elif work.before.labels:
            losses.append(work)
        elif work.before.state == "failed" and work.after.state == "deleted":
            failed.append(work)
    held, live, url = losses + failed, sum(row.live for row in known.values()), source.settings.url
    if listing.missing:
        cause = f"{url} is missing"
    elif not (listing.files or listing.unlisted or listing.excluded):
        cause = f"{url} is empty"
    elif is_mass_delete(len(losses), live):
        cause = f"{len(losses)} of {live} documents in {url} are gone, emptied or excluded"
    elif emptied := _emptied_folders(listing, known, losses):
        inside = among((work.before.path for work in held), emptied)
        cause = f"the folder {', '.join(emptied)} of {url} has lost all its documents"
        held = [work for work in held if work.before.path in inside]
    else:
        return [], ""
    moved = f"If it has moved: ragline sync NEW_FOLDER --name {shlex.quote(source.name)}\n"
    return held, (
        f"{source.name}: {cause}, so deletions are held for {len(held)} of its documents.\n"
        + moved * (listing.missing and not source.configured)
        + "Check that it is mounted. To delete them: ragline sync --allow-mass-delete"
    )


def _emptied_folders(listing: Listing, known: Mapping[str, Known], losses: list[Delete]) -> list[str]:
    """The folders that are there but have lost all their many documents, as when a mounted share drops."""
    lost = Counter(_folders_of(work.before.path for work in losses))
    if not (many := {folder for folder, count in lost.items() if count > _FEW}.intersection(listing.folders)):
        return []
    # An empty marker such as NOT_MOUNTED does not count, nor do a few files that were saved there since.
    filled = Counter(_folders_of(path for path, entry in listing.files.items() if entry.size))
    newest = max(work.before.created_at for work in losses)
    old = [path for path in listing.files if path in known and 0 < known[path].created_at <= newest]
    many = {folder for folder in many if filled[folder] <= _STRAYS}
    return sorted(many.difference(_folders_of([*old, *listing.unlisted, *listing.excluded])))


def _folders_of(paths: Iterable[str]) -> Iterable[str]:
    return (folder for path in paths for folder in places_of(path)[1:-1])
