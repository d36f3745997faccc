"""Reads one file with its access data, and decides all that needs no parsing."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from pydantic import JsonValue

from ragline.pipeline import parse
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import cache, records
from ragline.pipeline.parse.ocr import tesseract
from ragline.pipeline.plan import holds, own_access
from ragline.pipeline.recipe import installed_parser, installed_steps, named_parsers, parser_of, wanted
from ragline.pipeline.sources import SourceReader
from ragline.pipeline.sources.rules import SIDECAR_SUFFIX, labels_for, parser_for
from ragline.schemas.access import Labels, Metadata, Sidecar
from ragline.schemas.base import digest
from ragline.schemas.errors import DocumentError
from ragline.schemas.ledger import DocumentRow, Source
from ragline.schemas.settings import BUILT_IN_PARSERS, Parser, ParsingSettings

_HEAD = 4096
_MAX_METADATA = 2**16  # Every point of the document carries a copy.
_MAX_DEPTH = 20
_MAX_NUMBER = 10**300


class ListedFile(NamedTuple):
    """What the listing and the plan know of a file before it is read."""

    size: int
    listing_key: str | None
    sidecar: str | None
    misnamed: tuple[str, ...] = ()  # Files beside it that may be meant as its sidecar.
    is_misnamed: bool = False  # It is such a file itself.
    released: bool = False  # A person lets its access widen.
    dead_rules: tuple[holds.DeadRule, ...] = ()  # The rules that hold it if it is new.


class Reading(NamedTuple):
    """A file as it was read."""

    row: DocumentRow  # Final, unless the bytes are new. Then only its access has been narrowed so far.
    wanted: Labels  # What the config and the document ask for, without the row's hold.
    content_hash: str = ""
    parser: Parser = "auto"
    list_edited: bool = False  # Someone has just given the document its own access list.
    attempt: str | None = None  # Set if the bytes are new, and so must be parsed. As in DocumentRow.
    size: int = 0
    load: Callable[[], bytes] | None = None  # Gives the new bytes, if they were kept.

    @property
    def is_new(self) -> bool:
        return self.attempt is not None

    @property
    def labels(self) -> Labels:
        return holds.applied(self.row.hold, self.wanted)


def suffix_of(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def parse_key(row: DocumentRow, parser_version: str | int, ocr: str | None) -> str:
    return digest(row.content_hash, suffix_of(row.path), row.parser, parser_version, ocr)


class FileReader:
    """Reads the files of one source under its recorded rules."""

    def __init__(self, kb: KnowledgeBase, source: Source) -> None:
        with kb.ledger.begin() as db:
            live, self._purged = records.live_generation(db), records.purged(db, source.name)
        self.source, self._connector, self.settings = source, kb.connector(source), kb.config.parsing
        self.languages = tesseract.languages(self.settings)
        # `converge` reports a missing step, after the deletions and narrower access have applied.
        steps = installed_steps(kb.config, source.settings.steps)
        self.steps_key = "missing" if steps is None else steps
        own = named_parsers([source.settings]) - {*BUILT_IN_PARSERS}
        # The parser plugins that are installed in the live generation's version, with that version.
        self.live_parsers = {
            name: version
            for name in own
            if live and (version := installed_parser(kb.config, name)) == parser_of(live.recipe, name)
        }
        recipes = (recipe := wanted(kb.config)), live.wanted if live else recipe
        # Beside its bytes and rules, this is all that can turn a file that failed into one that is indexed.
        self.conditions = digest(self.settings, self.languages, recipes, self.steps_key)

    def read(self, row: DocumentRow, file: ListedFile) -> Reading:
        connector, rules = self._connector, self.source.settings
        row = replace(row, listing_key=file.listing_key, sidecar=file.sidecar)
        configured = labels = labels_for(rules, row.path)
        parser, data = parser_for(rules, row.path), None
        try:
            raw = own_access.read_sidecar(connector, file.sidecar)
            sidecar = own_access.parse_sidecar(raw, file.sidecar, pushed=rules.kind == "push")
            labels = own_access.labelled(configured, Sidecar(), sidecar)
            if sidecar.acl is None:
                own_access.refuse_misnamed(connector, row.path, file.misnamed)
            data = read_file(connector, row.path, file.size, self.settings, parser)
            if data is None:
                labels = _with_held_rules(row, labels)
                return Reading(unsupported(replace(row, attempt=None), labels), labels)
            if file.is_misnamed and own_access.has_list(data):
                return Reading(replace(row, attempt=None).skipped("misnamed sidecar"), labels)
            # If the sidecar changed meanwhile, these bytes might get the access of another version.
            appeared = not file.sidecar and connector.has(row.path + SIDECAR_SUFFIX)
            if appeared or own_access.read_sidecar(connector, file.sidecar) != raw:
                raise DocumentError("access", "its sidecar changed while it was being read", retryable=True)
            # Bytes that changed after the listing must not get its key, which a revert would bring back.
            read = [(row.path, data), *([(file.sidecar, raw)] if file.sidecar and raw else [])]
            if (key := row.listing_key) and not all(connector.listing_key_of(*pair) in key for pair in read):
                row = replace(row, listing_key=None)
            front_matter = own_access.front_matter(data, suffix_of(row.path), had_list=bool(row.own_list))
            labels = own_access.labelled(configured, front_matter, sidecar)
            check_metadata(labels.metadata)
        except DocumentError as error:
            if error.stage == "access":
                labels = labels.model_copy(update={"document_acl": ()})
            tried = str(file.size) if data is None else hashlib.sha256(data).hexdigest()[:12]
            shown = error.without_quote() if rules.steps else error
            return Reading(replace(row, attempt=tried).failed(shown, _with_held_rules(row, labels)), labels)

        own = own_access.stated_list(front_matter, sidecar)
        edited = holds.list_was_edited(row, own, rules)
        hold = None if file.released else holds.carry_over(row, labels, own, bool(file.sidecar), rules)
        row, held = replace(row, own_list=own, hold=hold), holds.applied(hold, labels)
        content_hash = hashlib.sha256(data).hexdigest()
        reading = Reading(row.narrowed(held), labels, content_hash, parser, edited)
        same = (content_hash, parser) == (row.content_hash, row.parser)
        if row.labels and same and not self._needs_new_parse(row):
            return reading._replace(row=row.retagged(held))
        if is_barred(self._purged, content_hash, row.path):
            return reading._replace(row=replace(row, attempt=None).skipped("purged", kind="purged"))
        # Steps see the metadata, so new metadata may change what they make of the same bytes.
        conditions = digest(parser, self.conditions, labels.metadata if self.steps_key else None)
        if (attempt := f"{content_hash[:12]}|{conditions[:12]}") == row.attempt:
            return reading  # These bytes have failed or been skipped already.
        return reading._replace(attempt=attempt, size=len(data), load=lambda: data)

    def _needs_new_parse(self, row: DocumentRow) -> bool:
        """Whether its parser plugin has changed with no rebuild due, or OCR has gained a language."""
        if version := self.live_parsers.get(row.parser):
            return cache.plain_parse(row.parse_key) != parse_key(row, version, row.ocr)
        return row.ocr is not None and bool(set(self.languages.split("+")) - {"", *row.ocr.split("+")})


def is_barred(purged: set[tuple[str, str]], content_hash: str, path: str) -> bool:
    """Whether a purge keeps these bytes out, of the whole source or at this path."""
    return not purged.isdisjoint([(content_hash, ""), (content_hash, path)])


def _with_held_rules(row: DocumentRow, labels: Labels) -> Labels:
    """The access for a document that could not be read: its sidecar's list, and the config as held."""
    return row.hold.model_copy(update={"document_acl": None}).applied(labels) if row.hold else labels


def check_metadata(metadata: Metadata) -> None:
    """Fails a document whose metadata Qdrant would refuse, which would stop its whole batch."""
    level: list[JsonValue] = list(metadata.values())
    for _ in range(_MAX_DEPTH):
        if not level:
            break
        if any(isinstance(value, int) and abs(value) >= _MAX_NUMBER for value in level):
            raise DocumentError("enrich", "its metadata has a number that is too large; write it as a string")
        nested = [value for value in level if isinstance(value, dict | list)]
        level = [item for value in nested for item in (value.values() if isinstance(value, dict) else value)]
    if level:
        raise DocumentError("enrich", f"its metadata is nested more than {_MAX_DEPTH} deep")
    if metadata and len(json.dumps(metadata, ensure_ascii=False)) > _MAX_METADATA:
        raise DocumentError("enrich", f"its metadata is over the limit of {_MAX_METADATA} characters")


def unsupported(row: DocumentRow, labels: Labels) -> DocumentRow:
    """Skips a file of no known type. If it was indexed before, it is damaged, so its last version stays."""
    if row.labels:
        return row.failed(DocumentError("parse", "its bytes are no longer of a supported type"), labels)
    return row.skipped("unsupported type", kind="unsupported")


def read_file(
    connector: SourceReader, path: str, size: int, parsing: ParsingSettings, parser: Parser
) -> bytes | None:
    """Returns None for a file of no supported type. Of a large one, only the first bytes are read to tell."""
    limit, suffix = parsing.max_file_mb * 2**20, suffix_of(path)
    known = parser != "auto" or parse.supported(suffix, b"")
    head_first = size > limit or (size > 2**20 and not known)
    try:
        data = connector.read(path, _HEAD if head_first else limit + 1)
        if not known and not parse.supported(suffix, data[:_HEAD]):
            return None
        if head_first and size <= limit:
            data = connector.read(path, limit + 1)
    except OSError as error:
        raise DocumentError("read", f"cannot be read: {error.strerror or error}", retryable=True) from error
    if max(size, len(data)) > limit:
        raise DocumentError("read", f"larger than parsing.max_file_mb ({parsing.max_file_mb} MB)")
    return data
