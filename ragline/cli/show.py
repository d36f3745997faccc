"""Prints reports, as text for a person or as JSON."""

from __future__ import annotations

import json
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import typer

from ragline.text import visible

if TYPE_CHECKING:  # `ragline --help` must not wait for pydantic.
    from ragline.schemas import reports, upkeep
    from ragline.schemas.evaluation import Evaluation, Worse
    from ragline.schemas.search import SearchResult

_SCORES = {"recall": "recall", "mrr": "MRR", "ndcg": "nDCG", "evidence_recall": "evidence"}
_MOST_ITEMS = 30
_REBUILD_DUE = (
    "A rebuild is due: the chunking or embedding settings, a parser plugin, or the version of Ragline or a "
    "library has changed. The index stays as it was built until: ragline rebuild"
)


def say(*lines: str, err: bool = False, bold: bool = False) -> None:
    """Prints each line with its control characters escaped, so that no document can steer the terminal."""
    for line in lines:
        typer.secho(visible(line).replace("\n", "\\n"), err=err, bold=bold or None)


def report(value: Any, for_people: Callable[[Any], None], as_json: bool) -> None:
    """Prints a model or a dict."""
    if not as_json:
        for_people(value)
    elif isinstance(value, dict):
        print(json.dumps(value))
    else:
        print(value.model_dump_json(ensure_ascii=True), flush=True)


def remarks(report: reports.Report) -> None:
    """Prints the notices and problems with which every operation's report ends."""
    _list(report.notices)
    _list(report.problems, lambda problem: say(*problem.split("\n")))


def erasure(report: upkeep.ErasureReport) -> None:
    cached = f"{report.parses:,} stored parses and {report.vectors:,} vectors"
    say(f"Erased {report.documents:,} documents, {report.points:,} points, {cached}.")
    _list([f"Dropped generation {id}." for id in report.generations])
    remarks(report)


def reconcile(report: upkeep.ReconcileReport) -> None:
    points = f"{report.missing:,} missing, {report.altered:,} altered, {report.orphaned:,} orphaned"
    others = f"{report.stale_documents:,} stale documents{'; the alias is wrong' * report.wrong_alias}"
    say(f"Checked {report.checked:,} points in {report.seconds:.1f} s: {points}; {others}.", bold=True)
    if report.drift:
        repaired = f"Repaired {report.repaired:,} of {report.drift:,}."
        say("Nothing was changed." if report.dry_run else repaired)
    _list(report.failures, _failure)
    remarks(report)


def swap(report: upkeep.SwapReport) -> None:
    for check in report.checks:
        say(f"{'passed' if check.passed else 'FAILED'}  {check.name}: {check.detail}")
    _list([f"Kept its earlier parse: {old.source}/{old.path}: {old.reason}" for old in report.carried_over])
    _list(report.failures, _failure)
    chunks, id = report.chunks, report.generation
    if report.checks:
        say(f"Chunks: {chunks.embedded:,} embedded, {chunks.reused:,} reused, in {report.seconds:.1f} s.")
    if report.swapped:
        say(f"Generation {id} is live. To go back: ragline rollback {report.previous}", bold=True)
    elif report.checks and not report.problems:
        say(f"Generation {id} is ready. To make it live: ragline promote {id}", bold=True)
    remarks(report)


def sync(report: reports.SyncReport) -> None:
    for step in report.plan:
        say(f"{step.action:>8}  {step.source}/{step.path}")
    counts = ", ".join(f"{count:,} {name}" for name, count in report.documents if count) or "no documents"
    names = ", ".join(report.sources) or "nothing"
    if report.dry_run:
        say(f"Dry run of {names}: {counts}. Nothing was changed.", bold=True)
    else:
        say(f"Synced {names} in {report.seconds:.1f} s: {counts}.", bold=True)
    chunks = report.chunks
    if any(count for _, count in chunks):
        embedded = f"{chunks.embedded:,} embedded ({report.tokens_embedded:,} tokens)"
        say(f"Chunks: {embedded}, {chunks.reused:,} reused, {chunks.deleted:,} deleted.")
    by_reason = defaultdict(list)
    for skip in report.skipped:
        by_reason[skip.reason].append(skip.path)
    for reason, paths in by_reason.items():
        more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
        say(f"Skipped ({reason}): {', '.join(paths[:3])}{more}")
    _list([f"Warning: {remark.source}/{remark.path}: {remark.reason}" for remark in report.warnings])
    _list([*report.failures, *report.acknowledged], _failure)
    if report.failures:
        say("If you have mended a cause outside the file and the config: ragline retry")
        say("To accept a failure until its file changes: ragline acknowledge SOURCE PATH")
    if report.rebuild_due:
        say(_REBUILD_DUE)
    remarks(report)


def acknowledged(result: dict[str, Any]) -> None:
    lines = [
        "Acknowledged: {source}/{path}: {reason}".format(**failure) for failure in result["acknowledged"]
    ]
    say(*lines or ["Nothing has failed."])


def backup(result: dict[str, Any]) -> None:
    restore = "stop Ragline, delete .ragline/ledger.db*, copy it to .ragline/ledger.db"
    say(f"Wrote {result['file']}. To restore it: {restore}, then run: ragline reconcile")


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
    for name in "Language", "Author", "Created", "Modified", "OCR":
        if value := getattr(found, name.lower()):
            say(f"{name}: {value}")
    if found.metadata:
        say(f"Tags: {found.metadata}")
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
    others = f"{found.failed:,} failed, {found.skipped:,} skipped, {found.queued:,} queued"
    say(f"{found.documents:,} documents, {found.chunks:,} chunks; {others}", bold=True)
    for source in found.sources:
        say(f"Source {source.name} ({source.origin}): {source.url}, {source.documents:,} documents")
    for generation in found.generations:
        _generation(generation, found.live.id if found.live else 0)
    if not found.live:
        say("Nothing is indexed yet. To index a folder: ragline sync FOLDER")
    if found.rebuild_due:
        say(_REBUILD_DUE)
    _list(found.warnings)
    if found.held_access:
        say(f"Access is held for {found.held_access:,} documents. `ragline sync` names them and the remedy.")
    _list(found.failures, _failure)
    _list([f"Dead letter {job.id} ({job.source}): {job.error}" for job in found.dead_letters])
    for run in found.runs:
        cause = f": {' '.join(str(run.summary['error']).split())}" if "error" in run.summary else ""
        say(
            f"{run.started_at.astimezone():%F %T}  {run.operation}, {run.seconds:.1f} s, {run.outcome}{cause}"
        )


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
        say(f"{entry.at.astimezone():%F %T}  {what}  {entry.detail}")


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
                _list([f"  {item}" for item in items])


def _change(worse: Worse) -> str:
    pairs = [(label, getattr(worse.before, key), getattr(worse.after, key)) for key, label in _SCORES.items()]
    moves = [f"{label} {_figure(old)} -> {_figure(new)}" for label, old, new in pairs if old != new]
    return f"{worse.query}  ({', '.join(moves)})"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _failure(failure: reports.Failure) -> None:
    label = "Failed, acknowledged" if failure.acknowledged else "Failed"
    say(f"{label}: {failure.source}/{failure.path} ({failure.stage}): {failure.reason}")


def _list(items: Sequence[Any], print_one: Callable[[Any], None] = say) -> None:
    """Prints the first items of a list, and counts the rest."""
    for item in items[:_MOST_ITEMS]:
        print_one(item)
    if len(items) > _MOST_ITEMS:
        say(f"... and {len(items) - _MOST_ITEMS:,} more, which --json lists.")
