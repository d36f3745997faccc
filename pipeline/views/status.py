"""The status of the knowledge base and the history of a document, both from the ledger."""

from functools import partial
from unicodedata import normalize

from ragline.pipeline.converge.generations import standing
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, jobs, placements, records, runs
from ragline.pipeline.plan.recorded_sources import is_dropped, known_sources
from ragline.pipeline.recipe import rebuild_due
from ragline.schemas.access import normal_name
from ragline.schemas.config import Config
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import PURGED, Source, document_id
from ragline.schemas.reports import GenerationStatus, History, SourceStatus, Status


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
