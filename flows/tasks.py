"""Runs each stage of each batch as a Prefect task, and sees that the history holds them all."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from typing import Self
from uuid import UUID

from httpx import HTTPError
from prefect import Task, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.context import FlowRunContext
from prefect.runtime import task_run
from prefect.states import Crashed

from ragline.pipeline.executor import Executor, P, T
from ragline.schemas.errors import TransientError

_RETRY_DELAYS = [1.0, 5.0, 20.0]
_PATIENCE = 15  # Seconds in which the history does not grow.
_OPEN = TaskRunFilter.model_validate({"state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}}})


@cache
def task_for(stage: str) -> Task[[int, Callable[[], object]], object]:
    @task(
        name=stage,
        task_run_name=f"{stage}-{{batch}}",
        retries=len(_RETRY_DELAYS),
        retry_delay_seconds=_RETRY_DELAYS,
        retry_condition_fn=lambda _task, _run, state: isinstance(state.data, TransientError),
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def run_stage(batch: int, call: Callable[[], object]) -> object:
        return call()

    return run_stage


class PrefectExecutor(Executor):
    """A context manager, for use inside a flow."""

    def __init__(self) -> None:
        super().__init__()
        self._mutex = threading.Lock()
        self._batches: Counter[str] = Counter()
        self._started: set[UUID] = set()
        self._ended: set[UUID] = set()
        self._closed = False

    def run(
        self, stage: str, files: Sequence[str], work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        # Prefect walks through a task's arguments and result, so both travel in a closure.
        results: list[T] = []
        ids: set[UUID] = set()

        def call() -> None:
            ids.add(UUID(task_run.id))
            self._started.update(ids)
            results.append(Executor.run(self, stage, files, work, *args, **kwargs))

        try:
            task_for(stage)(self._next_batch(stage), call)
        finally:
            self._ended.update(ids)
        return results.pop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._mutex:
            self._closed = True
        with suppress(HTTPError):
            if self._settle():
                return
        logging.getLogger("ragline").warning("Prefect has not recorded the end of every task of this run.")

    def _next_batch(self, stage: str) -> int:
        with self._mutex:
            if self._closed:
                raise CancelledError
            self._batches[stage] += 1
            return self._batches[stage]

    def _settle(self) -> bool:
        """Waits for the history, which Prefect writes from events, some time after the tasks."""
        context = FlowRunContext.get()
        assert context and context.flow_run
        client = get_client(sync_client=True)
        ours = {"id": {"any_": [str(context.flow_run.id)]}}
        seen, changed = None, time.monotonic()
        while time.monotonic() - changed < _PATIENCE:
            count = client.request("POST", "/task_runs/count", json={"flow_runs": ours}).json()
            unfinished = client.read_task_runs(
                flow_run_filter=FlowRunFilter.model_validate(ours), task_run_filter=_OPEN
            )
            if count >= len(self._started) and not unfinished:
                return True
            for id in {run.id for run in unfinished} - self._ended:  # In a thread that nobody waits for.
                client.set_task_run_state(id, Crashed(message="The run ended before this task."), force=True)
            if seen != (count, len(unfinished)):
                seen, changed = (count, len(unfinished)), time.monotonic()
            time.sleep(0.1)
        return False
