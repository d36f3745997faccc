"""Prometheus metrics. They name no tenant, source or path, since the admin of any tenant may read them."""

import time

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from ragline.pipeline.executor import Executor
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, jobs, runs
from ragline.schemas.upkeep import ReconcileReport

_BINS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600)

EVENTS = Counter("ragline_events", "Events, webhooks and pushes that were answered with a job.")
DROPPED = Counter("ragline_dropped_pushes", "Pushes that were older than the version before them.")
UPDATE_FAILURES = Counter("ragline_update_failures", "Updates that could not run to their end.")
STAGE_SECONDS = Histogram("ragline_stage_seconds", "One stage on one batch.", ["stage"], buckets=_BINS)
SEARCH_SECONDS = Histogram("ragline_search_seconds", "One search.")
EXECUTOR = Executor(timer=lambda stage, seconds: STAGE_SECONDS.labels(stage).observe(seconds))


def render(kb: KnowledgeBase) -> bytes:
    """Returns this process's counters, then the ledger's gauges, which are the same from every server."""
    state = CollectorRegistry()

    def gauge(name: str, value: float, meaning: str) -> None:
        Gauge(f"ragline_{name}", meaning, registry=state).set(value)

    with kb.ledger.begin() as db:
        oldest = jobs.oldest_waiting(db)
        gauge("index_lag_seconds", time.time() - oldest if oldest else 0, "Age of the oldest open job.")
        gauge("queue_depth", jobs.depth(db), "Jobs that wait or run.")
        gauge("dead_letters", len(jobs.dead_letters(db)), "Jobs that were given up.")
        gauge("documents", sum(documents.count_by_source(db).values()), "Documents in the ledger.")
        failed = sum(documents.count_by_source(db, "failed").values()) - documents.count_acknowledged(db)
        gauge("failed_documents", failed, "Documents whose last update failed and was not acknowledged.")
        gauge("held_documents", documents.count_held(db), "Documents that are held under their old access.")
        for operation in ("sync", "reconcile"):
            if last := runs.last(db, operation):
                ended = last.started_at.timestamp() + last.seconds
                gauge(f"last_{operation}_timestamp_seconds", ended, "When it ended.")
        drift = ReconcileReport.model_validate(last.summary).drift if last else 0
        gauge("drift", drift, "Differences that the last reconcile found.")
    return generate_latest(REGISTRY) + generate_latest(state)
