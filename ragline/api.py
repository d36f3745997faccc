"""The Python API. The CLI, the server, MCP and the flows all call it.

Each method imports the pipeline's modules when it runs, so that a call pays only for what it uses.
"""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, cast

from pydantic import BaseModel, JsonValue, ValidationError

from ragline.handle import Handle
from ragline.pipeline.config import FILE_NAME, explain, load_project
from ragline.schemas import upkeep
from ragline.schemas.access import DEFAULT_TENANT, Reader, Sidecar
from ragline.schemas.browse import DocumentPage, DocumentQuery, Share, StoredDocument
from ragline.schemas.config import Project
from ragline.schemas.errors import BadArgument, RaglineError
from ragline.schemas.jobs import Outcome, UpdateRequest
from ragline.schemas.reports import Failure, History, Inspection, Report, Status, SyncReport, SyncRequest
from ragline.schemas.search import Mode, Passage, PassageRequest, SearchRequest, SearchResult
from ragline.schemas.upkeep import ErasureReport, ReconcileReport, SwapReport

if TYPE_CHECKING:
    from ragline.pipeline.executor import Executor, Progress
    from ragline.pipeline.knowledge_base import KnowledgeBase
    from ragline.pipeline.operations.dispatch import Request
    from ragline.pipeline.views.status import Health
    from ragline.schemas.evaluation import Evaluation

M = TypeVar("M", bound=BaseModel)
StrPath = str | os.PathLike[str]


def open(config: StrPath | None = None) -> "Ragline":
    """Opens the knowledge base of a config file. Nothing is created until the first write.

    The default is the CLI's: $RAGLINE_CONFIG, else ./ragline.toml, else the default settings.
    An edit of that file applies from the next operation on, as it would to the next command.
    """
    project = load_project(None if config is None else Path(config))
    return Ragline(project, follow=project.file or Path(FILE_NAME).absolute())


class Ragline:
    """A knowledge base. Threads may share it, and other processes may use the same state meanwhile.

    A document that fails is listed in the operation's report. An operation that cannot run raises
    RaglineError.
    """

    def __init__(self, project: Project, follow: Path | None = None) -> None:
        """`follow` is a config file to load again whenever it changes. Without it, the config is fixed."""
        if not isinstance(project, Project):
            raise BadArgument("To open a config file, call ragline.open(FILE).")
        self._handle = Handle(project, follow)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Releases the ledger and the index. Calls under way in other threads finish first."""
        self._handle.close()

    @property
    def project(self) -> Project:
        """The config, its file and the state folder."""
        return self._handle.project

    @property
    def kb(self) -> "KnowledgeBase":
        """The internal knowledge base, for Ragline's own front doors. It creates the state if need be."""
        with self._handle.use(create=True) as kb:
            return kb

    # Operations, which may change the index.

    def run(
        self,
        request: "Request",
        *,
        executor: "Executor | None" = None,
        progress: "Progress | None" = None,
        url: str | None = None,
    ) -> Report:
        """Runs the operation that `request` describes. `url` is the run's page in Prefect, if it has one."""
        from ragline.pipeline.executor import Executor, Progress
        from ragline.pipeline.operations.dispatch import execute

        with self._handle.use(create=not getattr(request, "dry_run", False)) as kb:
            return execute(kb, request, executor or Executor(), progress or Progress(), url)

    def _perform(self, kind: "type[Request]", progress: "Progress | None" = None, **fields: object) -> Report:
        """Runs an operation from its arguments. The CLI overrides this, to run it as a flow."""
        return self.run(checked(kind, **fields), progress=progress)

    def sync(
        self,
        location: StrPath | None = None,
        *,
        name: str | None = None,
        sources: Collection[str] = (),
        dry_run: bool = False,
        allow_mass_delete: bool = False,
        allow_wider_access: bool = False,
        only: Collection[str] = (),
        restore_rules: bool = True,
        progress: "Progress | None" = None,
    ) -> SyncReport:
        """Brings the index up to date with every source, with `sources`, or with a folder or URL.

        `name` names a new `location`. `allow_mass_delete` applies the deletions that the brake would hold.
        `allow_wider_access` releases the documents that are held under their old access, and `only` narrows
        that to some globs. Pass `restore_rules=False` where the config may be an outdated copy, as a schedule
        does. Rules that newer ones have replaced in the ledger are then reported, and not brought back.
        """
        location = os.fspath(location) if isinstance(location, os.PathLike) else location
        what = {"location": location, "name": name, "sources": sources, "dry_run": dry_run}
        access = {"allow_wider_access": allow_wider_access, "only": only, "restore_rules": restore_rules}
        report = self._perform(SyncRequest, progress, allow_mass_delete=allow_mass_delete, **what, **access)
        return cast(SyncReport, report)

    def update(self, source: str, paths: Collection[str] = ()) -> SyncReport:
        """Reads these files or folders of one source again. With no paths, it reads the whole source."""
        from ragline.pipeline.plan.recorded_sources import record_current

        request = checked(UpdateRequest, source=source, paths=paths)
        with self._handle.use(create=True) as kb:
            record_current(kb, source)
        return cast(SyncReport, self.run(request))

    def retry(self, *, progress: "Progress | None" = None) -> SyncReport:
        """Syncs, and tries failed documents and dead letters again although nothing has changed."""
        return cast(SyncReport, self._perform(SyncRequest, progress, retry=True, rehash=True))

    def acknowledge(self, source: str | None = None, path: str | None = None) -> list[Failure]:
        """Accepts failed documents until their files change, and returns them. The default is all."""
        from ragline.pipeline.operations.sync import acknowledge

        with self._handle.use() as kb:
            return acknowledge(kb, source, path)

    def push(
        self,
        source: str,
        path: str,
        data: bytes | str,
        *,
        acl: Collection[str] | None = None,
        metadata: Mapping[str, JsonValue] | None = None,
        version: int | None = None,
    ) -> Outcome:
        """Stores a document in a source whose url is "push:", indexes it, and returns what became of it.

        The suffix of `path` chooses the parser. Without `acl`, a document that had a list is held under it.
        A push whose `version` is not higher than the last one's is skipped.
        """
        if not isinstance(data, bytes | str):
            raise BadArgument(f"data: give bytes or text, not {type(data).__name__}")
        if isinstance(acl, str):
            raise BadArgument('acl: give a list, such as ["group:hr"]')
        sidecar = checked(Sidecar, acl=acl, metadata=metadata or {})
        return self._push(source, path, data.encode() if isinstance(data, str) else data, sidecar, version)

    def delete(self, source: str, path: str, *, version: int | None = None) -> Outcome:
        """Deletes a pushed document. `purge` also erases its text from the ledger at once."""
        return self._push(source, path, None, Sidecar(), version)

    def _push(self, source: str, path: str, data: bytes | None, own: Sidecar, version: int | None) -> Outcome:
        from ragline.pipeline.queue.intake import Push, push_and_index

        [path] = checked(UpdateRequest, source=source, paths=[path]).paths
        if version is not None and not (isinstance(version, int) and 0 <= version < 2**63):
            raise BadArgument("version: give a whole number from 0 to 2**63 - 1")
        with self._handle.use(create=True) as kb:
            return push_and_index(kb, source, Push(path, data, own, version))

    def reconcile(
        self,
        *,
        dry_run: bool = False,
        adopt: bool = False,
        allow_mass_delete: bool = False,
        progress: "Progress | None" = None,
    ) -> ReconcileReport:
        """Compares sources, ledger and Qdrant, and repairs what differs.

        `adopt` moves the index to this qdrant.url, or takes over one that another ledger wrote.
        """
        options = {"dry_run": dry_run, "adopt": adopt, "allow_mass_delete": allow_mass_delete}
        return cast(ReconcileReport, self._perform(upkeep.ReconcileRequest, progress, **options))

    def rebuild(
        self,
        *,
        swap: bool = True,
        force: bool = False,
        chunking: Mapping[str, Any] | None = None,
        model: str | None = None,
        progress: "Progress | None" = None,
    ) -> SwapReport:
        """Builds a new generation, checks it, and makes it live. `swap=False` leaves it for `promote`.

        `force` swaps although a check of quality fails or documents failed. The keys of `chunking` replace
        those of the config's [chunking], and `model` replaces embedding.model.
        """
        options = {"swap": swap, "force": force, "chunking": chunking, "model": model}
        return cast(SwapReport, self._perform(upkeep.RebuildRequest, progress, **options))

    def promote(self, generation: int) -> SwapReport:
        """Brings a generation up to date and makes it live."""
        return cast(SwapReport, self._perform(upkeep.PromoteRequest, generation=generation))

    def rollback(self, generation: int | None = None) -> SwapReport:
        """Brings an earlier generation up to date and makes it live again. The default is the last one."""
        return cast(SwapReport, self._perform(upkeep.RollbackRequest, generation=generation))

    def discard(self, generation: int) -> Report:
        """Drops a generation that has never been live."""
        return self._perform(upkeep.DiscardRequest, generation=generation)

    def gc(self) -> ErasureReport:
        """Removes the generations and deleted documents whose retention is over."""
        return cast(ErasureReport, self._perform(upkeep.GcRequest))

    def purge(self, source: str, path: str | None = None) -> ErasureReport:
        """Erases a document, or with no path a whole source, from every generation and cache."""
        return cast(ErasureReport, self._perform(upkeep.PurgeRequest, source=source, path=path))

    def backup(self, file: StrPath) -> None:
        """Writes a consistent copy of the SQLite ledger to a new file, or over an earlier backup."""
        from ragline.pipeline.operations.backup import backup

        with self._handle.use() as kb:
            backup(kb, Path(file))

    # Views, which change nothing.

    def search(
        self,
        query: str,
        *,
        top_k: int = 5,
        mode: Mode = "hybrid",
        tenant: str = DEFAULT_TENANT,
        principals: Collection[str] | None = None,
        filter: dict[str, Any] | None = None,
        phrasings: Collection[str] = (),
        exclude: Collection[str] = (),
        max_tokens: int | None = None,
        rerank: bool = False,
        generation: int | None = None,
    ) -> SearchResult:
        """Finds the best passages among those that `principals` may read in `tenant`.

        With no principals it finds only open documents. `filter` gives each key a value, or a list of
        which a hit has one. `phrasings` are other ways to ask the same, `exclude` has the `chunk_id` of hits
        to leave out, and `max_tokens` limits all hits' passages. `rerank` has a cross-encoder order the best.
        `generation` searches a kept generation in place of the live one.
        """
        from ragline.pipeline.converge.generations import find_generation
        from ragline.pipeline.search import search

        reader = checked_reader(tenant, principals)
        question = {"query": query, "phrasings": phrasings, "filter": {} if filter is None else filter}
        limits = {"top_k": top_k, "exclude": exclude, "max_tokens": max_tokens}
        request = checked(SearchRequest, mode=mode, rerank=rerank, **question, **limits)
        with self._handle.use(reload=False) as kb:
            chosen = None if generation is None else find_generation(kb, generation)
            return search(kb, request, reader, chosen)

    def read(
        self,
        chunk_id: str,
        *,
        scope: Literal["section", "document"] = "section",
        offset: int | None = None,
        max_tokens: int = 3000,
        tenant: str = DEFAULT_TENANT,
        principals: Collection[str] | None = None,
    ) -> Passage:
        """Reads the section or document around a hit. For more, pass its `next_offset` as `offset`."""
        from ragline.pipeline.search.passage import read_passage

        reader = checked_reader(tenant, principals)
        asked = checked(PassageRequest, chunk_id=chunk_id, scope=scope, offset=offset, max_tokens=max_tokens)
        with self._handle.use(reload=False) as kb:
            return read_passage(kb, asked, reader)

    def status(self) -> Status:
        """Returns counts, generations, failures and the last runs, of all tenants."""
        from ragline.pipeline.views.status import status

        with self._handle.use() as kb:
            kb.check_owner()
            try:
                kb.check_present()
            except RaglineError as error:  # The counts are still true, and the next sync repairs this.
                logging.getLogger("ragline").warning("%s", error)
            return status(kb, kb.config)

    def health(self) -> "Health":
        """Says whether the index is fresh and whole: it is if `findings` is empty. It reads no source."""
        from ragline.pipeline.views.status import health, status

        with self._handle.use() as kb:
            return health(kb, kb.config, status(kb, kb.config))

    def documents(
        self, *, source: str = "", path: str = "", state: str = "", page: int = 1, share: Share | None = None
    ) -> DocumentPage:
        """Lists documents, 50 to a page. `path` is any part of a path, and `share` is one tenant's part."""
        from ragline.pipeline.views.browse import list_documents

        query = checked(DocumentQuery, source=source, path=path, state=state, page=page)
        with self._handle.use() as kb:
            return list_documents(kb, query, share, 50)

    def document(
        self, id: str, *, generation: int | None = None, share: Share | None = None
    ) -> StoredDocument | None:
        """Returns a listed document with its chunks, whatever its access lists say, or None."""
        from ragline.pipeline.converge.generations import find_generation, require_live
        from ragline.pipeline.views.browse import stored_document

        with self._handle.use() as kb:
            chosen = require_live(kb) if generation is None else find_generation(kb, generation)
            return stored_document(kb, id, chosen, share)

    def history(self, source: str, path: str) -> History:
        """Returns a document's versions and audit trail. `path` is relative to the source."""
        from ragline.pipeline.views.status import history

        with self._handle.use() as kb:
            return history(kb, source, path)

    def inspect(self, file: StrPath) -> Inspection:
        """Parses and chunks any file, and stores nothing. Raises DocumentError or Skipped as a sync would."""
        from ragline.pipeline.views.inspect import inspect_file

        return inspect_file(self._handle.reloaded().config, Path(file))

    def evaluate(self, golden: StrPath, *, generations: Sequence[int] = (), top_k: int = 10) -> "Evaluation":
        """Scores the live generation on a golden set, or compares `generations` with the first of them."""
        from ragline.pipeline.evaluate import evaluate, load_golden

        top_k = checked(SearchRequest, query="", top_k=top_k).top_k
        with self._handle.use() as kb:
            return evaluate(kb, load_golden(Path(golden)), generations, top_k)


def checked(model: type[M], /, **arguments: object) -> M:
    """Builds a request from a caller's arguments, or raises BadArgument that names the wrong ones."""
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        if bare := [str(item["loc"][0]) for item in error.errors() if item["type"] == "tuple_type"]:
            raise BadArgument(f'{bare[0]}: give a list, such as ["one", "two"]') from None
        raise BadArgument(explain(error, model)) from None


def checked_reader(tenant: str, principals: Collection[str] | None) -> Reader:
    return checked(Reader, tenant=tenant, principals=principals or ())
