"""One project's config, ledger, stores and connectors, open for use."""

import copy
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from ragline.pipeline.ledger import placements, records
from ragline.pipeline.ledger.engine import sqlite
from ragline.pipeline.ledger.engine.database import FILE_NAME, Ledger
from ragline.pipeline.sources import SourceReader
from ragline.pipeline.sources.registry import open_connector
from ragline.pipeline.store import Store
from ragline.pipeline.store.edge import shard_files
from ragline.schemas.base import digest
from ragline.schemas.config import Config, Project
from ragline.schemas.errors import CollectionLost, RaglineError, TransientError
from ragline.schemas.ledger import Generation, OwnerMark, Source

EMBEDDED = "embedded"
HOW_TO_MOVE = "To move the index here, for every process that shares the ledger: ragline reconcile --adopt"
_OWNER_CHECK_SECONDS = 5


class KnowledgeBase:
    def __init__(self, project: Project, create: bool = False) -> None:
        self.project = project
        self.config = project.config
        self.state = project.state
        self.backend = digest(self.config.qdrant.url) if self.config.qdrant.url else EMBEDDED
        self.shards = self.state / "qdrant"  # The folder of the embedded index.
        self.adopting = False  # Whether the owner's check is off. See `variant`.
        if create:
            _make_state(self.state, sqlite=not self.config.ledger.url)
        self.ledger = Ledger(self.config.ledger, self.state, create)
        self._stores: dict[str, Store] = {}
        self._connectors: dict[str, tuple[Source, SourceReader]] = {}
        self._owner_checked: dict[str, float] = {}  # By location, until when searches trust the check.
        self._mutex = threading.Lock()

    def variant(self, config: Config | None = None, adopting: bool = False) -> Self:
        """Returns a view for one operation, which shares the open ledger and stores and leaves this as it is.

        `adopting` says that this ledger is taking the index over, so it may write whoever marked the index.
        """
        view = copy.copy(self)
        view.config, view.adopting = config or self.config, adopting
        view.project = self.project.model_copy(update={"config": view.config})
        return view

    def store(self, generation: Generation) -> Store:
        with self._mutex:
            if generation.location not in self._stores:
                self._stores[generation.location] = self._open(generation)
            return self._stores[generation.location]

    def connector(self, source: Source) -> SourceReader:
        with self._mutex:
            known, connector = self._connectors.get(source.name, (None, None))
            if known != source or not connector:
                self._connectors[source.name] = (
                    source,
                    (connector := open_connector(source, self.project, self.ledger)),
                )
            return connector

    def check_owner(self, generation: Generation | None = None) -> None:
        """Stops a process from writing or searching unless its ledger and its index belong together.

        Without a generation, it checks all that it can without a request to a Qdrant server.
        """
        if self.adopting:
            return
        url = self.config.qdrant.url
        # The index is read before the ledger, so that a race never makes the ledger look behind.
        shards = [] if url else shard_files.shards(self.shards)
        marks = self.store(generation).marks() if generation and url else []
        known = self.ledger.query(records.generations)
        live = next((found for found in known if found.state == "live"), None)
        if shards and not known:
            self._check_new_ledger(shards)
        if live and live.backend != self.backend:
            self._check_address(live, ask_server=generation is not None)
        if live and not url:
            marks = self.store(live).marks()
        if marks:
            self._check_marks(marks)

    def check_owner_for_search(self, generation: Generation) -> None:
        """As `check_owner`. That costs requests to a server, so searches share one for a few seconds."""
        if time.monotonic() >= self._owner_checked.get(generation.location, 0):
            self.check_owner(generation)
            self._owner_checked[generation.location] = time.monotonic() + _OWNER_CHECK_SECONDS
        self.check_filled(generation)

    def check_filled(self, generation: Generation) -> None:
        """Stops a search of a collection that is being refilled, whose answer would lack documents."""
        with self.ledger.begin() as db:
            if placements.any_lost(db, generation.id):
                live = generation.state == "live"
                raise TransientError(
                    f"The index of generation {generation.id} is being refilled from the ledger, and cannot "
                    "be searched until it is whole. If nothing is running, finish that with: ragline "
                    + ("sync" if live else f"promote {generation.id}")
                )

    def check_present(self) -> None:
        """Raises if the live index is being refilled, or is embedded and gone. It asks no Qdrant server."""
        live = self.ledger.query(records.live_generation)
        if not live:
            return
        if live.backend == EMBEDDED and not self.store(live).exists():
            raise CollectionLost(
                f"The index {self.store(live).location} is gone. To restore it from the ledger: ragline sync"
            )
        self.check_filled(live)

    def _check_new_ledger(self, shards: Sequence[Path]) -> None:
        """Refuses an empty ledger beside an embedded index, since that is a lost ledger and not a new one."""
        if not self.ledger.file:
            # Several PostgreSQL ledgers can share a state folder, and one can succeed a SQLite ledger.
            ours = [shard for shard in shards if shard_files.alias_of(shard) == self.config.qdrant.alias]
            earlier = sqlite.summary(self.state / FILE_NAME)
            mark = shard_files.read_mark(ours[0]) if ours else None
            if not ours or (earlier and (not mark or mark.ledger == earlier.mark.ledger)):
                return
        raise RaglineError(
            f"The ledger {self.ledger.file or self.ledger.name} is empty or gone, but the index in "
            f"{self.shards} was built from one. The index was left as it is. Check ledger.url, if you use it."
            f"\n{self.ledger.how_to_restore()}\nTo start afresh, which loses pushed documents and forgets "
            f"purges, delete the folder {self.shards} and run: ragline sync"
        )

    def _check_address(self, live: Generation, ask_server: bool) -> None:
        """Refuses a qdrant.url that leads away from the index. Its server may have a new address, though."""
        if not self.config.qdrant.url:
            problem = "on a Qdrant server, but qdrant.url is not set here. Set it, or RAGLINE_QDRANT__URL"
        elif live.backend == EMBEDDED:
            problem = f"embedded in {self.shards}, but qdrant.url is set here. Remove that setting"
        else:
            ours = self.ledger.query(records.identity)
            if not ask_server or any(mark.ledger == ours.ledger for mark in self.store(live).marks()):
                return
            problem = "on another Qdrant server than the one that qdrant.url names here. Correct that setting"
        raise RaglineError(f"This ledger's index is {problem}. The index was left as it is.\n{HOW_TO_MOVE}")

    def _check_marks(self, marks: Sequence[OwnerMark]) -> None:
        ours = self.ledger.query(records.identity)
        foreign = any(mark.ledger != ours.ledger for mark in marks)
        if foreign or any(mark.commit > ours.commit for mark in marks):
            which = "another ledger" if foreign else "a newer copy of this ledger"
            command = "reconcile --adopt" if foreign or self.config.qdrant.url else "reconcile"
            raise RaglineError(
                f"The index {self.config.qdrant.alias} was written by {which}, so {self.ledger.name} may "
                "neither change nor search it. Use the right ledger or another qdrant.alias. "
                f"To make the index follow this ledger: ragline {command}"
                + ("" if ours.ledger else f"\nThis ledger is empty. {self.ledger.how_to_restore()}")
            )

    def _open(self, generation: Generation) -> Store:
        if self.config.qdrant.url:
            from ragline.pipeline.store.server.store import ServerStore

            return ServerStore(self.config.qdrant, generation.location, generation.recipe.embedding)
        from ragline.pipeline.store.edge.store import EdgeStore

        return EdgeStore(self.shards / generation.location, generation.recipe.embedding)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for store in self._stores.values():
            store.close()
        self.ledger.close()


def _make_state(state: Path, sqlite: bool) -> None:
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    if all(item.name in ("prefect", FILE_NAME) for item in state.iterdir()):  # Not a folder with other uses.
        state.chmod(0o700)
        (state / ".gitignore").write_text("*\n")
    if sqlite and not (state / FILE_NAME).exists():
        (state / FILE_NAME).touch(0o600)
