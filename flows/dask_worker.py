"""What runs on a Dask worker: one call of a stage, once the worker is known to give the same answer."""

import asyncio
import multiprocessing
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import version
from typing import Any, NamedTuple
from uuid import UUID

from distributed import Worker, WorkerPlugin

from ragline.flows.launch import quieten
from ragline.pipeline import chunk, parse
from ragline.pipeline.embed import model_files
from ragline.pipeline.parse import sandbox
from ragline.pipeline.parse.ocr import tesseract
from ragline.pipeline.system import machine
from ragline.schemas.errors import RaglineError
from ragline.schemas.recipe import EmbeddingVersion, Recipe
from ragline.schemas.settings import ParsingSettings

_DRAIN_SECONDS = 3


class Terms(NamedTuple):
    """What the process of a flow run has, and each of its workers must have too."""

    run: UUID
    ocr_languages: tuple[str, ...] | None
    traits: tuple[str, ...]


class Sealed:
    """Prefect and Dask walk through collections and models, and log their `repr`. This shows them nothing."""

    def __init__(self, value: object) -> None:
        self._data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def open(self) -> Any:
        return pickle.loads(self._data)


class Call:
    def __init__(self, terms: Terms, work: Callable[..., object], *args: object, **kwargs: object) -> None:
        self._terms, self._sealed = terms, Sealed((work, args, kwargs))

    def __call__(self) -> Sealed:
        _agree(self._terms)  # A worker may join in mid-run.
        work, args, kwargs = self._sealed.open()
        for model, revision in _models(*args, *kwargs.values()):
            try:
                model_files.check_unchanged(model, revision)
            except RaglineError as error:
                raise RaglineError(
                    f"A Dask worker has no copy of the model in {model}, or a different one. "
                    "What was committed stays. Give every worker the same files at that path."
                ) from error
        # Dask's nanny makes its worker a daemon, which may not start the parser's processes.
        multiprocessing.current_process().daemon = False
        return Sealed(work(*args, **kwargs))


def traits(ocr_languages: tuple[str, ...] | None) -> tuple[str, ...]:
    languages = tesseract.languages(ParsingSettings(ocr_languages=ocr_languages))
    return (
        f"Ragline {version('ragline')}",
        f"Prefect {version('prefect')}",
        f"parser version {parse.VERSION}",
        f"chunker version {chunk.VERSION}",
        f"OCR in {languages or 'no language'}",
    )


async def join(terms: Terms, settings: Sealed, dask_worker: Worker) -> int:
    """This worker's cores, if it can take part in the run. Dask calls this on the worker's event loop."""
    quieten()
    if "ragline" not in dask_worker.plugins:
        await dask_worker.plugin_add(_EndParsers(), "ragline")
    await asyncio.to_thread(_agree, terms)
    await asyncio.to_thread(_reach_prefect, terms.run, settings)
    return machine.cores()


async def leave() -> None:
    """Sends the last events and logs, while the run's server is still there."""
    from ragline.flows.client import drain

    with suppress(TimeoutError):  # A run that was stopped may have left some for a server that is gone.
        await asyncio.wait_for(asyncio.to_thread(drain), _DRAIN_SECONDS)


class _EndParsers(WorkerPlugin):
    """Else a worker that is told to stop would wait for them for ever."""

    def teardown(self, worker: object) -> None:
        sandbox.close()


@lru_cache(16)
def _agree(terms: Terms) -> None:
    for here, there in zip(traits(terms.ocr_languages), terms.traits, strict=True):
        if here != there:
            raise RaglineError(
                f"A Dask worker has {here}, and this run has {there}. What was committed stays. "
                "Install the same on every machine, and restart the workers."
            )


def _reach_prefect(run: UUID, settings: Sealed) -> None:
    from prefect import get_client
    from prefect.context import SettingsContext
    from prefect.settings import (
        PREFECT_API_REQUEST_TIMEOUT,
        PREFECT_API_URL,
        PREFECT_CLIENT_MAX_RETRIES,
        temporary_settings,
    )

    from ragline.flows.client import describe

    with (
        SettingsContext(**settings.open()),
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0, PREFECT_API_REQUEST_TIMEOUT: 10}),
    ):
        try:
            with get_client(sync_client=True) as client:
                client.read_flow_run(run)
        except Exception as error:  # Whatever is at that URL may answer anything.
            raise RaglineError(
                f"A Dask worker cannot use {describe(PREFECT_API_URL.value(), error)}. "
                "What was committed stays. Set PREFECT_API_URL to a server that every worker can reach."
            ) from None


def _models(*arguments: object) -> Iterator[tuple[str, str]]:
    for argument in arguments:
        it = argument.embedding if isinstance(argument, Recipe) else argument
        if isinstance(it, EmbeddingVersion):
            if not it.service:
                yield it.model, it.revision
            elif it.service.tokenizer:
                yield it.service.tokenizer
