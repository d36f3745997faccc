"""The bodies of requests and answers that only HTTP has."""

from pydantic import ConfigDict, Field, field_validator

from ragline.pipeline.search.filters import conditions
from ragline.schemas.base import Frozen
from ragline.schemas.errors import RaglineError
from ragline.schemas.jobs import JobState, Outcome, UpdateRequest
from ragline.schemas.search import Filter, SearchRequest

_EAGER = ConfigDict(defer_build=False)  # A body that is built late makes pydantic warn of FastAPI's alias.


class Hint(UpdateRequest):
    """Files or folders to look at again. With none: the whole source."""

    model_config = _EAGER


class Search(SearchRequest):
    """The tenant and the principals come from the token."""

    model_config = _EAGER

    @field_validator("filter")
    @classmethod
    def _understood(cls, wanted: Filter) -> Filter:
        try:
            conditions(wanted)
        except RaglineError as error:
            raise ValueError(str(error)) from None
        return wanted


class JobStatus(Frozen):
    id: str
    state: JobState
    attempts: int
    error: str | None = Field(description="Of the last try. Left out where tenants share the source.")
    outcomes: dict[str, Outcome] = Field(
        description="By path, as of the last try. Of the token's tenant only."
    )


class Acknowledged(Frozen):
    """A webhook that calls for no work, such as a ping."""

    job: None = None


class Health(Frozen):
    status: str = "ok"


class Refusal(Frozen):
    detail: str
