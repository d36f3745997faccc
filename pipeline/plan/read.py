"""Reads one file with its access data, and settles all that can be settled without parsing it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

from pydantic import JsonValue

from ragline.pipeline import parse
from ragline.pipeline.converge.generations import wanted
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import records
from ragline.pipeline.parse.ocr import tesseract
from ragline.pipeline.plan import holds, own_access
from ragline.pipeline.plan.work import Unread
from ragline.pipeline.sources import Connector
from ragline.pipeline.sources.rules import SIDECAR_SUFFIX, labels_for, parser_for
from ragline.schemas.access import Labels, Metadata, Sidecar
from ragline.schemas.base import digest
from ragline.schemas.config import SourceSettings
from ragline.schemas.errors import DocumentError
from ragline.schemas.ledger import PURGED, DocumentRow, Source
from ragline.schemas.settings import Parser, ParsingSettings
from ragline.schemas.urls import source_type

_HEAD = 4096
_MAX_METADATA = 2**16  # Every point of the document carries a copy.
_MAX_DEPTH = 20
_MAX_NUMBER = 10**300


class Parsing(NamedTuple):
    """All that can turn a file that failed into one that is indexed, beside its bytes and its rules."""

    settings: ParsingSettings
    languages: str
    recipes: str  # The config's and the live generation's, since chunking and embedding can fail too.

    @classmethod
    def of(cls, kb: KnowledgeBase) -> "Parsing":
        with kb.ledger.begin() as db:
            live = records.live_generation(db)
        config, recipe = kb.config, wanted(kb.config)
        return cls(
            config.parsing, tesseract.languages(config.parsing), recipe + (live.wanted if live else recipe)
        )

    def attempt(self, reading: "Reading") -> str:
        return f"{reading.content_hash[:12]}|{digest(reading.parser, self)[:12]}"

    def reads_more_than(self, ocr: str | None) -> bool:
        return ocr is not None and bool(set(self.languages.split("+")) - {"", *ocr.split("+")})


class Reading(NamedTuple):
    """With `data`, the bytes are new and `row` only has its access narrowed. Without, `row` is final."""

    row: DocumentRow
    wanted: Labels  # What the config and the document ask for, without the row's hold.
    content_hash: str = ""
    parser: Parser = "auto"
    data: bytes | None = None
    list_edited: bool = False  # Someone has just given it the list that it states.

    @property
    def labels(self) -> Labels:
        return holds.applied(self.row.hold, self.wanted)


def suffix_of(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def reader_of(
    kb: KnowledgeBase, source: Source, parsing: Parsing
) -> Callable[[DocumentRow, Unread], Reading]:
    with kb.ledger.begin() as db:
        purged = records.purged(db, source.name)
    return partial(_read, kb.connector(source), source.settings, parsing, purged)


def _read(
    connector: Connector,
    rules: SourceSettings,
    parsing: Parsing,
    purged: set[tuple[str, str]],
    row: DocumentRow,
    file: Unread,
) -> Reading:
    row = replace(row, listing_key=file.listing_key, sidecar=file.sidecar)
    configured = labels = labels_for(rules, row.path)
    parser, data = parser_for(rules, row.path), None
    try:
        raw = own_access.read_sidecar(connector, file.sidecar)
        sidecar = own_access.parse_sidecar(raw, file.sidecar, pushed=source_type(rules.url) == "push")
        labels = own_access.labelled(configured, Sidecar(), sidecar)
        if sidecar.acl is None:
            own_access.refuse_misnamed(connector, row.path, file.misnamed)
        data = read_file(connector, row.path, file.size, parsing.settings, parser)
        if data is None:
            labels = _with_held_rules(row, labels)
            return Reading(not_indexable(replace(row, attempt=None), "unsupported type", labels), labels)
        if file.beside_owner and own_access.has_list(data):
            return Reading(replace(row, attempt=None).skipped("misnamed sidecar"), labels)
        # Neither the bytes from before a sidecar was opened nor those from after it was closed may get it.
        appeared = not file.sidecar and connector.has(row.path + SIDECAR_SUFFIX)
        if appeared or own_access.read_sidecar(connector, file.sidecar) != raw:
            raise DocumentError("access", "its sidecar changed while it was being read", retryable=True)
        # Bytes that changed after the listing must not get its stamp, which a revert would bring back.
        read = [(row.path, data), *([(file.sidecar, raw)] if file.sidecar and raw else [])]
        if row.listing_key and not all(connector.listing_key_of(*it) in row.listing_key for it in read):
            row = replace(row, listing_key=None)
        front_matter = own_access.front_matter(data, suffix_of(row.path), had_list=bool(row.own_list))
        labels = own_access.labelled(configured, front_matter, sidecar)
        _check_metadata(labels.metadata)
    except DocumentError as error:
        if error.stage == "access":
            labels = labels.model_copy(update={"document_acl": ()})
        tried = str(file.size) if data is None else hashlib.sha256(data).hexdigest()[:12]
        return Reading(replace(row, attempt=tried).failed(error, _with_held_rules(row, labels)), labels)

    own = own_access.stated_list(front_matter, sidecar)
    edited = holds.list_was_edited(row, own, rules)
    hold = None if file.released else holds.carry_over(row, labels, own, bool(file.sidecar), rules)
    row, held = replace(row, own_list=own, hold=hold), holds.applied(hold, labels)
    reading = Reading(row.narrowed(held), labels, hashlib.sha256(data).hexdigest(), parser, None, edited)
    same = (reading.content_hash, parser) == (row.content_hash, row.parser)
    if row.labels and same and not parsing.reads_more_than(row.ocr):
        return reading._replace(row=row.retagged(held))
    if purged & {(reading.content_hash, ""), (reading.content_hash, row.path)}:
        return reading._replace(row=replace(row, attempt=None).skipped(PURGED))
    return reading if row.attempt == parsing.attempt(reading) else reading._replace(data=data)


def _with_held_rules(row: DocumentRow, labels: Labels) -> Labels:
    """What narrows a document that could not be read: the config as its hold has it, and its sidecar."""
    return row.hold.model_copy(update={"document_acl": None}).applied(labels) if row.hold else labels


def _check_metadata(metadata: Metadata) -> None:
    """Refuses what Qdrant would, since there it would stop every document of the batch."""
    level: list[JsonValue] = list(metadata.values())
    for _ in range(_MAX_DEPTH):
        if any(isinstance(it, int) and abs(it) >= _MAX_NUMBER for it in level):
            raise DocumentError("enrich", "its metadata has a number that is too large; write it as a string")
        inner = (it.values() if isinstance(it, dict) else it for it in level if isinstance(it, dict | list))
        level = list(chain.from_iterable(inner))
    if level:
        raise DocumentError("enrich", f"its metadata is nested more than {_MAX_DEPTH} deep")
    if len(json.dumps(metadata, ensure_ascii=False)) > _MAX_METADATA:
        raise DocumentError("enrich", f"its metadata is over the limit of {_MAX_METADATA} characters")


def not_indexable(row: DocumentRow, reason: str, labels: Labels) -> DocumentRow:
    """A good document whose bytes turn into no known type was damaged, not withdrawn."""
    if row.labels and reason.startswith("unsupported"):
        return row.failed(DocumentError("parse", "its bytes are no longer of a supported type"), labels)
    return row.skipped(reason)


def read_file(
    connector: Connector, path: str, size: int, parsing: ParsingSettings, parser: Parser
) -> bytes | None:
    limit = parsing.max_file_mb * 2**20
    try:
        data = connector.read(path, _HEAD if size > 2**20 else limit + 1)
        if parser == "auto" and not parse.supported(suffix_of(path), data[:_HEAD]):
            return None
        if 2**20 < size <= limit:
            data = connector.read(path, limit + 1)
    except OSError as error:
        raise DocumentError("read", f"cannot be read: {error.strerror or error}", retryable=True) from error
    if max(size, len(data)) > limit:
        raise DocumentError("read", f"larger than parsing.max_file_mb ({parsing.max_file_mb} MB)")
    return data
