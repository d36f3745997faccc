"""What became of each path that a job named."""

from collections.abc import Collection, Mapping, Sequence
from unicodedata import normalize

from sqlalchemy import Connection

from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, jobs
from ragline.pipeline.plan.scope import among, file_of, files_named
from ragline.pipeline.sources.rules import is_under, places_of
from ragline.schemas.jobs import Job, Outcome
from ragline.schemas.ledger import document_id
from ragline.schemas.reports import Failure, SyncReport

_BLOCKING = ("waiting", "failed", "held")


def outcomes_of(
    kb: KnowledgeBase, report: SyncReport, source: str, requests: Sequence[Collection[str]]
) -> list[dict[str, Outcome]]:
    """For each request, the outcomes of its paths and of all under them that failed or is held.

    A request with no paths is for the whole source.
    """
    held = [remark for remark in report.held if remark.source == source]
    blocked = {remark.path: Outcome(state="held", reason=remark.reason) for remark in held}
    for failure in (failure for failure in report.failures if failure.source == source):
        state = "waiting" if failure.retryable else "failed"
        blocked[failure.path] = Outcome(state=state, reason=failure.reason)
    unlisted = {place.path: place.reason for place in report.unlisted if place.source == source}
    for path, cause in unlisted.items():
        blocked[path] = Outcome(state="waiting", reason=f"cannot list {path or source}: {cause}")
    settled = _settled(kb, report, source, list({path for paths in requests for path in paths}))

    def of(paths: Collection[str]) -> dict[str, Outcome]:
        named = files_named(paths) or {""}
        above = {place for place in unlisted if any(is_under(path, {place}) for path in named)}
        found = {path: blocked[path] for path in sorted(among(blocked, named) | above)}
        unblocked = set(map(file_of, paths)) - among(map(file_of, paths), found)
        return {path: settled[path] for path in paths if file_of(path) in unblocked} | found

    return list(map(of, requests))


def obstacle(outcomes: Mapping[str, Outcome]) -> tuple[str, bool] | None:
    """What keeps a job from being done, and whether a retry may get past it."""
    blocked = [(path, outcome) for path, outcome in outcomes.items() if outcome.state in _BLOCKING]
    if not blocked:
        return None
    path, outcome = max(blocked, key=lambda pair: pair[1].state == "waiting")
    return f"{path}: {outcome.reason}" if path else str(outcome.reason), outcome.state == "waiting"


def mend_dead_letters(kb: KnowledgeBase, report: SyncReport, dead: list[Job], paths: Collection[str]) -> None:
    """Brings these jobs up to date with a run over `paths`. One that has no obstacle left is done."""
    named, revisited = {*paths, *files_named(paths)} or {""}, []
    for job in dead:
        blocked = [path for path, outcome in job.outcomes.items() if outcome.state in _BLOCKING]
        stuck = blocked or job.paths or [""]
        # A job that has no outcomes died before it began, so every one of its paths needs a look.
        if (seen := among(stuck, named)) and (job.outcomes or seen == set(stuck)):
            revisited.append((job, seen))
    for source in {job.source for job, _ in revisited}:
        some = [(job, seen) for job, seen in revisited if job.source == source]
        news = outcomes_of(kb, report, source, [() if "" in seen else seen for _, seen in some])
        with kb.ledger.begin() as db:
            for (job, seen), new in zip(some, news, strict=True):
                unseen = {path: outcome for path, outcome in job.outcomes.items() if path not in seen}
                _revise(db, job, unseen | new)


def accept_in_dead_letters(db: Connection, acknowledged: Sequence[Failure]) -> None:
    """Marks acknowledged failures as skipped, which finishes a dead letter with no other obstacle."""
    reasons = {(failure.source, failure.path): _accepted(failure) for failure in acknowledged}
    for job in jobs.dead_letters(db):
        outcomes = dict(job.outcomes)
        for path, outcome in job.outcomes.items():
            if outcome.state == "failed" and (reason := reasons.get((job.source, path))):
                outcomes[path] = Outcome(state="skipped", reason=reason)
        if outcomes != job.outcomes:
            _revise(db, job, outcomes)


def _revise(db: Connection, job: Job, outcomes: dict[str, Outcome]) -> None:
    if not (problem := obstacle(outcomes)):
        jobs.finish(db, {job.id: outcomes})
    elif outcomes != job.outcomes:
        jobs.fail(db, job, problem[0], None, outcomes)


def _accepted(failure: Failure) -> str:
    return f"its failure was acknowledged: {failure.reason}"


def _settled(kb: KnowledgeBase, report: SyncReport, source: str, paths: list[str]) -> dict[str, Outcome]:
    """The outcome that each path has if nothing stands in its way."""
    skipped = {normalize("NFC", skip.path): skip.reason for skip in report.skipped if skip.source == source}
    for failure in report.acknowledged:
        if failure.source == source:
            skipped[normalize("NFC", failure.path)] = _accepted(failure)
    with kb.ledger.begin() as db:
        rows = documents.by_id(db, [document_id(source, file_of(path)) for path in paths]).values()
        states = {row.path: bool(row.labels) for row in rows if row.version or row.state == "failed"}
        if not all(file_of(path) in states or is_under(path, skipped) for path in paths):
            states = documents.ever_indexed(db, source)  # A folder, or a name in another Unicode form.
    searchable: dict[str, bool] = {}  # By each file and folder.
    for path, live in states.items():
        for place in places_of(normalize("NFC", path)):
            searchable[place] = live or searchable.get(place, False)

    def outcome(path: str) -> Outcome:
        places = places_of(normalize("NFC", path))
        if reason := next(filter(None, map(skipped.get, places)), None):
            return Outcome(state="skipped", reason=reason)
        if places[0] in searchable:
            return Outcome(state="indexed" if searchable[places[0]] else "deleted")
        hint = "; write a path with / and not with a backslash" if "\\" in path else ""
        return Outcome(state="not found", reason=f"the source has no document at this path{hint}")

    return {path: outcome(file_of(path)) for path in paths}
