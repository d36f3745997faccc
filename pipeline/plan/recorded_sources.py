"""Which sources a command is about, and recording their rules in the ledger."""

import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from sqlalchemy import Connection

from ragline.pipeline.config import resolve_location, suggest
from ragline.pipeline.converge.write import commit
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, records
from ragline.pipeline.plan import holds
from ragline.pipeline.run import Run
from ragline.pipeline.sources.rules import skip_reason, tenants_of
from ragline.schemas.access import OPEN, normal_name
from ragline.schemas.config import Config, SourceSettings
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import DocumentRow, Source
from ragline.schemas.reports import SyncRequest
from ragline.schemas.urls import public_url, source_type


def known_sources(kb: KnowledgeBase, config: Config | None = None) -> dict[str, Source]:
    """The config's sources, and the recorded ones that none of those has taken over."""
    sources = (config or kb.config).sources
    configured = {name: Source(name, settings.public(), True) for name, settings in sources.items()}
    with kb.ledger.begin() as db:
        recorded = records.sources(db)
    return configured | {
        name: source
        for name, source in recorded.items()
        if name not in configured and not any(_holds(other, source) for other in configured.values())
    }


def is_dropped(config: Config, source: Source) -> bool:
    return source.configured and source.name not in config.sources


def check_overlaps(config: Config, known: dict[str, Source]) -> None:
    for outer, inner in permutations(known.values(), 2):
        if inner.name in config.sources and not is_dropped(config, outer) and _exposes(outer, inner):
            raise RaglineError(
                f"The source {inner.name} lies inside {outer.name}, which would index its files without its "
                f"rules. Configure {outer.name} to exclude that folder."
            )


def choose(config: Config, known: dict[str, Source], request: SyncRequest) -> list[Source]:
    check_overlaps(config, known)
    if request.name is not None and not request.location:
        raise RaglineError("--name names a new LOCATION. To sync one known source: --source NAME")
    chosen = [find_source(known, name) for name in request.sources]
    if request.location is not None:
        chosen += _at_location(known, request.location, request.name)
    chosen = chosen or [source for source in known.values() if not is_dropped(config, source)]
    if not chosen and not known:
        raise RaglineError("There is no source yet. Name a folder: ragline sync FOLDER")
    return list({source.name: source for source in chosen}.values())


def find_source(known: dict[str, Source], name: str) -> Source:
    if normal_name(name) not in known:
        raise RaglineError(f"There is no source named {name}{suggest(name, known)}.")
    return known[normal_name(name)]


def refuse_secrets(location: str) -> None:
    if public_url(location) != location:
        raise RaglineError(
            "A URL with credentials or options cannot be remembered. Make it a source in ragline.toml, "
            "and set it as RAGLINE_SOURCES__NAME__URL."
        )


def outdated(kb: KnowledgeBase, known: dict[str, Source]) -> dict[str, Source]:
    """Those of these sources whose rules have since been replaced, as the ledger has them now."""
    with kb.ledger.begin() as db:
        return _outdated(db, known, records.sources(db))


def _outdated(db: Connection, known: dict[str, Source], recorded: dict[str, Source]) -> dict[str, Source]:
    """An older config may also know a source by its former name."""
    return {
        name: newer
        for name, it in known.items()
        for newer in recorded.values()
        if (newer.name == name or (name not in recorded and newer.name not in known))
        and it.configured
        and it.settings != newer.settings
        and records.was_recorded(db, newer.name, it.settings)
    }


def record_if_new(run: Run) -> list[str]:
    """For a server that starts. Names the sources whose rules in the ledger are newer than the config's."""
    known = known_sources(run.kb)
    check_overlaps(run.kb.config, known)
    record(run, known.values())
    return list(outdated(run.kb, known))


def record(run: Run, sources: Iterable[Source]) -> None:
    """Narrower rules take effect here, whether or not the files can be read.

    Rules that newer ones have replaced come back only by a person's command.
    """
    ledger, wanted = run.kb.ledger, {source.name: source for source in sources}
    with ledger.begin() as db:
        if records.sources(db) == wanted:
            return
    with ledger.writing(), ledger.begin() as db:
        recorded = records.sources(db)
        if not run.restore_rules:
            wanted = {it.name: it for it in (wanted | _outdated(db, wanted, recorded)).values()}
        for name, source in wanted.items():
            if recorded.get(name) != source:
                records.save_source(db, source)
                pairs = _under_new_rules(documents.rows_of(db, name), recorded.get(name, source), source)
                commit(run, db, [(old, replace(new, listing_key=None)) for old, new in pairs if new != old])
        for name in recorded.keys() - wanted.keys():
            heirs = [it for it in wanted.values() if it.configured and _holds(it, recorded[name])]
            if heirs:
                _hand_over(run, db, recorded[name], heirs[0])


def _under_new_rules(
    rows: Iterable[DocumentRow], old: Source, new: Source
) -> Iterator[tuple[DocumentRow, DocumentRow]]:
    other_tenants = tenants_of(old.settings) != tenants_of(new.settings)
    for row in rows:
        if other_tenants and not row.labels:  # Nothing says whose it was. The next listing finds it again.
            yield row, row.deleted()
        else:
            yield row, holds.under_new_rules(row, old.settings, new.settings)


def _hand_over(run: Run, db: Connection, old: Source, heir: Source) -> None:
    """Moves the rows as they are, so that the heir's next listing meets the brake and the sidecars."""
    prefix = _inner_path(heir, old)
    for row in list(documents.rows_of(db, old.name)):
        new = DocumentRow.new(heir.name, (prefix / row.path).as_posix())
        new = documents.by_id(db, [new.id]).get(new.id, new)
        changes = [(row, row.deleted())]
        if new.state == "deleted":
            sidecar = row.sidecar and (prefix / row.sidecar).as_posix()
            moved = replace(
                row, id=new.id, source=new.source, path=new.path, sidecar=sidecar, listing_key=None
            )
            changes.append((new, holds.under_new_rules(moved, heir.settings, heir.settings)))
        commit(run, db, changes)
    records.save_source(db, heir, formerly=[old.name])
    records.forget_source(db, old.name)


def _at_location(known: dict[str, Source], location: str, name: str | None) -> list[Source]:
    if not location.strip():
        raise RaglineError("LOCATION is empty. Name a folder: ragline sync FOLDER")
    refuse_secrets(location)
    url, kind = resolve_location(location, Path.cwd()), source_type(location)
    if same := [source for source in known.values() if source.settings.url == url]:
        if name and name not in [source.name for source in same]:
            raise RaglineError(
                f"{location} is the source {same[0].name} already, so it cannot be named {name}."
            )
        return same
    if kind not in ("folder", "bucket", "git", "web"):
        raise RaglineError(f"A {kind} source needs settings, so it belongs in ragline.toml.")
    if kind == "folder" and not os.path.isdir(url):
        if location in known and not name:
            return [known[location]]
        what = "is not a folder" if os.path.exists(url) else "does not exist"
        raise RaglineError(f"{location} {what}. Name the folder that holds the documents.")
    new = Source(
        normal_name(name or Path(os.path.abspath(location)).name) or "root", SourceSettings(url=url), False
    )
    # Given its own name, a remembered source whose folder is gone takes its documents to the new place.
    former = known.get(new.name) if name else None
    moved = former if former and not former.configured and _is_gone(former) else None
    for source in known.values():
        if source is not moved and (_holds(source, new) or _holds(new, source)):
            raise RaglineError(
                f"{location} overlaps the source {source.name} ({source.settings.url}), so its files would "
                f"be indexed twice, under other rules. To sync it: ragline sync --source {source.name}"
            )
    if (taken := known.get(new.name)) and not moved:
        command = shlex.join(["ragline", "sync", location, "--name", new.name])
        way = (
            "change its url in the config."
            if taken.configured
            else f"remove its old folder and run: {command}"
        )
        raise RaglineError(
            f"The source {new.name} is {taken.settings.url}. Give {location} another name with --name.\n"
            f"If {new.name} has moved there, {way}"
        )
    return [new]


def _is_gone(source: Source) -> bool:
    folder = Path(source.settings.url)
    return source_type(source.settings.url) == "folder" and not (folder.is_dir() and any(folder.iterdir()))


def _holds(outer: Source, inner: Source) -> bool:
    """Only folders and buckets lie in one another. Two SQL or push sources may well share a URL."""
    nests = source_type(outer.settings.url) in ("folder", "bucket")
    return nests and Path(inner.settings.url).is_relative_to(outer.settings.url)


def _inner_path(outer: Source, inner: Source) -> Path:
    return Path(inner.settings.url).relative_to(outer.settings.url)


def _exposes(outer: Source, inner: Source) -> bool:
    """Sources on one folder, or of two tenants, overlap on purpose."""
    if not _holds(outer, inner) or _holds(inner, outer):
        return False
    path = _inner_path(outer, inner)
    if any(skip_reason(outer.settings, it.as_posix(), folder=True) for it in [path, *path.parents[:-1]]):
        return False
    closed = inner.settings.acl != OPEN or any(rule.acl is not None for rule in inner.settings.rules)
    return not outer.configured or (closed and outer.settings.tenant == inner.settings.tenant)
