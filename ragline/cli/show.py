"""Prints reports, as text for a person or as JSON."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

import typer

from ragline.text import visible

if TYPE_CHECKING:  # `ragline --help` must not wait for pydantic.
    from pydantic import BaseModel

    from ragline.schemas import reports, upkeep
    from ragline.schemas.evaluation import Evaluation, Worse
    from ragline.schemas.search import SearchResult

R = TypeVar("R", bound="BaseModel")
_SCORES = {"recall": "recall", "mrr": "MRR", "ndcg": "nDCG", "evidence_recall": "evidence"}
_MOST_LINES = 30
REBUILD_DUE = (
    "A rebuild is due: the index was built with other chunking or embedding settings, or by another release, "
    "and keeps to those until: ragline rebuild"
)


def say(*lines: str, err: bool = False, bold: bool = False) -> None:
    """Prints each line with its control characters escaped, so that no document can steer the terminal."""
    for line in lines:
        typer.secho(visible(line).replace("\n", "\\n"), err=err, bold=bold or None)


def report(value: R, for_people: Callable[[R], None], as_json: bool) -> None:
    if as_json:
        print(value.model_dump_json(ensure_ascii=True), flush=True)
    else:
        for_people(value)


def operation(report: reports.Report) -> None:
    from ragline.schemas import reports, upkeep

    match report:
        case reports.SyncReport():
            _sync(report)
        case upkeep.ReconcileReport():
            _reconcile(report)
        case upkeep.SwapReport():
            _swap(report)
        case upkeep.ErasureReport():
            say(
                f"Erased {report.documents:,} documents, {report.points:,} points, "
                f"{report.parses:,} stored parses and {report.vectors:,} vectors."
            )
            lines([f"Dropped generation {id}." for id in report.generations])
    lines(report.notices)
    for problem in report.problems[:_MOST_LINES]:
        say(*problem.split("\n"))
    _more(report.problems)


def _reconcile(report: upkeep.ReconcileReport) -> None:
    say(
        f"Checked {report.checked:,} points in {report.seconds:.1f} s: {report.missing:,} missing, "
        f"{report.altered:,} altered, {report.orphaned:,} orphaned; "
        f"{report.stale_documents:,} stale documents"
        f"{'; the alias is wrong' * report.wrong_alias}.",
        bold=True,
    )
    if report.drift:
        say(
            "Nothing was changed." if report.dry_run else f"Repaired {report.repaired:,} of {report.drift:,}."
        )
    failures(report.failures)


def _swap(report: upkeep.SwapReport) -> None:
    for check in report.checks:
        say(f"{'passed' if check.passed else 'FAILED'}  {check.name}: {check.detail}")
    lines([f"Kept its earlier parse: {_remark(remark)}" for remark in report.carried_over])
    failures(report.failures)
    chunks, id = report.chunks, report.generation
    if report.checks:
        say(f"Chunks: {chunks.embedded:,} embedded, {chunks.reused:,} reused, in {report.seconds:.1f} s.")
    if report.swapped:
        say(f"Generation {id} is live. To go back: ragline rollback {report.previous}", bold=True)
    elif report.checks and not report.problems:
        say(f"Generation {id} is ready. To make it live: ragline promote {id}", bold=True)


def _sync(report: reports.SyncReport) -> None:
    for step in report.plan:
        say(f"{step.action:>8}  {step.source}/{step.path}")
    counts = ", ".join(f"{count:,} {name}" for name, count in report.documents if count) or "no documents"
    names = ", ".join(report.sources) or "nothing"
    if report.dry_run:
        say(f"Dry run of {names}: {counts}. Nothing was changed.", bold=True)
    else:
        say(f"Synced {names} in {report.seconds:.1f} s: {counts}.", bold=True)
    if any(count for _, count in report.chunks):
        chunks = report.chunks
        say(
            f"Chunks: {chunks.embedded:,} embedded ({report.tokens_embedded:,} tokens), "
            f"{chunks.reused:,} reused, {chunks.deleted:,} deleted."
        )
    by_reason = defaultdict(list)
    for skip in report.skipped:
        by_reason[skip.reason].append(skip.path)
    for reason, paths in by_reason.items():
        more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
        say(f"Skipped ({reason}): {', '.join(paths[:3])}{more}")
    lines([f"Warning: {_remark(remark)}" for remark in report.warnings])
    failures([*report.failures, *report.acknowledged])
    if report.failures:
        say("To accept a failure until its file changes: ragline acknowledge SOURCE PATH")
    if report.rebuild_due:
        say(REBUILD_DUE)


def hits(result: SearchResult) -> None:
    if not result.hits:
        say(f"Nothing found for: {result.query}")
    for number, hit in enumerate(result.hits, 1):
        say(f"{number}. {hit.citation}  ({hit.score:.3f})", bold=True)
        for place in hit.also_in[:3]:
            say(f"   Its best chunk is also in {place.citation}")
        if more := hit.also_in[3:]:
            say(f"   And in {len(more)} more, which --json lists")
        say(*textwrap.indent(hit.text, "   ").split("\n"), "")


def inspection(found: reports.Inspection) -> None:
    say(found.title, bold=True)
    facts = {
        "Language": found.language,
        "Author": found.author,
        "Created": found.created,
        "Modified": found.modified,
        "OCR": found.ocr,
        "Tags": found.metadata,
    }
    for name, value in facts.items():
        if value:
            say(f"{name}: {value}")
    tokens = sum(chunk.tokens for chunk in found.chunks)
    say(f"{len(found.chunks):,} chunks in {len(found.parents):,} parents, {tokens:,} tokens to embed")
    for warning in found.warnings:
        say(f"Warning: {warning}")
    paths = (chunk.section[: depth + 1] for chunk in found.chunks for depth in range(len(chunk.section)))
    if sections := Counter(paths):
        say("", "Sections", bold=True)
        for section, count in sections.items():
            say(f"{'  ' * len(section)}{section[-1]}  ({count} chunk{'s' * (count > 1)})")
    for number, chunk in enumerate(found.chunks, 1):
        page = f", page {chunk.page}" if chunk.page else ""
        place = f"chunk {number}, parent {chunk.parent + 1}, {chunk.tokens} tokens{page}"
        say("", f"──── {place} ──── {' > '.join(chunk.section)}", bold=True)
        say(*chunk.text.split("\n"))


def status(found: reports.Status) -> None:
    say(
        f"{found.documents:,} documents, {found.chunks:,} chunks; "
        f"{found.failed:,} failed, {found.skipped:,} skipped, {found.queued:,} queued",
        bold=True,
    )
    for source in found.sources:
        say(f"Source {source.name} ({source.origin}): {source.url}, {source.documents:,} documents")
    for generation in found.generations:
        _generation(generation, found.live.id if found.live else 0)
    if not found.live:
        say("Nothing is indexed yet. To index a folder: ragline sync FOLDER")
    if found.rebuild_due:
        say(REBUILD_DUE)
    lines(found.warnings)
    if found.held_access:
        say(f"Access is held for {found.held_access:,} documents. `ragline sync` names them and the remedy.")
    failures(found.failures)
    lines([f"Dead letter {job.id} ({job.source}): {job.error}" for job in found.dead_letters])
    for run in found.runs:
        cause = f": {' '.join(str(run.summary['error']).split())}" if "error" in run.summary else ""
        say(f"{_local(run.started_at)}  {run.operation}, {run.seconds:.1f} s, {run.outcome}{cause}")


def _generation(generation: reports.GenerationStatus, live: int) -> None:
    id, progress = generation.id, generation.progress
    state = generation.state if progress in (None, "running") else progress
    size = f"{generation.chunks:,} chunks"
    say(f"Generation {id} ({state}): {generation.embedding_model}, {size}, in {generation.location}")
    if generation.reason:
        say(f"  Reason: {generation.reason}")
    if id > live and progress == "stopped":
        say("  To go on with the same settings: ragline rebuild")
    if id > live and progress in ("refused", "ready"):
        say(f"  To make it live: ragline promote {id}")
    if progress not in (None, "running"):
        say(f"  To drop it: ragline discard {id}")


def history(found: reports.History) -> None:
    say(f"{found.source}/{found.path}: {found.state}, version {found.version}", bold=True)
    for entry in found.audit:
        what = f"v{entry.version}  {entry.action:<8}  {entry.content_hash[:12]:<12}"
        say(f"{_local(entry.at)}  {what}  {entry.detail}")


def evaluation(found: Evaluation) -> None:
    say(f"Queries: {found.queries:,}. Top {found.top_k}.")
    say(f"{'generation':<16}{''.join(f'{name:>10}' for name in _SCORES.values())}  model", bold=True)
    for scores in found.generations:
        figures = "".join(f"{_figure(getattr(scores, name)):>10}" for name in _SCORES)
        say(f"{f'{scores.generation} ({scores.state})':<16}{figures}  {scores.embedding_model}")
    first = found.generations[0].generation
    for scores in found.generations:
        id = scores.generation
        if scores.stale_documents:
            say("", f"Generation {id} is behind the ledger on {scores.stale_documents:,} documents.")
        sections = {
            f"Worse in generation {id} than in {first}": [_change(worse) for worse in scores.worse],
            f"Labelled, but not in generation {id}": scores.not_indexed,
            f"Labelled, but closed to the query's tenant and principals in {id}": scores.not_readable,
        }
        for title, items in sections.items():
            if items:
                say("", f"{title} ({len(items):,}):", bold=True)
                lines([f"  {item}" for item in items])


def _change(worse: Worse) -> str:
    moves = (
        f"{_SCORES[name]} {_figure(old)} -> {_figure(new)}"
        for (name, old), (_, new) in zip(worse.before, worse.after, strict=True)
        if old != new
    )
    return f"{worse.query}  ({', '.join(moves)})"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def failures(found: Sequence[reports.Failure]) -> None:
    lines([_failure(failure) for failure in found])


def _failure(failure: reports.Failure) -> str:
    label = "Failed, acknowledged" if failure.acknowledged else "Failed"
    return f"{label}: {failure.source}/{failure.path} ({failure.stage}): {failure.reason}"


def _remark(remark: reports.Remark) -> str:
    return f"{remark.source}/{remark.path}: {remark.reason}"


def lines(some: Sequence[str]) -> None:
    """Prints the first lines of a list, and counts the rest."""
    say(*some[:_MOST_LINES])
    _more(some)


def _more(some: Sequence[str]) -> None:
    if len(some) > _MOST_LINES:
        say(f"... and {len(some) - _MOST_LINES:,} more, which --json lists.")


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
