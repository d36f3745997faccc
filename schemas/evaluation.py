"""Golden sets (queries with their known answers), and the scores that a generation gets on them."""

import posixpath
import unicodedata
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from ragline.schemas.access import DEFAULT_TENANT, Acl, Name, Reader
from ragline.schemas.base import Frozen


def normal_path(path: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/")).lstrip("/")


class Relevant(Frozen):
    """A document that answers a query. Without `source`, its path may be in any source."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    doc: Annotated[Name, AfterValidator(normal_path)]
    text: str | None = None
    page: int | None = Field(None, ge=1)
    source: Name | None = None


class GoldenQuery(Frozen):
    model_config = ConfigDict(extra="ignore")

    query: Annotated[Name, Field(max_length=20_000)]
    relevant: list[Relevant] = Field(min_length=1)
    tenant: Name | None = None
    principals: Acl | None = None

    @property
    def reader(self) -> Reader:
        return Reader(tenant=self.tenant or DEFAULT_TENANT, principals=self.principals or ())


class Scores(Frozen):
    """Means over the queries. Evidence recall is None where no query has an excerpt."""

    recall: float
    mrr: float
    ndcg: float
    evidence_recall: float | None


class QueryScores(Scores):
    query: str


class Worse(Frozen):
    query: str
    before: Scores
    after: Scores


class GenerationScores(Scores):
    """One generation's scores. `worse` has the queries that score lower than in the first one evaluated."""

    generation: int
    state: str
    embedding_model: str
    stale_documents: int
    not_indexed: list[str]
    not_readable: list[str]
    worse: list[Worse]
    by_query: list[QueryScores]


class Evaluation(Frozen):
    queries: int
    top_k: int
    generations: list[GenerationScores]
