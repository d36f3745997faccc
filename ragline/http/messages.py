"""The bodies of requests and answers that only the HTTP API uses."""

from pydantic import ConfigDict, Field, field_validator

from ragline.pipeline.search.candidates import conditions
from ragline.schemas.base import Frozen
from ragline.schemas.errors import RaglineError
from ragline.schemas.jobs import JobState, Outcome, UpdateRequest
from ragline.schemas.search import Filter, SearchRequest

_EAGER = ConfigDict(defer_build=False)  # With a deferred schema, pydantic warns about FastAPI's alias.


class Hint(UpdateRequest):
    """Files or folders to read again. With no paths, the whole source is read."""

    model_config = _EAGER


class Search(SearchRequest):
    """A search. Its tenant and principals come from the token."""

    model_config = _EAGER

    @field_validator("filter")
    @classmethod
    def _check_filter(cls, wanted: Filter) -> Filter:
        try:
            conditions(wanted)
        except RaglineError as error:
            raise ValueError(str(error)) from None
        return wanted


class JobStatus(Frozen):
    id: str
    state: JobState
    attempts: int
    error: str | None = Field(description="The last attempt's error. Null where tenants share the source.")
    outcomes: dict[str, Outcome] = Field(description="The last attempt's, for the token's tenant's paths.")


class Acknowledged(Frozen):
    """The answer to a webhook that needs no work, such as a ping."""

    job: None = None


class Health(Frozen):
    status: str = "ok"


class Refusal(Frozen):
    detail: str
