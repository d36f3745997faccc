"""Works the queue off."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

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

_POLL_SECONDS = 1.0  # For retries, and for jobs that another server accepted.
_LOOK_SECONDS = 10  # Between an idle worker's looks at whether the collection is still there.
_SCREEN_AFTER_SECONDS = 0.5  # An idle lane claims a job sooner than this.
_MOST_DOUBLINGS = 6  # Of the pause between tries, which starts at one second.
_log = logging.getLogger("ragline")


class _Result(NamedTuple):
    outcomes: dict[str, Outcome]
    obstacle: tuple[str, bool] | None  # What stands in the job's way, and whether that may pass.


def _request_of(some: Sequence[Job]) -> UpdateRequest:
    """One update that serves all these jobs of one source."""
    paths = {path for job in some for path in job.paths} if all(it.paths for it in some) else set()
    return UpdateRequest(source=some[0].source, paths=tuple(sorted(paths)))


class Worker:
    """Two lanes, so that an edit never waits for a whole source. A stop loses nothing: leases run out.

    A lane may wait long for the embedder. So a third thread screens the jobs that queue up behind it, and
    applies their deletions and narrower access.
    """

    def __init__(
        self, kb: KnowledgeBase, update: Callable[[UpdateRequest, Sequence[Job]], SyncReport]
    ) -> None:
        self._kb = kb
        self._update = update
        self._stopping = threading.Event()
        self._written = threading.Event()
        self._next_look = 0.0
        self._wakes = {bulk: threading.Event() for bulk in (False, True)}
        self._leased: dict[bool, list[Job]] = {False: [], True: []}
        self._threads = [
            threading.Thread(target=self._work, args=[bulk], daemon=True) for bulk in self._wakes
        ]
        self._threads += [
            threading.Thread(target=it, daemon=True) for it in (self._renew, self._keep_screening)
        ]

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
        """Waits a little for each lane, then hands its jobs back for the next start."""
        self._stopping.set()
        self.wake()
        for thread in self._threads:
            thread.join(patience)
        with self._kb.ledger.begin() as db:
            for job in self._all_leased():
                jobs.fail(db, job, "the server was stopped", retry_in=0)

    def step(self, bulk: bool) -> bool:
        """Runs one claim of jobs as one update. False if none was due."""
        with self._kb.ledger.begin() as db:
            claimed = self._leased[bulk] = jobs.claim(db, bulk)
        try:
            # A job that takes the process down with it never reports its failure.
            most = self._kb.config.server.max_attempts
            spent = _Result({}, ("its lease ran out every time", False))
            self._settle([(job, spent) for job in claimed if job.lapses >= most])
            if fresh := [job for job in claimed if job.lapses < most]:
                self._settle(list(zip(fresh, self._run(fresh), strict=True)))
        finally:
            self._leased[bulk] = []
        if claimed:
            self._written.set()
        return bool(claimed)

    def screen(self, bulk: bool) -> bool:
        """Applies the deletions and narrower access of some jobs that wait. False if there were none."""
        with self._kb.ledger.begin() as db:
            waiting = jobs.take_unscreened(db, bulk, _SCREEN_AFTER_SECONDS)
        if waiting:
            withdraw_now(Run(self._kb), _request_of(waiting))
        return bool(waiting)

    def tend(self) -> None:
        """Events alone may feed an index. So, as a sync does, this refills a lost one and optimises it."""
        kb, written = self._kb, self._written.is_set()
        if not written and time.monotonic() < self._next_look:
            return
        self._written.clear()
        self._next_look = time.monotonic() + _LOOK_SECONDS
        with kb.ledger.begin() as db:
            live = records.live_generation(db)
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
            return [_Result(it, obstacle(it)) for it in outcomes]
        return [_Result({}, problem)] * len(claimed)

    def _settle(self, results: list[tuple[Job, _Result]]) -> None:
        """Waits for a ledger that is busy or full. Leases that ran out meanwhile would make dead letters."""
        while results:
            try:
                self._record(results)
                return
            except TransientError as error:
                _log.warning("%s", error)
                if self._stopping.wait(_POLL_SECONDS):
                    raise

    def _record(self, results: list[tuple[Job, _Result]]) -> None:
        """A fault that may pass is tried again for as long as it lasts."""
        with self._kb.ledger.begin() as db:
            jobs.finish(db, {job.id: result.outcomes for job, result in results if not result.obstacle})
            for job, result in results:
                if result.obstacle:
                    reason, retryable = result.obstacle
                    again = retryable or self._stopping.is_set()
                    pause = 2 ** min(job.attempts - 1, _MOST_DOUBLINGS) if again else None
                    jobs.fail(db, job, reason, pause, result.outcomes)
                    _log.warning(
                        "%s: %s", "Will retry" if again else "Dead letter", reason, extra={"jobs": [job.id]}
                    )

    def _work(self, bulk: bool) -> None:
        while not self._stopping.is_set():
            self._wakes[bulk].clear()
            try:
                if not (busy := self.step(bulk)) and bulk:
                    self.tend()
            except (RaglineError, OSError) as error:
                busy = False
                _log.warning("%s", error)
            if not busy:
                self._wakes[bulk].wait(_POLL_SECONDS)

    def _keep_screening(self) -> None:
        """A job whose screening fails loses nothing, since its lane does all its work in any case."""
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
                    with self._kb.ledger.begin() as db:
                        jobs.renew(db, [job.id for job in leased])
                except RaglineError as error:
                    _log.warning("%s", error)

    def _all_leased(self) -> list[Job]:
        return [job for lane in self._leased.values() for job in lane]
