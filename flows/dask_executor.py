"""Runs the tasks that need only their arguments on a Dask cluster, and the others in this process."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING, cast
from uuid import UUID

from prefect.runtime import flow_run

from ragline.flows.tasks import PrefectExecutor, task_for
from ragline.pipeline.executor import Executor, P, T
from ragline.schemas.config import Config
from ragline.schemas.errors import RaglineError

if TYPE_CHECKING:
    from ragline.flows.cluster import Cluster

_REMOTE = ("parse", "chunk", "embed")


class DaskExecutor(PrefectExecutor):
    """Connects on first need, so a run that finds no change does without the cluster."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config, self._run = config, UUID(flow_run.id)
        self._connecting = Lock()
        self._cluster: Cluster | RaglineError | None = None

    def cores(self) -> list[int]:
        with suppress(RaglineError):  # The first stage that needs the cluster raises it.
            return self._connected().cores
        return super().cores()

    def run(
        self, stage: str, files: Sequence[str], work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        if stage not in _REMOTE:
            return super().run(stage, files, work, *args, **kwargs)
        cluster = self._connected()
        future = cluster.submit(task_for(stage), self._next_batch(stage), work, *args, **kwargs)
        try:
            result = Executor.run(self, stage, files, cluster.result, future)
        finally:
            future.release()
        self._started.add(future.task_run_id)
        self._ended.add(future.task_run_id)
        return cast(T, result)

    def _settle(self) -> bool:
        with self._connecting:
            if self._cluster and not isinstance(self._cluster, RaglineError):
                self._cluster.close()
        return super()._settle()

    def _connected(self) -> "Cluster":
        with self._connecting:
            if self._closed:
                raise CancelledError
            if not self._cluster:
                try:
                    self._cluster = self._connect()
                except RaglineError as error:
                    self._cluster = error
            if isinstance(self._cluster, RaglineError):
                raise self._cluster
            return self._cluster

    def _connect(self) -> "Cluster":
        try:
            from ragline.flows.cluster import Cluster
        except ModuleNotFoundError as error:
            raise RaglineError(
                f"dask.address is set, but {error.name} is missing. Install Ragline with its extra `dask`."
            ) from error
        return Cluster(self._config.dask.address, self._run, self._config.parsing.ocr_languages)
