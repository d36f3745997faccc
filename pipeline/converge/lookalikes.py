"""Finds the texts of a source that a new text resembles."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from posixpath import basename

import numpy as np

from ragline.pipeline.enrich.shingles import NO_SHINGLES, Hashes, SketchIndex, contained, shingles, sketch
from ragline.pipeline.ledger import cache, runs, texts
from ragline.pipeline.ledger.texts import Sketched, Text
from ragline.pipeline.run import Run
from ragline.schemas.document import Document
from ragline.schemas.ledger import Action, Source, document_id

MOVE_SECONDS = 600  # The two halves of a move may come as two events.
# How many texts are compared in full: in all, with one access, and for the rare words that they share.
_MOST, _MOST_ALIKE, _MOST_RARE = 40, 5, 5
_CACHED = 20_000  # Texts whose shingles a run keeps.
# What Dropbox, Nextcloud and Syncthing add to the name of a conflicted copy.
_CONFLICT = re.compile(
    r" ?\([^()/]*(conflict|xung đột)[^()/]*\)|[._-](sync-)?conflict-\d[\w-]*", re.IGNORECASE
)


class SourceTexts:
    """The texts that a source had before a run. Threads may share it."""

    def __init__(self, run: Run, source: Source, actions: Mapping[str, Action]) -> None:
        self._run, self._name, self._connector = run, source.name, run.kb.connector(source)
        self._ledger, self._actions = run.kb.ledger, actions
        self._mutex = threading.Lock()
        self._index: tuple[list[Sketched], SketchIndex] | None = None
        self.has_other_access: Callable[[str], bool] = lru_cache(None)(self._has_other_access)
        self.shingles: Callable[[str], Hashes] = lru_cache(_CACHED)(self._load_shingles)  # By parse key.

    def similar(self, new: Hashes) -> list[Text]:
        """The texts that the new one most likely contains, with only a few for each kind of access."""
        with self._mutex:
            sketched, index = self._index = self._index or self._load_index()
        found = [sketched[place] for place in index.candidates(new)]
        chosen, by_access = list[Sketched](), Counter[str]()
        for text in found:
            by_access[text.access] += 1
            if by_access[text.access] <= _MOST_ALIKE and len(chosen) < _MOST:
                chosen.append(text)
        if len(chosen) < len(found) and found[0].sketch != sketch(new):
            chosen = self._by_rare_words(new, found, chosen) + chosen
        if not chosen:
            return []
        return self._ledger.query(texts.load, [(text.id, text.parse_key) for text in chosen])

    def by_name(self, path: str) -> list[Text]:
        """The original of a conflicted copy, and a file that moved here and left its sidecar behind.

        These count even if they have been rewritten.
        """
        found = [
            text
            for text in self._lately_gone.get(basename(path), ())
            if text.path != path and text.sidecar and self._connector.has(text.sidecar)
        ]
        original = document_id(self._name, _CONFLICT.sub("", path))
        if _CONFLICT.search(basename(path)) and self._actions.get(original) != "added":
            found += self._ledger.query(texts.current, original)
        return found

    def had_sidecar(self, sidecar: str) -> list[Text]:
        found = self._ledger.query(texts.with_sidecar, self._name, sidecar)
        return [text for text in found if self._actions.get(text.id) != "added"]

    def was_moved(self, text: Text) -> bool:
        """Whether the text's document has just left its path."""
        return text.gone and text.ended_at > self._run.started - MOVE_SECONDS

    def could_be_read_beside(self, text: Text, closed: Text) -> bool:
        """Whether `text` stayed searchable for as long as `closed` did, or left only because it was moved."""
        if text.ended_at >= min(closed.ended_at, self._run.started):
            return True
        if not self.was_moved(text) or text.ended_at < self._last_sync_ended:
            return False
        return text.ended_at > self._ledger.query(texts.last_change, closed.id)

    def _by_rare_words(self, new: Hashes, found: list[Sketched], sample: list[Sketched]) -> list[Sketched]:
        """The texts that share the most rare shingles. Forms from one template differ only in those."""
        holders = sum(contained(new, self.shingles(text.parse_key)).astype(int) for text in sample)
        rare = new[2 * np.asarray(holders) <= len(sample)]
        shared = [np.count_nonzero(contained(rare, self.shingles(text.parse_key))) for text in found]
        return [found[place] for place in np.argsort(shared)[::-1][:_MOST_RARE]]

    @cached_property
    def _lately_gone(self) -> dict[str, list[Text]]:
        by_name: dict[str, list[Text]] = {}
        with self._ledger.begin() as db:
            for text in texts.ended_since(db, self._name, time.time() - MOVE_SECONDS):
                if text.gone:
                    by_name.setdefault(basename(text.path), []).append(text)
        return by_name

    @cached_property
    def _last_sync_ended(self) -> float:
        last = self._ledger.query(runs.last, *runs.LISTING)
        return last.started_at.timestamp() + last.seconds if last else 0

    def _has_other_access(self, access: str) -> bool:
        return self._ledger.query(texts.has_other_access, self._name, access)

    def _load_index(self) -> tuple[list[Sketched], SketchIndex]:
        """Leaves out the texts that this run wrote, so that the order of its batches cannot matter."""
        found = self._ledger.query(texts.sketches, self._name)
        written = ("added", "updated")
        found = [text for text in found if not (text.current and self._actions.get(text.id) in written)]
        return found, SketchIndex([text.sketch for text in found])

    def _load_shingles(self, parse_key: str) -> Hashes:
        document = self._ledger.query(cache.load_blobs, Document, [parse_key]).get(parse_key)
        return shingles(document.markdown) if document else NO_SHINGLES
