"""Runs the jobs of the queue as updates."""

import logging
import time
from collections.abc import Callable, Sequence
from contextvars import Context
from threading import Event, Thread
from typing import NamedTuple

from sqlalchemy import Connection

from ragline.pipeline.converge.converge import catch_up
from ragline.pipeline.converge.generations import ensure_live, is_refilling, point_alias
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import jobs, records
from ragline.pipeline.operations.job_outcomes import obstacle, outcomes_of
from ragline.pipeline.operations.sync import withdraw_now
from ragline.pipeline.run import Run
from ragline.schemas.errors import CollectionLost, RaglineError, TransientError
from ragline.schemas.jobs import Job, Outcome, UpdateRequest
from ragline.schemas.reports import SyncReport

_POLL_SECONDS = 1.0  # Polling finds the retries that are due, and jobs that another server accepted.
_CHECK_SECONDS = 10  # How often an idle worker checks that the collection still exists.
_SCREEN_AFTER_SECONDS = 0.5  # A job that has waited this long is behind a busy lane.
_MAX_DOUBLINGS = 6  # The pause between attempts doubles from 1 s up to 64 s.
_log = logging.getLogger("ragline")


class _Result(NamedTuple):
    job: Job
    outcomes: dict[str, Outcome]
    obstacle: tuple[str, bool] | None  # Why the job is not done, and whether a retry may help.


def _request_of(batch: Sequence[Job]) -> UpdateRequest:
    """Merges jobs of one source into one update."""
    paths = {path for job in batch for path in job.paths} if all(job.paths for job in batch) else set()
    return UpdateRequest(source=batch[0].source, paths=tuple(sorted(paths)))


class Worker:
    """Runs jobs in two lanes. Bulk jobs have their own, so that an edit never waits for a whole source.

    A lane may wait long for the embedder, so a third thread screens the jobs behind it: it applies their
    deletions and narrower access early. A fourth renews the leases. After a kill, those run out and the jobs
    return to the queue.
    """

    def __init__(self, kb: KnowledgeBase, update: Callable[[UpdateRequest, list[Job]], SyncReport]) -> None:
        self._kb = kb
        self._update = update
        self._stopping = Event()
        self._written = Event()
        self._next_check = 0.0
        self._wakes = {bulk: Event() for bulk in (False, True)}
        self._leased: dict[bool, list[Job]] = {False: [], True: []}
        self._threads = [Thread(target=self._work, args=[bulk], daemon=True) for bulk in self._wakes]
        self._threads += [Thread(target=loop, daemon=True) for loop in (self._renew, self._keep_screening)]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def wake(self) -> None:
        for event in self._wakes.values():
            event.set()

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def stop(self, patience: float = 5) -> None:
        """Waits `patience` seconds for each thread, then returns the unfinished jobs to the queue."""
        self._stopping.set()
        self.wake()
        for thread in self._threads:
            thread.join(patience)
        with self._kb.ledger.begin() as db:
            for job in self._all_leased():
                jobs.fail(db, job, "the server was stopped", retry_in=0)

    def step(self, bulk: bool) -> bool:
        """Claims the due jobs of one source and runs them as one update. Returns False if none was due."""
        claimed = self._leased[bulk] = self._kb.ledger.query(jobs.claim, bulk)
        try:
            # A job that kills the process records no failure, so its lapsed leases are counted instead.
            most = self._kb.config.server.max_attempts
            spent = "its lease ran out every time", False
            self._settle([_Result(job, {}, spent) for job in claimed if job.lapses >= most])
            if fresh := [job for job in claimed if job.lapses < most]:
                self._settle(self._run(fresh))
        finally:
            self._leased[bulk] = []
        if claimed:
            self._written.set()
        return bool(claimed)

    def screen(self, bulk: bool) -> bool:
        """Applies the deletions and narrower access of some waiting jobs. Returns False if none waits."""
        if waiting := self._kb.ledger.query(jobs.take_unscreened, bulk, _SCREEN_AFTER_SECONDS):
            withdraw_now(Run(self._kb), _request_of(waiting))
        return bool(waiting)

    def tend(self) -> None:
        """Refills a lost index and optimises a changed one, since an index may never get a sync."""
        kb, written = self._kb, self._written.is_set()
        if not written and time.monotonic() < self._next_check:
            return
        self._written.clear()
        self._next_check = time.monotonic() + _CHECK_SECONDS
        live = kb.ledger.query(records.live_generation)
        if not live or not kb.store(live).exists() or is_refilling(kb, live):
            catch_up(Run(kb), live := ensure_live(kb))
            point_alias(kb)
            written = True
        if written:
            kb.store(live).optimise()

    def _run(self, claimed: list[Job]) -> list[_Result]:
        request = _request_of(claimed)
        try:
            report = self._update(request, claimed)
            outcomes = outcomes_of(self._kb, report, request.source, [job.paths for job in claimed])
        except (RaglineError, OSError) as error:
            problem = str(error), isinstance(error, TransientError | CollectionLost | OSError)
        except Exception as error:
            _log.exception("An update failed.", extra={"jobs": [job.id for job in claimed]})
            problem = f"internal error ({type(error).__name__}); see the log", False
        else:
            return list(map(_Result, claimed, outcomes, map(obstacle, outcomes)))
        return [_Result(job, {}, problem) for job in claimed]

    def _settle(self, results: list[_Result]) -> None:
        """Records the results, and waits out a busy or full ledger. Lapsed leases would make dead letters."""
        while results:
            try:
                self._kb.ledger.query(self._record, results)
                return
            except TransientError as error:
                _log.warning("%s", error)
                if self._stopping.wait(_POLL_SECONDS):
                    raise

    def _record(self, db: Connection, results: list[_Result]) -> None:
        """Marks each job as done, due again or dead. A retryable fault is retried for as long as it lasts."""
        jobs.finish(db, {job.id: outcomes for job, outcomes, problem in results if not problem})
        for job, outcomes, problem in results:
            if problem:
                reason, retryable = problem
                again = retryable or self._stopping.is_set()
                pause = 2 ** min(job.attempts - 1, _MAX_DOUBLINGS) if again else None
                jobs.fail(db, job, reason, pause, outcomes)
                fate = "Will retry" if again else "Dead letter"
                _log.warning("%s: %s", fate, reason, extra={"jobs": [job.id]})

    def _work(self, bulk: bool) -> None:
        while not self._stopping.is_set():
            self._wakes[bulk].clear()
            try:
                if Context().run(self.step, bulk):  # Else an update's log labels would outlast it.
                    continue
                if bulk:
                    self.tend()
            except (RaglineError, OSError) as error:
                _log.warning("%s", error)
            self._wakes[bulk].wait(_POLL_SECONDS)

    def _keep_screening(self) -> None:
        """Screens until the worker stops. A failure loses nothing, since a lane does all of a job's work."""
        busy = False
        while not self._stopping.wait(0 if busy else _SCREEN_AFTER_SECONDS):
            busy = False
            try:
                busy = self.screen(bulk=False) or self.screen(bulk=True)
            except (RaglineError, OSError) as error:
                _log.warning("%s", error)
            except Exception:
                _log.exception("Waiting jobs could not be screened for deletions.")

    def _renew(self) -> None:
        while not self._stopping.wait(jobs.LEASE_SECONDS / 5):
            if leased := self._all_leased():
                try:
                    self._kb.ledger.query(jobs.renew, [job.id for job in leased])
                except RaglineError as error:
                    _log.warning("%s", error)

    def _all_leased(self) -> list[Job]:
        return [job for lane in self._leased.values() for job in lane]
