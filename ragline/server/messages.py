"""The bodies of requests and answers that only HTTP has."""

import json
from typing import Annotated, Any

from pydantic import ConfigDict, Field, field_validator

from pipeline.search.filters import conditions
from schemas.base import Frozen
from schemas.errors import RaglineError
from schemas.jobs import JobState, UpdateRequest
from schemas.search import SearchRequest

_Value = str | int | float | bool
_EAGER = ConfigDict(defer_build=False)  # A body that is built late makes pydantic warn of FastAPI's alias.


class Hint(UpdateRequest):
    """Files or folders to look at again. With none: the whole source."""

    model_config = _EAGER


class Search(SearchRequest):
    """The tenant and the principals come from the token."""

    model_config = _EAGER

    @field_validator(
        "filter",
        mode="before",
        json_schema_input_type=dict[str, _Value | Annotated[list[_Value], Field(min_length=1)]],
    )
    @classmethod
    def _as_texts(cls, given: Any) -> dict[str, tuple[str, ...]]:
        if not isinstance(given, dict):
            raise ValueError("it is an object of keys and values")
        wanted = {}
        for key, value in given.items():
            values = value if isinstance(value, list) else [value]
            if not values or not all(isinstance(it, _Value) for it in values):
                raise ValueError("a value is a string, a number, a boolean, or a list of one or more")
            wanted[key] = tuple(it if isinstance(it, str) else json.dumps(it) for it in values)
            "".join((key, *wanted[key])).encode()  # Refuses lone surrogates.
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


class Acknowledged(Frozen):
    """A webhook that calls for no work, such as a ping."""

    job: None = None


class Health(Frozen):
    status: str = "ok"


class Refusal(Frozen):
    detail: str
