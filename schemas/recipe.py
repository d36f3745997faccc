"""A generation's recipe: the versions and settings that decide which points a document becomes."""

from pydantic import Field

from ragline.schemas.base import Frozen, digest
from ragline.schemas.settings import ChunkingSettings

Parameters = tuple[tuple[str, str | int], ...]
AS_FLOATS: Parameters = (("encoding_format", "float"),)


class Service(Frozen):
    """A model behind an embedding API: its address, and how to recognise it. It holds no API key."""

    url: str
    tokenizer: tuple[str, str] | None  # A model and its revision. With None, token counts are estimated.
    probes: str  # The vectors of some fixed texts, as float16 in base64. They show if the model changes.
    # Extra fields of each request. The default is not dumped, so that released recipes keep their digest.
    parameters: Parameters = Field(AS_FLOATS, exclude_if=lambda parameters: parameters == AS_FLOATS)


class EmbeddingVersion(Frozen):
    """The model and settings that decide a text's vector, whichever runtime computes it."""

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
    parser: int  # This and the next two are versions of our code. `analyser` makes the BM25 terms.
    chunker: int
    analyser: int
    chunking: ChunkingSettings
    embedding: EmbeddingVersion
    average_length: float  # The length of a chunk that BM25 takes as average.
    # The names and versions of the libraries and parser plugins that decide the result.
    versions: tuple[tuple[str, str], ...] = Field((), exclude_if=lambda versions: not versions)
