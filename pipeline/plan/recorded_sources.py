"""Chooses the sources that a command is about, and records their rules in the ledger."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from sqlalchemy import Connection

from ragline.pipeline.config import connector_for, resolve_location, suggest
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, records
from ragline.pipeline.plan import holds
from ragline.pipeline.recipe import installed_steps
from ragline.pipeline.run import Results, Run
from ragline.pipeline.sources.rules import skip_reason, tenants_of
from ragline.schemas.access import OPEN, normal_name
from ragline.schemas.config import Config, SourceSettings
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import DocumentRow, Source
from ragline.schemas.reports import SyncRequest
from ragline.schemas.urls import public_url, source_type


def known_sources(kb: KnowledgeBase, config: Config | None = None) -> dict[str, Source]:
    """The config's sources, and the recorded ones that none of those has taken over.

    Each gets the config's enrichment steps as one of its rules, so that the ledger records those too.
    """
    config = config or kb.config
    configured = {name: Source(name, settings.public(), True) for name, settings in config.sources.items()}
    sources, recorded = dict(configured), kb.ledger.query(records.sources)
    for name, source in recorded.items():
        if not any(_contains(other, source) for other in configured.values()):
            sources.setdefault(name, source)
    version = installed_steps(config, config.enrich.steps)
    return {
        name: _with_steps(source, config, version, recorded.get(name, source))
        for name, source in sources.items()
    }


def _with_steps(source: Source, config: Config, version: str | None, recorded: Source) -> Source:
    """A source that this config lacks keeps its steps, and steps that cannot be loaded keep their version."""
    if is_dropped(config, source):
        return source
    version = recorded.settings.steps_version if version is None else version
    steps = {"steps": config.enrich.steps, "steps_version": version}
    return replace(source, settings=source.settings.model_copy(update=steps))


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
        found = _at_location(config, known, request.location, request.name)
        version = installed_steps(config, config.enrich.steps)
        chosen += [_with_steps(source, config, version, source) for source in found]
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
    """Finds the sources whose rules the ledger has since replaced, and returns them with the newer rules."""
    with kb.ledger.begin() as db:
        return _outdated(db, known, records.sources(db))


def _outdated(db: Connection, known: dict[str, Source], recorded: dict[str, Source]) -> dict[str, Source]:
    """An older config may also know a source by its former name."""
    return {
        name: newer
        for name, source in known.items()
        for newer in recorded.values()
        if (newer.name == name or (name not in recorded and newer.name not in known))
        and (source.configured or source.settings.url == newer.settings.url)
        and source.settings.without_steps_version() != newer.settings.without_steps_version()
        and records.was_recorded(db, newer.name, source.settings)
    }


def _with_newer_steps(db: Connection, source: Source, recorded: Source) -> Source:
    """Keeps the recorded version of the same steps, if this process has a version that it replaced."""
    ours, theirs = source.settings, recorded.settings
    if ours.steps != theirs.steps or not records.had_steps(db, source.name, ours.steps_version):
        return source
    return replace(source, settings=ours.model_copy(update={"steps_version": theirs.steps_version}))


def record_if_new(run: Run) -> list[str]:
    """Records a starting server's rules. Returns the sources for which the ledger has newer ones."""
    known = known_sources(run.kb)
    check_overlaps(run.kb.config, known)
    record(run, known.values())
    return list(outdated(run.kb, known))


def record_current(kb: KnowledgeBase, name: str) -> None:
    """Records the config's rules before a script writes to one source, and refuses outdated ones."""
    kb.check_owner()
    if normal_name(name) in record_if_new(Run(kb)):
        raise RaglineError(
            f"{name}: the ledger has newer rules than this config, so nothing was changed.\n"
            "Update this copy of the config. To go back to its rules: ragline sync"
        )


def record(run: Run, sources: Iterable[Source]) -> Results:
    """Saves the sources' rules, and narrows their documents' access at once, without reading any file.

    Rules that newer ones have replaced come back only by a person's command.
    """
    ledger, wanted, results = run.kb.ledger, {source.name: source for source in sources}, Results()
    if ledger.query(records.sources) == wanted:
        return results
    with ledger.writing(), ledger.begin() as db:
        recorded = records.sources(db)
        if not run.restore_rules:
            wanted = {source.name: source for source in (wanted | _outdated(db, wanted, recorded)).values()}
        for name, source in wanted.items():
            if not run.restore_rules and name in recorded:
                source = _with_newer_steps(db, source, recorded[name])
            if recorded.get(name) != source:
                records.save_source(db, source)
                results.commit(db, _under_new_rules(db, recorded.get(name, source), source))
        for name in recorded.keys() - wanted.keys():
            heirs = [heir for heir in wanted.values() if heir.configured and _contains(heir, recorded[name])]
            if heirs:
                _hand_over(results, db, recorded[name], heirs[0])
    return results


def _under_new_rules(db: Connection, old: Source, new: Source) -> list[tuple[DocumentRow, DocumentRow]]:
    """Returns the rows that the new rules change, each with what it becomes."""
    other_tenants, changes = tenants_of(old.settings) != tenants_of(new.settings), []
    for row in documents.rows_of(db, new.name):
        forget = other_tenants and not row.labels  # Its tenant is unknown. The next listing finds it again.
        after = row.deleted() if forget else holds.under_new_rules(row, old.settings, new.settings)
        if after != row:
            changes.append((row, replace(after, listing_key=None)))
    return changes


def _hand_over(results: Results, db: Connection, old: Source, heir: Source) -> None:
    """Moves a source's rows to the source that now covers its folder, so that the brake and holds apply."""
    prefix = _inner_path(heir, old)
    for row in list(documents.rows_of(db, old.name)):
        new = DocumentRow.new(heir.name, path := (prefix / row.path).as_posix())
        new = documents.by_id(db, [new.id]).get(new.id, new)
        changes = [(row, row.deleted())]
        if new.state == "deleted":
            sidecar = row.sidecar and (prefix / row.sidecar).as_posix()
            moved = replace(row, id=new.id, source=heir.name, path=path, sidecar=sidecar, listing_key=None)
            changes.append((new, holds.under_new_rules(moved, heir.settings, heir.settings)))
        results.commit(db, changes)
    records.save_source(db, heir, formerly=[old.name])
    records.forget_source(db, old.name)


def _at_location(config: Config, known: dict[str, Source], location: str, name: str | None) -> list[Source]:
    if not location.strip():
        raise RaglineError("LOCATION is empty. Name a folder: ragline sync FOLDER")
    refuse_secrets(location)
    url, kind = resolve_location(location, Path.cwd()), source_type(location)
    if same := [source for source in known.values() if source.settings.url == url]:
        if name and name not in [source.name for source in same]:
            first = same[0].name
            raise RaglineError(f"{location} is the source {first} already, so it cannot be named {name}.")
        return same
    if kind not in ("folder", "bucket", "git", "web"):
        raise RaglineError(f"A {kind} source needs settings, so it belongs in ragline.toml.")
    if kind == "folder" and not os.path.isdir(url):
        if location in known and not name:
            return [known[location]]
        what = "is not a folder" if os.path.exists(url) else "does not exist"
        raise RaglineError(f"{location} {what}. Name the folder that holds the documents.")
    new_name = normal_name(name or Path(os.path.abspath(location)).name) or "root"
    new = Source(new_name, SourceSettings(url=url, connector=connector_for(url, config)), False)
    # Given its own name, a remembered source whose folder is gone takes its documents to the new place.
    former = known.get(new.name) if name else None
    moved = former if former and not former.configured and _is_gone(former) else None
    for source in known.values():
        if source is not moved and (_contains(source, new) or _contains(new, source)):
            raise RaglineError(
                f"{location} overlaps the source {source.name} ({source.settings.url}), so its files would "
                f"be indexed twice, under other rules. To sync it: ragline sync --source {source.name}"
            )
    if (taken := known.get(new.name)) and not moved:
        sync = shlex.join(["ragline", "sync", location, "--name", new.name])
        way = (
            "change its url in the config." if taken.configured else f"remove its old folder and run: {sync}"
        )
        raise RaglineError(
            f"The source {new.name} is {taken.settings.url}. Give {location} another name with --name.\n"
            f"If {new.name} has moved there, {way}"
        )
    return [new]


def _is_gone(source: Source) -> bool:
    folder = Path(source.settings.url)
    return source.settings.kind == "folder" and not (folder.is_dir() and any(folder.iterdir()))


def _contains(outer: Source, inner: Source) -> bool:
    """Whether `inner` lies in `outer`. Only folders and buckets nest; SQL or push sources may share a URL."""
    nests = outer.settings.kind in ("folder", "bucket")
    return nests and Path(inner.settings.url).is_relative_to(outer.settings.url)


def _inner_path(outer: Source, inner: Source) -> Path:
    return Path(inner.settings.url).relative_to(outer.settings.url)


def _exposes(outer: Source, inner: Source) -> bool:
    """Whether `outer` would index the files of `inner` without their rules.

    Two sources on the same folder, or of different tenants, overlap on purpose.
    """
    if not _contains(outer, inner) or _contains(inner, outer):
        return False
    path = _inner_path(outer, inner)
    if any(skip_reason(outer.settings, up.as_posix(), folder=True) for up in [path, *path.parents[:-1]]):
        return False
    closed = inner.settings.acl != OPEN or any(rule.acl is not None for rule in inner.settings.rules)
    return not outer.configured or (closed and outer.settings.tenant == inner.settings.tenant)
