"""A Qdrant server: a collection for each generation, and an alias for the live one.

qdrant-client is slow to import, so client.py, which needs it, is imported by the first request.
"""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ragline.pipeline.store import Found, Point, Query, check_points, native_id, read_point
from ragline.pipeline.system.retries import Backoff
from ragline.schemas.config import QdrantSettings
from ragline.schemas.errors import CollectionLost, RaglineError, TransientError
from ragline.schemas.ledger import OwnerMark
from ragline.schemas.recipe import EmbeddingVersion

if TYPE_CHECKING:
    from qdrant_client import QdrantClient, models

_PAGE = 250
_IDS = 10_000
_HNSW_LINKS = 16  # Qdrant's default.
_MARK_SECONDS = 30  # A long run writes its mark this often.
LAG_PAUSES = (0.2, 0.8, 2.0)  # Seconds to wait for a peer that lags behind the others.
# Keys of a collection's metadata. The state goes from `creating` through `loading` to `ready`.
_LEDGER, _COMMIT, _STATE = "ragline_ledger", "ragline_commit", "ragline_state"
# The default ordering lets replicas apply our writes in another order. `medium` would go on while a shard's
# leader is down, but until the cluster declares the leader dead, it confirms writes that the leader lacks.
_DURABLE: dict[str, Any] = {"wait": True, "ordering": "strong"}
_log = logging.getLogger("ragline")


class ServerStore:
    def __init__(self, settings: QdrantSettings, name: str, embedding: EmbeddingVersion) -> None:
        self._settings = settings
        self.location = self._name = name
        self._embedding = embedding
        self._connected: QdrantClient | None = None
        self._ours = False  # Whether the collection had Ragline's metadata when it was last read.
        self._limits: dict[str, Any] = {}  # The limits of its strict mode, from the same reply.
        self._marking = threading.RLock()
        self._latest_mark: OwnerMark | None = None
        self._mark_is_unsent = False
        self._defer_marks_until = 0.0

    def exists(self) -> bool:
        return self._state() in ("loading", "ready")

    def create(self, mark: OwnerMark) -> None:
        from ragline.pipeline.store.server import client

        self.drop()
        embedding = self._embedding.model_dump() | {"version": self._embedding.id}
        metadata = {f"embedding_{key}": value for key, value in embedding.items()}
        metadata |= {_LEDGER: mark.ledger, _COMMIT: mark.commit, _STATE: "creating"}
        layout = client.collection(self._settings, self._embedding.dimension)
        with suppress(client.Conflict):  # An earlier attempt created it, and its reply was lost.
            self._client.create_collection(self._name, metadata=metadata, **layout)
        for field, schema in client.indexes().items():
            self._confirm(self._writer.create_payload_index(self._name, field, schema, **_DURABLE))
        self._writer.update_collection(self._name, metadata={_STATE: "loading"})

    def upsert(self, points: Sequence[Point]) -> None:
        from ragline.pipeline.store.server import client

        check_points(points, self._embedding.dimension)
        writer = self._writer  # This reads the limits too.
        for batch in client.batches(points, self._limits.get("upsert_max_batchsize")):
            self._confirm(writer.upsert(self._name, batch, **_DURABLE))

    def delete(self, ids: Sequence[str]) -> None:
        for start in range(0, len(ids), _IDS):
            some: list[Any] = [native_id(id) for id in ids[start : start + _IDS]]
            self._confirm(self._writer.delete(self._name, some, **_DURABLE))

    def search(self, queries: Sequence[Query]) -> list[list[Found]]:
        from ragline.pipeline.store.server import client

        requests = [client.request(query, self._limits) for query in queries]
        answers = self._client.query_batch_points(self._name, requests) if requests else []
        return [[Found(str(hit.id), hit.score, hit.payload or {}) for hit in hits.points] for hits in answers]

    def count(self) -> int:
        return self._client.count(self._name, exact=self._limits.get("search_allow_exact", True)).count

    def page(self, start: str | None) -> tuple[list[Point], str | None]:
        offset = None if start is None else native_id(start)
        records, after = self._client.scroll(self._name, limit=_PAGE, offset=offset, with_vectors=True)
        return list(map(read_point, records)), None if after is None else str(after)

    def marks(self) -> list[OwnerMark]:
        name, aliased = self._behind_alias()
        own = aliased if name == self._name else self._metadata()
        marks = [OwnerMark(own[_LEDGER], own[_COMMIT])] if own else []
        if marks and (latest := self._latest_mark) and latest.ledger == marks[0].ledger:
            marks = [max(marks[0], latest)]  # Our latest mark may be deferred, or this peer may lag.
        if aliased and name != self._name:
            marks.append(OwnerMark(aliased[_LEDGER], aliased[_COMMIT]))
        return marks

    def mark(self, mark: OwnerMark) -> None:
        """Writes a run's first mark at once, so that any older copy of the ledger is refused from then on.

        A change of metadata goes through the consensus of the whole cluster. So the marks that follow
        are written only now and then, and the last one by `optimise`, `take_alias` or `close`.
        """
        with self._marking:
            same_ledger = self._latest_mark is not None and self._latest_mark.ledger == mark.ledger
            defer = same_ledger and time.monotonic() < self._defer_marks_until
            if not defer:
                metadata = {_LEDGER: mark.ledger, _COMMIT: mark.commit}
                self._writer.update_collection(self._name, metadata=metadata)
                self._defer_marks_until = time.monotonic() + _MARK_SECONDS
            self._latest_mark, self._mark_is_unsent = mark, defer

    def aliased(self) -> tuple[str, str] | None:
        name, metadata = self._behind_alias()
        return (name, metadata["embedding_version"]) if name and metadata else None

    def take_alias(self) -> None:
        """Overwrites the alias with CreateAlias alone. A delete first could leave no alias on failure."""
        from qdrant_client import models

        self._behind_alias()  # Raises if another app owns the alias.
        self._send_last_mark()
        alias = models.CreateAlias(collection_name=self._name, alias_name=self._settings.alias)
        self._writer.update_collection_aliases([models.CreateAliasOperation(create_alias=alias)])

    def optimise(self) -> None:
        from qdrant_client import models

        self._send_last_mark()
        if self._state() == "loading":
            graph = models.HnswConfigDiff(m=_HNSW_LINKS)
            self._writer.update_collection(self._name, hnsw_config=graph, metadata={_STATE: "ready"})

    def scrub(self) -> None:
        """Does nothing: a server vacuums its segments by itself, and has no request for it."""

    def drop(self) -> None:
        with self._marking:
            self._latest_mark, self._mark_is_unsent = None, False
        if self._metadata():
            self._ours = False
            self._client.delete_collection(self._name)

    def close(self) -> None:
        try:
            self._send_last_mark()
        except RaglineError as error:  # It must not hide the error that ended the run.
            _log.warning("The last write to %s was not noted in its metadata: %s", self._name, error)
        # Another thread may be in a request. QdrantClient closes itself when its last user lets go of it.
        self._connected = None

    @property
    def _client(self) -> "QdrantClient":
        from ragline.pipeline.store.server.client import connect

        if (client := self._connected) is None:
            self._connected = client = connect(self._settings)
        return client

    @property
    def _writer(self) -> "QdrantClient":
        """The client, after checking that the collection does not belong to another app."""
        if not self._ours:
            self._metadata()
        return self._client

    def _send_last_mark(self) -> None:
        """Writes the deferred mark. This runs outside the write lock, so it never replaces a newer mark."""
        with self._marking:
            if self._mark_is_unsent and (mark := self._latest_mark):
                found = self._metadata()
                if found.get(_LEDGER) == mark.ledger and found[_COMMIT] < mark.commit:
                    self._client.update_collection(self._name, metadata={_COMMIT: mark.commit})
            self._mark_is_unsent, self._defer_marks_until = False, 0.0

    def _state(self) -> str | None:
        """The collection's state. `creating` is read again, since it may come from a lagging peer."""
        backoff = Backoff(LAG_PAUSES)
        while True:
            state: str | None = self._metadata().get(_STATE)
            if state != "creating" or not backoff.wait():
                return state

    def _behind_alias(self) -> tuple[str | None, dict[str, Any]]:
        """The name and metadata of the collection that the alias points to."""
        alias = self._settings.alias
        for found in self._client.get_aliases().aliases:
            if found.alias_name == alias:
                return found.collection_name, self._metadata(found.collection_name)
        # Not `collection_exists`, which also says yes to an alias that was made a moment ago.
        if any(found.name == alias for found in self._client.get_collections().collections):
            raise _not_ours(f"{alias} is the name of a collection, so it cannot be Ragline's alias")
        return None, {}

    def _metadata(self, aliased: str | None = None) -> dict[str, Any]:
        """This or the aliased collection's metadata: empty if it is gone. Raises if another app made it."""
        name, alias = aliased or self._name, self._settings.alias
        try:
            config = self._client.get_collection(name).config
        except CollectionLost:
            return {}
        metadata, strict = config.metadata or {}, config.strict_mode_config
        ours = metadata.keys() >= {_LEDGER, _COMMIT, _STATE, "embedding_version"}
        if name == self._name:
            self._ours = ours
            self._limits = strict.model_dump(exclude_none=True) if strict and strict.enabled else {}
        if not ours:
            subject = f"The alias {alias} points to {name}, which" if aliased else f"The collection {name}"
            raise _not_ours(f"{subject} was not made by Ragline")
        return metadata

    def _confirm(self, result: "models.UpdateResult") -> None:
        if result.status != "completed":
            raise TransientError(
                f"Qdrant has not finished a write to {self._name} ({result.status.value}). "
                "The ledger is whole. Run the command again."
            )


def _not_ours(problem: str) -> RaglineError:
    return RaglineError(f"{problem}. It was left untouched. Set another qdrant.alias, or remove it yourself.")
