"""Requests to update part of a source, and the queued jobs that carry them out."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ragline.schemas.base import Frozen

_MAX_PATH = 2048


def _inside(path: str) -> str:
    path = path.removeprefix("./").removesuffix("/")
    if {"", ".", ".."} & set(path.split("/")) or "\0" in path:
        raise ValueError("a path is relative to its source, with no empty, `.` or `..` part")
    if len(path.encode()) > _MAX_PATH:
        raise ValueError(f"a path has at most {_MAX_PATH} bytes")
    return path


SourcePath = Annotated[str, Field(min_length=1, max_length=_MAX_PATH), AfterValidator(_inside)]
JobState = Literal["queued", "running", "done", "dead"]


class UpdateRequest(Frozen):
    """A request to read these files or folders again. With no paths, the whole source is read."""

    source: str
    paths: tuple[SourcePath, ...] = ()


class Outcome(Frozen):
    """What became of a path. `waiting` is tried again, and `failed` and `held` need a person."""

    state: Literal["indexed", "deleted", "skipped", "not found", "waiting", "failed", "held"]
    reason: str | None = None


class Job(Frozen):
    id: str
    source: str
    paths: tuple[str, ...]
    tenant: str
    state: JobState
    attempts: int
    lapses: int = Field(description="How many times a worker died or lost its lease on this job.")
    error: str | None
    outcomes: dict[str, Outcome]
    created_at: float


class Accepted(Frozen):
    job: str
    repeated: bool = Field(False, description="The same request was accepted before, and this is its job.")
    dropped: bool = Field(False, description="A newer version was pushed before, so nothing changed.")
