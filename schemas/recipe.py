"""All that decides a document's points."""

from pydantic import Field

from ragline.schemas.base import Frozen, digest
from ragline.schemas.settings import ChunkingSettings

Parameters = tuple[tuple[str, str | int], ...]
AS_FLOATS: Parameters = (("encoding_format", "float"),)


class Service(Frozen):
    """How to reach a served model, size texts for it, and know it again. It holds no key."""

    url: str
    tokenizer: tuple[str, str] | None  # A model and its revision. None: tokens are estimated.
    probes: str  # The probe texts' vectors, as float16 in base64.
    # What each request holds beside the model and the texts. Stored recipes that name none keep their digest.
    parameters: Parameters = Field(AS_FLOATS, exclude_if=lambda parameters: parameters == AS_FLOATS)


class EmbeddingVersion(Frozen):
    """What decides a text's vector. The runtime that computes it is no part of this."""

    model: str
    revision: str
    query_prompt: str
    document_prompt: str
    dimension: int
    # The longest text that the model reads whole: its window, less special tokens and the longer prompt.
    max_tokens: int
    service: Service | None = Field(None, exclude_if=lambda service: service is None)

    @property
    def id(self) -> str:
        return digest(self.model, self.revision, self.query_prompt, self.document_prompt, self.dimension)[:16]


class Recipe(Frozen):
    parser: int
    chunker: int
    analyser: int
    chunking: ChunkingSettings
    embedding: EmbeddingVersion
    average_length: float
