"""Is the index fresh and whole? It answers from the ledger's record, and reads no source."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from pipeline.base import KnowledgeBase
from pipeline.index.generations import require_live
from pipeline.ledger import jobs, placements, runs
from schemas.errors import RaglineError
from schemas.reports import Run, Status
from schemas.upkeep import ReconcileReport
from schemas.urls import source_type

_OLD_SYNC = timedelta(days=1)
_LONG_WAIT = 600


class Finding(NamedTuple):
    """Its text names no source, path or host. `cause` may."""

    against: Literal["fresh", "whole"]
    text: str
    cause: str = ""


@dataclass(frozen=True, slots=True)
class Health:
    findings: list[Finding]
    synced: dict[str, Run]  # The last sync of each source that has had one.
    reconciled: Run | None
    drift: ReconcileReport | None  # What that run found.


def health(base: KnowledgeBase, status: Status) -> Health:
    listed = {it.name for it in status.sources if source_type(it.url) != "push"}
    with base.ledger.begin() as db:
        synced = runs.last_syncs(db, listed)
        tried, reconciled = runs.last(db, "sync", ended=False), runs.last(db, "reconcile")
        behind = len(placements.stale(db, status.live.id)) if status.live else 0
        oldest = jobs.oldest_waiting(db)
    drift = ReconcileReport.model_validate(reconciled.summary) if reconciled else None
    findings = [*_sources(status, listed, synced), *_index(base, status, behind)]
    if tried and tried.outcome not in runs.ENDED:
        findings.append(
            Finding("fresh", "The last sync did not finish.", str(tried.summary.get("error", "")))
        )
    if oldest and time.time() - oldest > _LONG_WAIT:
        findings.append(Finding("fresh", f"A job has been queued for over {_LONG_WAIT // 60} minutes."))
    if drift and drift.drift > drift.repaired:
        left = drift.drift - drift.repaired
        findings.append(Finding("whole", f"Differences that the last reconcile left: {left:,}."))
    return Health(findings, synced, reconciled, drift)


def _sources(status: Status, listed: set[str], synced: dict[str, Run]) -> Iterator[Finding]:
    def about(text: str, names: list[str]) -> list[Finding]:
        return [Finding("fresh", f"{text}: {len(names):,}.", ", ".join(sorted(names)))] if names else []

    def has(name: str, key: str) -> bool:
        return name in synced and bool(synced[name].summary.get(key))

    recent = datetime.now(UTC) - _OLD_SYNC
    old = [name for name in listed if name not in synced or synced[name].started_at < recent]
    yield from about("Sources with no sync in the last day", old)
    yield from about(
        "Sources whose last sync held deletions", [it for it in listed if has(it, "held_deletions")]
    )
    yield from about(
        "Sources whose last sync could not list all", [it for it in listed if has(it, "unlisted")]
    )
    dropped = [it.name for it in status.sources if it.origin == "dropped from the config"]
    yield from about("Sources that are searchable but no longer in the config", dropped)
    if status.dead_letters:
        yield Finding("fresh", f"Jobs that were given up: {len(status.dead_letters):,}.")


def _index(base: KnowledgeBase, status: Status, behind: int) -> Iterator[Finding]:
    if status.failed:
        yield Finding("whole", f"Documents that failed: {status.failed:,}.")
    if behind:
        yield Finding("whole", f"Documents that are not written to the end: {behind:,}.")
    try:
        base.check_owner(live := require_live(base))
        if not base.store(live).exists():
            yield Finding("whole", "The live collection is gone. A sync restores it from the ledger.")
    except RaglineError as error:
        yield Finding("whole", "The index cannot be used.", str(error))
