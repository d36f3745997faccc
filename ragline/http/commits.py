"""Group commit: the events that arrive during one commit share the next. No event waits for a timer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from anyio import CapacityLimiter, Lock, to_thread

from ragline.http.intake import recorded_sources
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.queue.intake import Event, accept_events
from ragline.schemas.jobs import Accepted
from ragline.schemas.ledger import Source

Check = Callable[[Mapping[str, Source]], Event | None]  # Takes the recorded sources, and raises to refuse.
_MAX_BATCH = 500


@dataclass(eq=False)
class _Ticket:
    check: Check
    outcome: Accepted | Exception | None = None
    done: bool = False


class GroupCommit:
    def __init__(self, kb: KnowledgeBase) -> None:
        self._kb = kb
        self._waiting: list[_Ticket] = []
        self._lock = Lock(fast_acquire=True)
        self._thread = CapacityLimiter(1)

    async def accept(self, check: Check) -> Accepted | None:
        """Queues the event that `check` returns, if any, and returns once it is committed."""
        self._waiting.append(ticket := _Ticket(check))
        async with self._lock:
            while not ticket.done:
                batch, self._waiting = self._waiting[:_MAX_BATCH], self._waiting[_MAX_BATCH:]
                await to_thread.run_sync(self._commit, batch, limiter=self._thread)
        if isinstance(ticket.outcome, Exception):
            raise ticket.outcome
        return ticket.outcome

    def _commit(self, batch: Sequence[_Ticket]) -> None:
        try:
            recorded, events = recorded_sources(self._kb), {}
            for ticket in batch:
                try:
                    if event := ticket.check(recorded):
                        events[ticket] = event
                except Exception as error:
                    ticket.outcome = error
            for ticket, outcome in zip(events, accept_events(self._kb, list(events.values())), strict=True):
                ticket.outcome = outcome
        except Exception as error:
            for ticket in batch:
                ticket.outcome = error
        for ticket in batch:
            ticket.done = True
