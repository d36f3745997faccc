"""The knowledge base's status and health, and a document's history. None of them reads a source."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Literal, NamedTuple
from unicodedata import normalize

from ragline.pipeline.converge.generations import require_live, standing
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, jobs, placements, records, runs
from ragline.pipeline.plan.recorded_sources import is_dropped, known_sources
from ragline.pipeline.recipe import rebuild_due
from ragline.schemas.access import normal_name
from ragline.schemas.base import digest
from ragline.schemas.config import Config
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import PURGED, Source, document_id
from ragline.schemas.reports import GenerationStatus, History, Listed, Run, SourceStatus, Status
from ragline.schemas.upkeep import ReconcileReport
from ragline.schemas.urls import source_type

_OLD_SYNC = timedelta(days=1)
_LONG_WAIT = 600  # Seconds.
Against = Literal["fresh", "whole"]


def status(kb: KnowledgeBase, config: Config, most_runs: int = 5, most_failures: int | None = None) -> Status:
    """Returns counts, generations, failures and runs. `config` may be newer than that of `kb`."""
    known = known_sources(kb, config)
    kept = kb.ledger.query(records.kept_generations)
    serving = next((generation for generation in kept if generation.state == "live"), None)
    standings = [standing(kb, generation, serving) for generation in kept]
    with kb.ledger.begin() as db:
        generations, counts = [], documents.count_by_source(db)
        for generation, (progress, reason) in zip(kept, standings, strict=True):
            placed, points, unfinished = placements.totals(db, generation.id)
            shown = GenerationStatus(
                id=generation.id,
                state=generation.state,
                embedding_model=generation.recipe.embedding.model,
                embedding_version=generation.recipe.embedding.id,
                location=kb.store(generation).location,
                documents=placed,
                chunks=points,
                unfinished=unfinished,
                created_at=generation.created_at,
                progress=progress,
                reason=reason,
            )
            generations.append(shown)
        live = next((generation for generation in generations if generation.state == "live"), None)
        listings = runs.last_listings(db, known).values()
        return Status(
            documents=sum(counts.values()),
            chunks=live.chunks if live else 0,
            failed=sum(documents.count_by_source(db, "failed").values()),
            acknowledged=documents.count_acknowledged(db),
            held_access=documents.count_held(db),
            skipped=sum(documents.count_by_source(db, "skipped").values()),
            queued=jobs.depth(db),
            dead_letters=jobs.dead_letters(db),
            rebuild_due=rebuild_due(config, records.live_generation(db)),
            live=live,
            generations=generations,
            sources=[_source(config, source, counts.get(name, 0)) for name, source in known.items()],
            failures=documents.failures(db, most_failures),
            warnings=[warning for listed, _ in listings for warning in listed.warnings],
            runs=list(runs.newest(db, most_runs)),
        )


def _source(config: Config, source: Source, count: int) -> SourceStatus:
    shown = partial(SourceStatus, name=source.name, url=source.settings.url, documents=count)
    if is_dropped(config, source):
        return shown(origin="dropped from the config")
    return shown(origin="config" if source.configured else "command line")


def history(kb: KnowledgeBase, source: str, path: str) -> History:
    """Returns a document's versions and audit trail, also after it was deleted or purged."""
    source = normal_name(source)
    with kb.ledger.begin() as db:
        row = next(iter(documents.spelt_like(db, source, path)), None)
        # Of a purged source, only the audit trail is left.
        forms = {normalize(form, path.removeprefix("./")) for form in ("NFC", "NFD")}
        ids = [row.id] if row else [document_id(source, form) for form in forms]
        trail = [entry for id in ids for entry in documents.audit_trail(db, id)]
        if row and (live := records.live_generation(db)):
            row = placements.by_document(db, live.id, [row.id])[row.id].shown_on(row)
    if not row and not trail:
        raise RaglineError(
            f"The ledger has no document {path} in {source}. PATH is relative to the source; "
            "`ragline status` lists the sources."
        )
    firsts = {entry.version: entry for entry in reversed(trail) if entry.action in ("added", "updated")}
    versions = [firsts[number] for number in sorted(firsts)]
    state, version = (row.state, row.version) if row else (PURGED, 0)
    return History(source=source, path=path, state=state, version=version, versions=versions, audit=trail)


class Finding(NamedTuple):
    """A reason why the index is not fresh or not whole. Only `cause` may name a source, path or host."""

    against: Against
    text: str
    cause: str = ""


@dataclass(frozen=True, slots=True)
class Health:
    """The index is fresh and whole if there are no findings."""

    findings: list[Finding]
    synced: dict[str, Run]  # The last sync of each source that has had one.
    unfinished: dict[str, Run]  # By source, a later sync that failed, was stopped or is still running.
    reconciled: Run | None  # The last reconcile.
    drift: ReconcileReport | None  # What that run found.


def health(kb: KnowledgeBase, config: Config, status: Status) -> Health:
    """Checks that the index is fresh and whole. `status` must have been made with the same config."""
    known = {name: source.settings for name, source in known_sources(kb, config).items()}
    rules = {
        name: digest(settings) for name, settings in known.items() if source_type(settings.url) != "push"
    }
    with kb.ledger.begin() as db:
        listings, attempts = runs.last_listings(db, rules), runs.last_unfinished(db)
        tried, reconciled = runs.last(db, *runs.LISTING, ended=False), runs.last(db, "reconcile")
        behind = len(placements.stale(db, status.live.id)) if status.live else 0
        oldest = jobs.oldest_waiting(db)
    drift = ReconcileReport.model_validate(reconciled.summary) if reconciled else None
    left = drift.drift - drift.repaired if drift else 0
    synced = {name: run for name, (_, run) in listings.items()}
    later = {name: run for name, run in attempts.items() if name not in synced or synced[name].id < run.id}
    unfinished = {name: run for name, run in later.items() if name in rules}
    findings = [*_sources(status, rules, listings), *_collection(kb, status)]
    if tried and tried.outcome not in runs.ENDED:
        cause = str(tried.summary.get("error", ""))
        findings.append(Finding("fresh", f"The last {tried.operation} has not finished.", cause))
    if earlier := {name: run for name, run in unfinished.items() if not tried or run.id != tried.id}:
        cause = "; ".join(f"{name}: {run.summary.get('error', run.outcome)}" for name, run in earlier.items())
        findings.append(Finding("fresh", f"Sources whose last sync did not finish: {len(earlier):,}.", cause))
    if oldest and time.time() - oldest > _LONG_WAIT:
        findings.append(Finding("fresh", f"A job has been queued for over {_LONG_WAIT // 60} minutes."))
    counts: list[tuple[Against, str, int]] = [
        ("fresh", "Jobs that were given up", len(status.dead_letters)),
        ("whole", "Documents that failed", status.failed - status.acknowledged),
        ("whole", "Documents that are held under their old access", status.held_access),
        ("whole", "Documents that are not written to the end", behind),
        ("whole", "Differences that the last reconcile left", left),
    ]
    findings += [Finding(against, f"{text}: {count:,}.") for against, text, count in counts if count > 0]
    return Health(findings, synced, unfinished, reconciled, drift)


def _sources(
    status: Status, rules: dict[str, str], listings: dict[str, tuple[Listed, Run]]
) -> Iterator[Finding]:
    recent = {name for name, (_, run) in listings.items() if datetime.now(UTC) - run.started_at <= _OLD_SYNC}
    changed = [name for name, (listed, _) in listings.items() if listed.rules != rules[name]]
    dropped = [source.name for source in status.sources if source.origin == "dropped from the config"]
    kinds = {
        "with no sync in the last day": [name for name in rules if name not in recent],
        "whose settings have changed since their last sync": changed,
        "whose last sync needs a person": [name for name, (listed, _) in listings.items() if listed.troubled],
        "that are searchable but no longer in the config": dropped,
    }
    for text, names in kinds.items():
        if names:
            yield Finding("fresh", f"Sources {text}: {len(names):,}.", ", ".join(sorted(names)))


def _collection(kb: KnowledgeBase, status: Status) -> Iterator[Finding]:
    try:
        kb.check_owner(live := require_live(kb))
        if status.live and not status.live.unfinished and kb.store(live).count() != status.chunks:
            # A write may have come between the two counts, so count again under the write lock.
            with kb.ledger.writing():
                _, points, unfinished = kb.ledger.query(placements.totals, live.id)
                found = kb.store(live).count()
            if not unfinished and found != points:
                text = f"Qdrant has {found:,} points, not {points:,}. Reconcile repairs that."
                yield Finding("whole", text)
    except RaglineError as error:
        yield Finding("whole", "The index cannot be used.", str(error))
