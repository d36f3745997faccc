"""A source whose documents are pushed over HTTP. A push's list and metadata stand in as its sidecar."""

import errno
from collections.abc import Collection

from ragline.pipeline.ledger import pushed
from ragline.pipeline.ledger.engine.database import Ledger
from ragline.pipeline.sources import Entry, Listing
from ragline.pipeline.sources.rules import SIDECAR_SUFFIX, is_sidecar
from ragline.schemas.ledger import Source


class Pushes:
    def __init__(self, source: Source, ledger: Ledger) -> None:
        self._source = source
        self._ledger = ledger

    def list(self, paths: Collection[str] = ()) -> Listing:
        listing = Listing(partial=bool(paths), certain=True)
        with self._ledger.begin() as db:
            for path, size, listing_key, has_sidecar in pushed.listed(db, self._source.name, paths):
                listing.add(self._source.settings, path, Entry(size, listing_key))
                if has_sidecar:
                    listing.add(self._source.settings, path + SIDECAR_SUFFIX, Entry(0, listing_key))
        return listing

    def has(self, path: str) -> bool:
        return self._content(path) is not None

    def listing_key_of(self, path: str, data: bytes) -> str:
        return ""

    def read(self, path: str, limit: int) -> bytes:
        if (data := self._content(path)) is None:
            raise FileNotFoundError(errno.ENOENT, "it has been removed")
        return data[:limit]

    def _content(self, path: str) -> bytes | None:
        with self._ledger.begin() as db:
            return pushed.content(db, self._source.name, path.removesuffix(SIDECAR_SUFFIX), is_sidecar(path))
