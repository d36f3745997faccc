"""A source whose documents are pushed over HTTP. A push's acl and metadata are read as its sidecar."""

import errno
from collections.abc import Collection

from ragline.pipeline.ledger import pushed
from ragline.pipeline.ledger.engine.database import Ledger
from ragline.pipeline.sources import Entry, Listing, SourceReader
from ragline.pipeline.sources.rules import SIDECAR_SUFFIX, is_sidecar
from ragline.schemas.config import SourceSettings


class Pushes(SourceReader):
    def __init__(self, settings: SourceSettings, name: str, ledger: Ledger) -> None:
        self._name, self._settings, self._ledger = name, settings, ledger

    def list(self, paths: Collection[str] = ()) -> Listing:
        listing = Listing(partial=bool(paths), certain=True)
        with self._ledger.begin() as db:
            for path, size, listing_key, has_sidecar in pushed.listed(db, self._name, paths):
                listing.add(self._settings, path, Entry(size, listing_key))
                if has_sidecar:
                    listing.add(self._settings, path + SIDECAR_SUFFIX, Entry(0, listing_key))
        return listing

    def has(self, path: str) -> bool:
        return self._content(path) is not None

    def read(self, path: str, limit: int) -> bytes:
        if (data := self._content(path)) is None:
            raise FileNotFoundError(errno.ENOENT, "it has been removed")
        return data[:limit]

    def _content(self, path: str) -> bytes | None:
        with self._ledger.begin() as db:
            return pushed.content(db, self._name, path.removesuffix(SIDECAR_SUFFIX), is_sidecar(path))
