"""The settings of the stages."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from ragline.schemas.base import Frozen

# "auto", "unstructured" or the name of a plugin.
Parser = str
BUILT_IN_PARSERS = ("auto", "unstructured")


def _plugin_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*:\w+(\.\w+)*|[\w.-]+", name) or name.startswith("__main__:"):
        raise ValueError("must be like MODULE:NAME, or the name of an entry point")
    return name


PluginName = Annotated[str, AfterValidator(_plugin_name)]


class ParsingSettings(Frozen):
    max_file_mb: int = Field(512, gt=0, description="Larger files are refused unread.")
    max_expanded_mb: int = Field(1024, gt=0, description="The most that a compressed file may unpack to.")
    max_pages: int = Field(10_000, gt=0, description="The most pages, slides or image frames in a file.")
    max_depth: int = Field(200, gt=0, description="The deepest nesting of data, markup or attachments.")
    max_memory_mb: int = Field(4096, ge=256, description="The memory of one parser process.")
    timeout_seconds: float = Field(
        300, gt=0, description="The time limit for a file, a step or a page of OCR."
    )
    passwords: tuple[str, ...] = Field((), repr=False, description="Passwords to try on encrypted PDFs.")
    ocr_languages: tuple[str, ...] | None = Field(
        None, description="tesseract's codes; `[]` turns OCR off. Default: eng and vie, where installed."
    )


class EnrichSettings(Frozen):
    steps: tuple[PluginName, ...] = Field(
        (), description="Plugins, as `MODULE:FUNCTION`, that each document passes through in order."
    )


class ChunkingSettings(Frozen):
    strategy: Literal["parent-child", "structure", "page", "recursive"] = Field(
        "parent-child", description="How documents are split into chunks."
    )
    child_tokens: int = Field(300, ge=32, description="The most tokens in a chunk that is embedded.")
    parent_tokens: int = Field(1200, ge=32, description="The most tokens in the passage around a chunk.")

    @model_validator(mode="after")
    def _parents_hold_children(self) -> Self:
        if self.parent_tokens < self.child_tokens:
            raise ValueError("parent_tokens must be at least child_tokens")
        return self


def _service_url(url: str) -> str:
    """Refuses a URL with a secret, since it is stored and shown. No message here quotes it."""
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("must be like https://HOST/v1")
    if "@" in parts.netloc or parts.fragment or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
        raise ValueError(
            "may hold no user or password, and no query but Azure's api-version. "
            "Set the key as RAGLINE_EMBEDDING__API_KEY"
        )
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/embeddings")).geturl()


def _service_key(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("has a character that an HTTP header cannot hold")
    return SecretStr(text)


_Key = Annotated[SecretStr, AfterValidator(_service_key)]


class EmbeddingSettings(Frozen):
    model: str = Field(
        "ibm-granite/granite-embedding-97m-multilingual-r2",
        min_length=1,
        description="A sentence-transformers model: its name on the Hugging Face hub, or a folder. "
        "With `url`, the service's name for it.",
    )
    revision: str | None = Field(None, description="A branch, tag or commit of the model.")
    query_prompt: str | None = Field(
        None, description="Put before queries, if the model's pooling allows it. Default: the model's own."
    )
    document_prompt: str | None = Field(
        None, description="Put before chunks, likewise. Default: the model's own."
    )
    runtime: Literal["auto", "sentence-transformers"] = Field(
        "auto", description="`auto` takes a GPU, else the fastest form that passes the check on this CPU."
    )
    url: Annotated[str, AfterValidator(_service_url)] | None = Field(
        None, description="An OpenAI-compatible service, as https://HOST/v1. Default: embed on this machine."
    )
    api_key: _Key | None = Field(None, description="For `url` alone. Set it as RAGLINE_EMBEDDING__API_KEY.")
    other_keys: dict[str, _Key] = Field(
        default_factory=dict, description="By URL, the keys of services that older generations use."
    )
    tokenizer: str | None = Field(None, description="A hub model or folder that counts the service's tokens.")
    max_tokens: int | None = Field(
        None, ge=64, description="The service's window. Default: the tokenizer's, else 512."
    )
    dimensions: int | None = Field(
        None, gt=0, description="Asks the service for vectors of this length. Default: the model's own."
    )
    batch_size: int = Field(32, ge=3, le=2048, description="The most texts in a request, with two probes.")
    batch_tokens: int = Field(16_000, ge=128, description="The most tokens in a request.")
    retries: int = Field(5, ge=0, le=20, description="How often a request is sent again.")
    timeout_seconds: float = Field(60, gt=0, description="How long the service may stay silent.")
    probe_cosine: float = Field(
        0.995, ge=0.9, lt=1, description="Probes that agree less than this mean that the model has changed."
    )

    @field_validator("other_keys")
    @classmethod
    def _by_service_url(cls, keys: dict[str, SecretStr]) -> dict[str, SecretStr]:
        return {_service_url(url): key for url, key in keys.items()}

    @model_validator(mode="after")
    def _dimensions_need_a_service(self) -> Self:
        if self.dimensions and not self.url:
            raise ValueError("dimensions is sent to an embedding service, so it needs url too")
        return self


class SearchSettings(Frozen):
    rerank_model: str = Field(
        "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
        min_length=1,
        description="The cross-encoder of `--rerank`: its name on the Hugging Face hub, or a folder.",
    )
    rerank_candidates: int = Field(20, ge=2, le=500, description="How many chunks it reads for a query.")
