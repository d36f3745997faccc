"""One run's connection to a Dask cluster. Every wait ends when the scheduler or the last worker does."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, cast
from uuid import UUID, uuid4

import dask.config
from distributed import KilledWorker
from prefect import Task
from prefect.context import SettingsContext, get_settings_context
from prefect.settings import Profile
from prefect_dask.client import PrefectDaskClient

from ragline.flows import dask_worker
from ragline.schemas.errors import RaglineError, TransientError

_CONNECT = 5
_POLL = 2
_ANSWER = 60  # A busy worker may first have to import Prefect.
_NO_WORKERS = 5  # At the start of a run.
_NO_WORKERS_LEFT = 30  # Time for one to be restarted.


class _WholeSettings(SettingsContext):
    """Prefect sends its settings as a dict, which a worker takes 0.1 s to validate for each task."""

    def serialize(self, include_secrets: bool = True) -> dict[str, Any]:
        return {"profile": self.profile, "settings": self.settings}


class Cluster:
    def __init__(self, address: str, run: UUID, ocr_languages: tuple[str, ...] | None) -> None:
        self._address, self._terms = (
            address,
            dask_worker.Terms(run, ocr_languages, dask_worker.traits(ocr_languages)),
        )
        context = get_settings_context()
        self._settings: dict[str, Any] = {"profile": Profile(name="ragline"), "settings": context.settings}
        for name in ("distributed", "distributed.client"):  # They print tracebacks for what is raised too.
            logging.getLogger(name).setLevel(logging.CRITICAL)
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})  # Files travel in tasks.
        try:
            self._client = cast(Any, PrefectDaskClient)(address, timeout=_CONNECT, set_as_default=False)
        except Exception as error:  # Whatever is at that address may answer anything.
            raise self._error("cannot be reached", "Start its scheduler") from error
        try:
            self.cores = self._join(self._terms)
        except BaseException:
            self._client.close(_CONNECT)
            raise

    def submit(
        self,
        task: Task[..., Any],
        batch: int,
        work: Callable[..., object],
        /,
        *args: object,
        **kwargs: object,
    ) -> Any:
        call = dask_worker.Call(self._terms, work, *args, **kwargs)
        key, parameters = f"{task.name}-{uuid4().hex}", {"batch": batch, "call": call}
        try:
            with _WholeSettings(**self._settings):
                return self._client.submit(task, parameters=parameters, key=key, pure=False)
        except Exception as error:
            if self._client.status == "running":
                raise
            raise self._lost() from error

    def result(self, future: Any) -> Any:
        """Dask runs a dead worker's tasks again, and would wait for ever for a worker to run them on."""
        try:
            while True:
                try:
                    return cast(dask_worker.Sealed, future.result(_POLL)).open()
                except TimeoutError:
                    if future.status == "error":
                        future.result()
                    self._await_workers(_NO_WORKERS_LEFT)
        except KilledWorker as error:
            raise self._error("lost every worker that tried one batch", "Check their memory") from error
        except CancelledError as error:
            raise self._lost() from error

    def close(self) -> None:
        with suppress(RaglineError):
            self._on_workers(dask_worker.leave)
        with suppress(OSError):
            self._client.close(_CONNECT)

    def _join(self, terms: dask_worker.Terms) -> list[int]:
        self._await_workers(_NO_WORKERS)
        cores = []
        for address, answer in self._on_workers(
            dask_worker.join, terms, dask_worker.Sealed(self._settings)
        ).items():
            if isinstance(answer, int):
                cores.append(answer)
            elif isinstance(answer, RaglineError):
                raise RaglineError(f"{address}: {answer}")
            elif not isinstance(answer, OSError):  # Which says that it has just died.
                raise self._error(
                    f"cannot run Ragline on {address} ({answer!r})", "Install this Ragline on every worker"
                )
        if not cores:
            raise self._error("has no worker that answers", "Check them")
        return cores

    def _on_workers(self, function: Callable[..., object], *args: object) -> dict[str, object]:
        # `Client.run` has no timeout.
        return dict(self._ask(self._client._run, _ANSWER, function, *args, on_error="return"))

    def _await_workers(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            workers = self._ask(lambda: self._client.scheduler.identity(n_workers=-1), _ANSWER)["workers"]
            if any(it["status"] == "running" for it in workers.values()):
                return
            if time.monotonic() > deadline:
                raise self._error("has no running worker", "Start one")
            time.sleep(0.25)

    def _ask(self, question: Callable[..., Any], seconds: float, *args: object, **kwargs: object) -> Any:
        if self._client.status != "running":
            raise self._lost()
        try:
            return self._client.sync(question, *args, callback_timeout=seconds, **kwargs)
        except Exception as error:  # A connection that closes meanwhile fails in many ways.
            raise self._lost() from error

    def _lost(self) -> TransientError:
        return self._error("has stopped answering", "Check its scheduler")

    def _error(self, what: str, remedy: str) -> TransientError:
        return TransientError(
            f"The Dask cluster at {self._address} {what}. What was committed stays. "
            f"{remedy}, or set RAGLINE_DASK__ADDRESS to nothing to run without it."
        )
