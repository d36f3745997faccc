"""Events that arrive while one commit is under way share the next. None waits for a timer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from anyio import CapacityLimiter, Lock, to_thread

from ragline.http.intake import recorded_sources
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.queue.intake import Event, accept_events
from ragline.schemas.jobs import Accepted
from ragline.schemas.ledger import Source

Judge = Callable[[Mapping[str, Source]], Event | None]  # Given the recorded sources. It raises to refuse.
_MOST = 500


@dataclass(eq=False)
class _Ticket:
    judge: Judge
    outcome: Accepted | Exception | None = None
    settled: bool = False


class GroupCommit:
    def __init__(self, kb: KnowledgeBase) -> None:
        self._kb = kb
        self._waiting: list[_Ticket] = []
        self._turn = Lock(fast_acquire=True)
        self._thread = CapacityLimiter(1)

    async def accept(self, judge: Judge) -> Accepted | None:
        self._waiting.append(ticket := _Ticket(judge))
        async with self._turn:
            while not ticket.settled:
                batch, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
                await to_thread.run_sync(self._settle, batch, limiter=self._thread)
        if isinstance(ticket.outcome, Exception):
            raise ticket.outcome
        return ticket.outcome

    def _settle(self, batch: Sequence[_Ticket]) -> None:
        try:
            recorded, events = recorded_sources(self._kb), {}
            for ticket in batch:
                try:
                    if event := ticket.judge(recorded):
                        events[ticket] = event
                except Exception as error:
                    ticket.outcome = error
            for ticket, outcome in zip(events, accept_events(self._kb, list(events.values())), strict=True):
                ticket.outcome = outcome
        except Exception as error:
            for ticket in batch:
                ticket.outcome = error
        for ticket in batch:
            ticket.settled = True
