"""Works the queue off."""

import logging
import threading
from collections.abc import Callable, Sequence

from pipeline.base import KnowledgeBase
from pipeline.index.generations import require_live
from pipeline.index.sync import obstacle
from pipeline.ledger import jobs
from schemas.errors import PassingError, RaglineError
from schemas.jobs import Job, UpdateRequest
from schemas.reports import SyncReport

_POLL_SECONDS = 1.0  # For retries, and for jobs that another server accepted.
_LONGEST_WAIT = 300
_log = logging.getLogger("ragline")


class Worker:
    """Two lanes, so that an edit never waits for a whole source. A stop loses nothing: leases run out."""

    def __init__(
        self, base: KnowledgeBase, update: Callable[[UpdateRequest, Sequence[Job]], SyncReport]
    ) -> None:
        self._base = base
        self._update = update
        self._stopping = threading.Event()
        self._written = threading.Event()
        self._wakes = {bulk: threading.Event() for bulk in (False, True)}
        self._leased: dict[bool, list[Job]] = {False: [], True: []}
        self._threads = [
            threading.Thread(target=self._work, args=[bulk], daemon=True) for bulk in self._wakes
        ]
        self._threads.append(threading.Thread(target=self._renew, daemon=True))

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
        with self._base.ledger.begin() as db:
            for job in self._all_leased():
                jobs.fail(db, job, "the server was stopped", retry_in=0)

    def step(self, bulk: bool) -> bool:
        """Runs one claim of jobs as one update. False if none was due."""
        with self._base.ledger.begin() as db:
            claimed = self._leased[bulk] = jobs.claim(db, bulk)
        try:
            # A job that takes the process down with it never reports its failure.
            most = self._base.config.server.max_attempts
            spent = [job for job in claimed if job.attempts > most]
            self._settle([(job, (job.error or "its lease ran out every time", False)) for job in spent])
            if fresh := [job for job in claimed if job.attempts <= most]:
                self._settle(list(zip(fresh, self._run(fresh), strict=True)))
        finally:
            self._leased[bulk] = []
        return bool(claimed)

    def _run(self, claimed: list[Job]) -> list[tuple[str, bool] | None]:
        """For each job, nothing, or what stands in its way and whether that may pass."""
        paths = {path for job in claimed for path in job.paths} if all(it.paths for it in claimed) else set()
        try:
            report = self._update(
                UpdateRequest(source=claimed[0].source, paths=tuple(sorted(paths))), claimed
            )
        except (RaglineError, OSError) as error:
            return [(str(error), isinstance(error, PassingError | OSError))] * len(claimed)
        except Exception as error:
            _log.exception("An update failed.", extra={"jobs": [job.id for job in claimed]})
            return [(f"internal error ({type(error).__name__}); see the log", False)] * len(claimed)
        return [obstacle(report, job) for job in claimed]

    def _settle(self, outcomes: list[tuple[Job, tuple[str, bool] | None]]) -> None:
        if not outcomes:
            return
        with self._base.ledger.begin() as db:
            jobs.finish(db, [job.id for job, outcome in outcomes if not outcome])
            for job, outcome in outcomes:
                if outcome:
                    reason, passing = outcome
                    again = self._stopping.is_set() or (
                        passing and job.attempts < self._base.config.server.max_attempts
                    )
                    jobs.fail(db, job, reason, min(2 ** (job.attempts - 1), _LONGEST_WAIT) if again else None)
                    _log.warning(
                        "%s: %s", "Will retry" if again else "Dead letter", reason, extra={"jobs": [job.id]}
                    )

    def _work(self, bulk: bool) -> None:
        while not self._stopping.is_set():
            self._wakes[bulk].clear()
            try:
                if busy := self.step(bulk):
                    self._written.set()
                elif bulk and self._written.is_set():
                    self._optimise()
            except (RaglineError, OSError) as error:
                busy = False
                _log.warning("%s", error)
            if not busy:
                self._wakes[bulk].wait(_POLL_SECONDS)

    def _optimise(self) -> None:
        """A sync ends with this, but events alone may feed an index. A Qdrant server sees to itself."""
        self._written.clear()
        if not self._base.config.qdrant.url:
            self._base.store(require_live(self._base)).optimise()

    def _renew(self) -> None:
        while not self._stopping.wait(jobs.LEASE_SECONDS / 5):
            if leased := self._all_leased():
                try:
                    with self._base.ledger.begin() as db:
                        jobs.renew(db, [job.id for job in leased])
                except RaglineError as error:
                    _log.warning("%s", error)

    def _all_leased(self) -> list[Job]:
        return [job for lane in self._leased.values() for job in lane]
