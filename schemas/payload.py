"""The payload of each point in Qdrant. Apps that read Qdrant directly depend on these fields."""

import json
from datetime import datetime

from pydantic import Field, JsonValue

from ragline.schemas.access import Metadata, normal_name
from ragline.schemas.base import Frozen

DENSE = "dense"
BM25 = "bm25"
_KEYWORDS = ("tenant", "acl", "document_acl", "facets", "placement", "embedding_version")
_TIMES = ("created", "modified", "updated_at")
INDEXED_FIELDS = dict.fromkeys(_KEYWORDS, "keyword") | dict.fromkeys(_TIMES, "datetime")  # Search filters.


class Payload(Frozen):
    payload_version: int = Field(1, description="Rises when a field changes its meaning or is removed.")
    text: str = Field(description="The text of the chunk.")
    parent_text: str = Field(description="The longer passage that contains the chunk.")
    parent_id: str = Field(description="The same for all chunks of one passage.")
    position: int = Field(description="The chunk's position in its document, from 0.")
    source: str = Field(description="The source's name.")
    source_type: str = Field(description="`folder`, `bucket`, `git`, `web`, `sql` or `push`.")
    path: str = Field(description="The document's path within its source, with `/` between folders.")
    document_id: str = Field(description="A UUID made from the source and the path.")
    version: int = Field(description="Rises when the document's text changes.")
    content_hash: str = Field(description="The SHA-256 of the file's bytes.")
    title: str = Field(description="The document's own title, else its file name.")
    section: tuple[str, ...] = Field(description="The headings above the chunk.")
    page: int | None = Field(description="The page number, from 1. Null if the format has no pages.")
    language: str | None = Field(description="The document's language, as an ISO 639-1 code.")
    author: str | None = Field(description="The author that the document names.")
    created: datetime | None = Field(description="When it was written, as the document states it.")
    modified: datetime | None = Field(description="When it was last edited, as the document states it.")
    tenant: str = Field(description="The document's tenant. A search sees exactly one tenant.")
    acl: tuple[str, ...] = Field(description="Whom the config admits. `*` is everyone; empty is nobody.")
    document_acl: tuple[str, ...] = Field(description="Whom the document admits. A reader needs both lists.")
    metadata: Metadata = Field(description="Front matter, overridden by the sidecar and then by the rules.")
    facets: tuple[str, ...] = Field(description="Every `KEY=VALUE` that `--filter` can match.")
    created_at: datetime = Field(description="When the document was first indexed.")
    updated_at: datetime = Field(description="When its text last changed.")
    chunk_strategy: str = Field(description="The strategy that split the document into chunks.")
    embedding_model: str = Field(description="The model that made the `dense` vector.")
    embedding_version: str = Field(description="A hash of the model, its revision, prompts and dimension.")
    generation: int = Field(description="The number of this collection's generation.")
    recipe: str = Field(description="A hash of the settings and versions that made this generation.")
    placement: str = Field(description="The same for all points of one version of one document.")


def facet(key: str, value: str) -> str:
    return f"{normal_name(key)}={normal_name(value)}"


def facets_of(key: str, value: JsonValue) -> list[str]:
    """The facets of one metadata value. A list gives one for each item, and nested keys join with dots."""
    if isinstance(value, list):
        return [found for item in value for found in facets_of(key, item)]
    if isinstance(value, dict):
        return [found for name, item in value.items() for found in facets_of(f"{key}.{name}", item)]
    return [] if value is None else [facet(key, value if isinstance(value, str) else json.dumps(value))]
