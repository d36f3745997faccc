"""What each point carries: a contract with the apps that read Qdrant directly."""

import json
from datetime import datetime

from pydantic import Field, JsonValue

from ragline.schemas.access import Metadata, normal_name
from ragline.schemas.base import Frozen

DENSE = "dense"
BM25 = "bm25"
# The fields that searches filter on.
INDEXED_FIELDS = dict.fromkeys(
    ("tenant", "acl", "document_acl", "facets", "placement", "embedding_version"), "keyword"
)
INDEXED_FIELDS |= dict.fromkeys(("created", "modified", "updated_at"), "datetime")


class Payload(Frozen):
    payload_version: int = Field(1, description="Rises when a field changes its meaning or goes.")
    text: str = Field(description="The chunk.")
    parent_text: str = Field(description="The passage around the chunk.")
    parent_id: str = Field(description="Shared by the chunks of one parent.")
    position: int = Field(description="The chunk's place in its document, from 0.")
    source: str = Field(description="The source's name.")
    source_type: str = Field(description="`folder`, `bucket`, `git`, `web`, `sql` or `push`.")
    path: str = Field(description="Relative to the source, with `/`.")
    document_id: str = Field(description="Derived from source and path.")
    version: int = Field(description="Rises when the document's text changes.")
    content_hash: str = Field(description="SHA-256 of the file.")
    title: str = Field(description="The document's own title, else its file name.")
    section: tuple[str, ...] = Field(description="The headings above the chunk.")
    page: int | None = Field(description="From 1; null where there are no pages.")
    language: str | None = Field(description="ISO 639-1.")
    author: str | None = Field(description="As the document states it.")
    created: datetime | None = Field(description="When it was written, as the document states it.")
    modified: datetime | None = Field(description="When it was last edited, as the document states it.")
    tenant: str = Field(description="A search names exactly one.")
    acl: tuple[str, ...] = Field(description="The config's readers. `*` is everyone; empty is nobody.")
    document_acl: tuple[str, ...] = Field(
        description="The document's own readers. Both lists must be passed."
    )
    metadata: Metadata = Field(description="From front matter, sidecar and rules; the later wins.")
    facets: tuple[str, ...] = Field(description="`KEY=VALUE` for all that `--filter` can match.")
    created_at: datetime = Field(description="When the document was first indexed.")
    updated_at: datetime = Field(description="When its text last changed.")
    chunk_strategy: str = Field(description="How the document was cut.")
    embedding_model: str = Field(description="The model behind the `dense` vector.")
    embedding_version: str = Field(description="Model, revision, prompts and dimension, as one id.")
    generation: int = Field(description="The generation that this collection is.")
    recipe: str = Field(description="The id of that generation's recipe.")
    placement: str = Field(description="Shared by the points of one version of one document.")


def facet(key: str, value: str) -> str:
    return f"{normal_name(key)}={normal_name(value)}"


def facets_of(key: str, value: JsonValue) -> list[str]:
    """A list matches by any of its items, and nested keys are joined with dots."""
    if isinstance(value, list):
        return [found for item in value for found in facets_of(key, item)]
    if isinstance(value, dict):
        return [found for name, item in value.items() for found in facets_of(f"{key}.{name}", item)]
    return [] if value is None else [facet(key, value if isinstance(value, str) else json.dumps(value))]
