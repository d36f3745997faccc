"""Runs each stage of each batch as a Prefect task, in this process or on Dask."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Self
from uuid import UUID

from httpx import HTTPError
from prefect import Task, get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.context import FlowRunContext
from prefect.runtime import flow_run, task_run
from prefect.states import Crashed

from ragline.flows.markdown import as_line
from ragline.pipeline.converge.stages import STAGES
from ragline.pipeline.executor import Executor, P, T
from ragline.schemas.config import Config
from ragline.schemas.errors import RaglineError, TransientError

if TYPE_CHECKING:
    from ragline.flows.dask import Cluster

_REMOTE_STAGES = {"embed", *(stage.name for stage in STAGES)}  # These need only their arguments.
_RETRY_DELAYS = [1.0, 5.0, 20.0]
_HISTORY_SECONDS = 15  # How long to wait for a history that does not grow.
_OPEN = TaskRunFilter.model_validate({"state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}}})


@cache
def _task_for(stage: str) -> Task[..., Any]:
    @task(
        name=stage,
        task_run_name=f"{stage}-{{batch}}",
        retries=len(_RETRY_DELAYS),
        retry_delay_seconds=_RETRY_DELAYS,
        retry_condition_fn=lambda _task, _run, state: isinstance(state.data, TransientError),
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def run_stage(batch: int, files: str, call: Callable[[], object]) -> object:
        if files:
            get_run_logger().info("%s", files)
        return call()

    return run_stage


class PrefectExecutor(Executor):
    """A context manager for use inside a flow.

    It uses Dask if `dask` is true or the flow's task runner is a DaskTaskRunner. It connects on first need,
    so a run that finds no change needs no cluster.
    """

    def __init__(self, config: Config, dask: bool) -> None:
        super().__init__()
        context = FlowRunContext.get()
        assert context
        own = any(kind.__name__ == "DaskTaskRunner" for kind in type(context.task_runner).mro())
        self._runner = context.task_runner if own else config.dask.address if dask else None
        self._config, self._mutex, self._closed = config, threading.Lock(), False
        self._cluster: Cluster | RaglineError | None = None
        self._batches: Counter[str] = Counter()
        self._started: set[UUID] = set()
        self._ended: set[UUID] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._mutex:
            self._closed = True
        if self._cluster and not isinstance(self._cluster, RaglineError):
            self._cluster.close()
        with suppress(HTTPError):
            if self._await_history():
                return
        logging.getLogger("ragline").warning("Prefect has not recorded the end of every task of this run.")

    def cores(self) -> list[int]:
        with suppress(RaglineError):  # The first stage that needs the cluster raises it.
            if self._runner:
                return self._connect().cores
        return super().cores()

    def run(
        self, stage: str, files: Sequence[str], work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        with self._mutex:
            if self._closed:
                raise CancelledError
            self._batches[stage] += 1
            batch = self._batches[stage]
        label = {"batch": batch, "files": files and f"Files ({len(files)}): {as_line(files)}"}
        ids: set[UUID] = set()
        results: list[T] = []

        def call() -> None:  # Prefect would walk through a task's arguments and result, but not a closure.
            ids.add(UUID(task_run.id))
            self._started.update(ids)
            results.append(work(*args, **kwargs))

        try:
            if self._runner and stage in _REMOTE_STAGES:
                run_id, result = self._connect().run(_task_for(stage), label, work, args, kwargs)
                self._started.add(run_id)
                ids.add(run_id)
                results.append(result)
            else:
                _task_for(stage)(**label, call=call)
        finally:
            self._ended.update(ids)
        return results.pop()

    def _connect(self) -> "Cluster":
        """Returns the cluster. A failure to connect is remembered, so that the run waits for it only once."""
        with self._mutex:
            if self._closed:
                raise CancelledError
            if not self._cluster:
                try:
                    from ragline.flows.dask import Cluster

                    self._cluster = Cluster(self._runner, self._config.parsing.ocr_languages)
                except ModuleNotFoundError as error:
                    self._cluster = RaglineError(f"{error.name} is missing. Install Ragline's extra `dask`.")
                except RaglineError as error:
                    self._cluster = error
            if isinstance(self._cluster, RaglineError):
                raise self._cluster
            return self._cluster

    def _await_history(self) -> bool:
        """Waits until the server has recorded every task. It does so from events, some time after each."""
        client, ours = get_client(sync_client=True), {"id": {"any_": [flow_run.id]}}
        of_run, seen, changed = FlowRunFilter.model_validate(ours), None, time.monotonic()
        while time.monotonic() - changed < _HISTORY_SECONDS:
            count = client.request("POST", "/task_runs/count", json={"flow_runs": ours}).json()
            unfinished = client.read_task_runs(flow_run_filter=of_run, task_run_filter=_OPEN)
            if count >= len(self._started) and not unfinished:
                return True
            for id in {run.id for run in unfinished} - self._ended:  # Nobody waits for its thread any more.
                client.set_task_run_state(id, Crashed(message="The run ended before this task."), force=True)
            if seen != (count, len(unfinished)):
                seen, changed = (count, len(unfinished)), time.monotonic()
            time.sleep(0.1)
        return False
