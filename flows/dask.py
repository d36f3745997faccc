"""Runs tasks on Dask through prefect-dask, and adds what that lacks.

Dask waits for ever for a worker, so every wait here ends when the scheduler or the last worker does.
A worker whose results would differ from this machine's is refused.
"""

import asyncio
import pickle
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from functools import cached_property, lru_cache
from importlib.metadata import version
from typing import Any
from uuid import UUID, uuid4

from distributed import KilledWorker
from prefect import Task, get_client
from prefect.context import SettingsContext
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.settings import PREFECT_API_URL, Profile, get_current_settings
from prefect_dask.client import PrefectDaskClient
from prefect_dask.task_runners import DaskTaskRunner

from ragline.flows.connection import describe, impatient_client, quieten
from ragline.pipeline import chunk, parse, recipe
from ragline.pipeline.embed import model_files
from ragline.pipeline.parse.ocr import tesseract
from ragline.pipeline.system import machine
from ragline.schemas.errors import RaglineError, TransientError
from ragline.schemas.recipe import EmbeddingVersion, Recipe
from ragline.schemas.settings import ParsingSettings

# Seconds to wait:
_CONNECT = 5
_FIRST_WORKER = 5
_RESTART = 30  # For a worker, after the last one has died.
_ANSWER = 60  # For an answer. A busy worker may first have to import Prefect.

Languages = tuple[str, ...] | None


class _Runner(DaskTaskRunner):
    @cached_property
    def client(self) -> Any:
        """Connects to `address`. The inherited property prefers any other Dask client of this process."""
        return PrefectDaskClient(self.address, timeout=_CONNECT, set_as_default=False)  # type: ignore


class _WholeSettings(SettingsContext):
    """Prefect sends its settings as a dict, which a worker takes 0.1 s to validate for each task."""

    def serialize(self, include_secrets: bool = True) -> dict[str, Any]:
        return {"profile": self.profile, "settings": self.settings}


class _Opaque:
    """A pickled value. Prefect and Dask would walk through it, hash it and log its `repr`."""

    def __init__(self, value: object) -> None:
        self.data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def __dask_tokenize__(self) -> str:
        return uuid4().hex


class _Call(_Opaque):
    """One call of a stage. It checks its worker first, since a worker may join in mid-run."""

    def __call__(self) -> _Opaque:
        expected, work, args, kwargs = pickle.loads(self.data)
        _check_versions(*expected)
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, Recipe | EmbeddingVersion):
                _check_model(argument.embedding if isinstance(argument, Recipe) else argument)
        return _Opaque(work(*args, **kwargs))


class Cluster:
    """One run's use of a Dask cluster, given as an address or as the flow's own DaskTaskRunner."""

    def __init__(self, runner: Any, languages: Languages) -> None:
        self._own = isinstance(runner, str)
        self._runner: Any = ExitStack().enter_context(_Runner(address=runner)) if self._own else runner
        self._expected = flow_run.id, languages, _versions(languages)
        try:
            self._client = self._runner.client
        except Exception as error:  # Whatever is at that address may answer anything.
            raise self._error("cannot be reached", "Start its scheduler") from error
        try:
            self._await_workers(_FIRST_WORKER)
            self.cores = self._admit_workers()
        except BaseException:
            self.close()
            raise

    def run(self, task: Task[..., Any], parameters: dict[str, Any], *call: Any) -> tuple[UUID, Any]:
        """Runs a function with its args and kwargs as a task. Returns the task's id and the result."""
        try:
            with _WholeSettings(**self._settings):
                future = self._runner.submit(task, parameters | {"call": _Call((self._expected, *call))})
            while not future.wrapped_future.done():
                with suppress(TimeoutError):
                    future.wrapped_future.exception(timeout=2)
                    break
                self._await_workers(_RESTART)  # Dask runs a dead worker's tasks again on another.
            return future.task_run_id, pickle.loads(future.result().data)
        except KilledWorker as error:
            raise self._error("lost every worker that tried one batch", "Check their memory") from error
        except Exception as error:
            if isinstance(error, CancelledError) or self._client.status != "running":
                raise self._error("has stopped answering", "Check its scheduler") from error
            raise

    def close(self) -> None:
        with suppress(RaglineError):
            self._ask(self._client.run, _send_logs, on_error="ignore")
        if self._own:
            with suppress(OSError):
                self._client.close(_CONNECT)

    def _admit_workers(self) -> list[int]:
        """Checks every worker, and returns the number of cores of each."""
        # Without the URL of Prefect's temporary server, each worker would start one of its own.
        url = str(get_client(sync_client=True).api_url)
        settings = get_current_settings().copy_with_update({PREFECT_API_URL: url})
        self._settings: dict[str, Any] = {"profile": Profile(name="ragline"), "settings": settings}
        self._ask(self._client.run, quieten, on_error="ignore")  # Before the next call imports Prefect there.
        terms = _Opaque((self._expected, self._settings))
        answers = self._ask(self._client.run, _admit, terms, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, RaglineError):
                raise RaglineError(f"{address}: {answer}")
            if not isinstance(answer, int | OSError):  # An OSError means that the worker has just died.
                problem = f"cannot run Ragline on {address} ({answer!r})"
                raise self._error(problem, "Install this version there")
        return [answer for answer in answers.values() if isinstance(answer, int)] or [1]

    def _await_workers(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            cluster = self._ask(self._client.sync, lambda: self._client.scheduler.identity(n_workers=-1))
            if any(worker["status"] == "running" for worker in cluster["workers"].values()):
                return
            if time.monotonic() > deadline:
                raise self._error("has no running worker", "Start one")
            time.sleep(0.25)

    def _ask(self, method: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        """Calls a method of the Dask client with a time limit."""
        with suppress(Exception):  # A connection that closes meanwhile fails in many ways.
            if self._client.status == "running":
                return method(*args, callback_timeout=_ANSWER, **kwargs)
        raise self._error("has stopped answering", "Check its scheduler")

    def _error(self, what: str, remedy: str) -> TransientError:
        return TransientError(
            f"The Dask cluster at {self._runner.address} {what}. What was committed stays. "
            f"{remedy}, or set RAGLINE_DASK__ADDRESS to nothing to run without it."
        )


def _versions(languages: Languages) -> tuple[str, ...]:
    """Describes what decides this machine's results."""
    return (
        *(f"{package} {version(package)}" for package in ("Ragline", "Prefect")),
        *recipe.worker_libraries(),
        f"parser version {parse.VERSION}",
        f"chunker version {chunk.VERSION}",
        f"OCR in {tesseract.languages(ParsingSettings(ocr_languages=languages)) or 'no language'}",
    )


# The rest runs on the workers. Dask calls the coroutines on a worker's event loop, which must not block.


async def _admit(terms: _Opaque) -> int:
    """Returns this worker's cores, or raises if it cannot take part in the run."""
    expected, settings = pickle.loads(terms.data)
    await asyncio.to_thread(_check_versions, *expected)
    with SettingsContext(**settings):
        await asyncio.to_thread(_check_prefect, expected[0])
    return machine.cores()


async def _send_logs() -> None:
    """Sends the tasks' last logs while the run's server, which may be a local one, is still there."""
    await asyncio.to_thread(APILogHandler().flush)


@lru_cache(16)
def _check_versions(run_id: str, languages: Languages, expected: tuple[str, ...]) -> None:
    """The run's id is only a cache key, so that each run checks once."""
    for here, there in zip(_versions(languages), expected, strict=True):
        if here != there:
            raise RaglineError(
                f"A Dask worker has {here}, and this run has {there}. What was committed stays. "
                "Install the same on every machine, and restart the workers."
            )


def _check_prefect(run_id: str) -> None:
    try:
        with impatient_client() as client:
            client.read_flow_run(run_id)
    except Exception as error:  # Whatever is at that URL may answer anything.
        raise RaglineError(
            f"A Dask worker cannot use {describe(error)}. What was committed stays. "
            "Set PREFECT_API_URL to a server that every worker can reach."
        ) from None


def _check_model(embedding: EmbeddingVersion) -> None:
    model = embedding.service.tokenizer if embedding.service else (embedding.model, embedding.revision)
    try:
        if model:
            model_files.check_unchanged(*model)
    except RaglineError as error:
        raise RaglineError(
            f"A Dask worker has no copy of the model in {model and model[0]}, or a different one. "
            "What was committed stays. Give every worker the same files at that path."
        ) from error
