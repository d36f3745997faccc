"""Checks a sender's events and pushes against the rules that the ledger has recorded, and queues them."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future

from anyio import CapacityLimiter, Lock, to_thread
from pydantic import Field
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from ragline.http.webhooks import BadSignature, read_webhook
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import jobs, records
from ragline.pipeline.plan.scope import files_named
from ragline.pipeline.queue.intake import Event, Push, Queued, accept_events, accept_push
from ragline.pipeline.sources.rules import tenants_of
from ragline.schemas.access import normal_name
from ragline.schemas.base import Frozen, digest
from ragline.schemas.errors import QueueFull
from ragline.schemas.jobs import Accepted, JobState, Outcome, UpdateRequest
from ragline.schemas.ledger import Source

_NOBODY = ""  # The tenant of a job that spans several tenants. No token can name it.
_MAX_BATCH = 500

_Sources = Mapping[str, Source]  # Those that the ledger has recorded, by name.
_Check = Callable[[_Sources], Event | None]  # It raises to refuse.
_Answer = Future[Queued | None]


class GroupCommit:
    """The events that arrive during one commit share the next. No event waits for a timer."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self._kb = kb
        self._waiting: list[tuple[_Check, _Answer]] = []
        self._lock = Lock(fast_acquire=True)
        self._thread = CapacityLimiter(1)

    async def accept(self, check: _Check) -> Accepted | None:
        """Queues the event that `check` returns, if any, and returns once it is committed."""
        self._waiting.append((check, answer := _Answer()))
        async with self._lock:
            while not answer.done():
                batch, self._waiting = self._waiting[:_MAX_BATCH], self._waiting[_MAX_BATCH:]
                await to_thread.run_sync(self._commit, batch, limiter=self._thread)
        if isinstance(accepted := answer.result(), QueueFull):
            raise accepted
        return accepted

    def _commit(self, batch: Sequence[tuple[_Check, _Answer]]) -> None:
        try:
            recorded, events = self._kb.ledger.query(records.sources), {}
            for check, answer in batch:
                try:
                    if checked := check(recorded):
                        events[answer] = checked
                    else:
                        answer.set_result(None)
                except Exception as error:
                    answer.set_exception(error)
            for answer, accepted in zip(events, accept_events(self._kb, list(events.values())), strict=True):
                answer.set_result(accepted)
        except Exception as error:
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)


def event(tenant: str, request: UpdateRequest, key: str | None, recorded: _Sources) -> Event:
    """Returns the event to queue. `key` is the request's Idempotency-Key."""
    source = _writable(recorded, tenant, request.source, _as_folders(request.paths))
    request = request.model_copy(update={"source": source.name})
    return Event(request, tenant, key and digest(tenant, key, request))


def push(kb: KnowledgeBase, tenant: str, name: str, sent: Push, key: str | None) -> Accepted:
    """Stores a document of the tenant, or with no data its deletion, and queues its update."""
    source = _writable(kb.ledger.query(records.sources), tenant, name, [sent.path])
    if source.settings.kind != "push":
        raise HTTPException(409, f'{name} takes no pushes, as its url is not "push:". Use /v1/events.')
    content = None if sent.data is None else hashlib.sha256(sent.data).hexdigest()
    delivery = key and digest(tenant, key, source.name, sent.path, content, sent.sidecar, sent.version)
    return accept_push(kb, source, sent, delivery)


def webhook(name: str, secret: str, headers: Headers, body: bytes, recorded: _Sources) -> Event | None:
    """Returns the event to queue, or None for a webhook that needs no work."""
    if not (source := recorded.get(normal_name(name))):
        raise HTTPException(404, f"There is no source named {name}.")
    try:
        delivery = read_webhook(source.settings, secret, headers, body)
    except (BadSignature, ValueError) as error:
        raise HTTPException(401 if isinstance(error, BadSignature) else 400, str(error)) from None
    if not delivery:
        return None
    request = UpdateRequest(source=source.name, paths=delivery.paths)
    tenants = tenants_of(source.settings, _as_folders(request.paths))
    tenant = tenants.pop() if len(tenants) == 1 else _NOBODY
    return Event(request, tenant, digest(delivery.id, request) if delivery.id else None)


class JobStatus(Frozen):
    id: str
    state: JobState
    attempts: int
    error: str | None = Field(description="The last attempt's error. Null where tenants share the source.")
    outcomes: dict[str, Outcome] = Field(description="The last attempt's, for the token's tenant's paths.")


def job(kb: KnowledgeBase, tenant: str, id: str) -> JobStatus:
    found = kb.ledger.query(jobs.find, id) if id.isalnum() else None
    if not found or found.tenant != tenant:
        raise HTTPException(404, "There is no such job.")
    # In a shared source, an error or outcome may name another tenant's file below a folder of the event.
    source = kb.ledger.query(records.sources).get(found.source) if found.error or found.outcomes else None
    alone = source and tenants_of(source.settings) == {tenant}
    error = found.error if alone else None
    outcomes = {path: outcome for path, outcome in found.outcomes.items() if alone or path in found.paths}
    return JobStatus(id=found.id, state=found.state, attempts=found.attempts, error=error, outcomes=outcomes)


def _writable(recorded: _Sources, tenant: str, name: str, paths: Collection[str]) -> Source:
    source = recorded.get(normal_name(name))
    if not source or tenant not in tenants_of(source.settings):
        raise HTTPException(404, f"There is no source named {name}.")
    if tenants_of(source.settings, paths) != {tenant}:
        raise HTTPException(403, f"Tenants share {name}. Name only paths of the tenant {tenant}.")
    return source


def _as_folders(paths: Collection[str]) -> list[str]:
    """Appends a slash, since `acme/**` matches the folder `acme` only then. A file's rules still match."""
    return [f"{path}/" for path in files_named(paths)]
