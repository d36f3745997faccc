"""Makes the recipe that a config asks for, and tells when the live generation has another."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata

from ragline.pipeline import chunk, parse, plugins
from ragline.pipeline.embed import bm25, embedder
from ragline.schemas.base import digest
from ragline.schemas.config import Config, SourceSettings
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import Generation, steps_key
from ragline.schemas.recipe import EmbeddingVersion, Recipe

# The libraries whose version decides a stage's result.
_PARSING = (
    *("chardet", "docutils", "firecrawl-anydoc", "liteparse", "lxml", "markdown-it-py", "office-oxide"),
    *("pypdf", "python-calamine", "python-oxmsg", "trafilatura"),
)
_CHUNKING = ("langchain-text-splitters", "tokenizers")
_BM25 = ("pystemmer",)


def make_recipe(config: Config, known: Sequence[EmbeddingVersion] = ()) -> Recipe:
    return Recipe(
        parser=parse.VERSION,
        chunker=chunk.VERSION,
        analyser=bm25.VERSION,
        chunking=config.chunking,
        embedding=embedder.resolve(config.embedding, known),
        average_length=bm25.AVERAGE_LENGTH * config.chunking.child_tokens / 300,
        versions=_versions(config),
    )


def wanted(config: Config) -> str:
    """A digest that stands for the config's recipe, without the cost of resolving its model."""
    model = config.embedding.model_dump(include={"model", "revision", "query_prompt", "document_prompt"})
    if config.embedding.url:
        model |= config.embedding.model_dump(include={"url", "tokenizer", "max_tokens"})
        model |= config.embedding.model_dump(include={"dimensions"}, exclude_none=True)
    return digest(parse.VERSION, chunk.VERSION, config.chunking, model, _versions(config))


def rebuild_due(config: Config, live: Generation | None) -> bool:
    return live is not None and live.wanted != wanted(config)


def installed_parser(config: Config, parser: str) -> str:
    """The version of a parser as this process has it: Ragline's, its libraries' and a plugin's own."""
    return digest(parse.VERSION, [_version_of(config, name) for name in (*_PARSING, parser)])


def parser_of(recipe: Recipe, parser: str) -> str | int:
    """The version of a parser as the recipe has it. Recipes without `versions` have only Ragline's."""
    versions = dict(recipe.versions)
    if not versions:
        return recipe.parser
    return digest(recipe.parser, [versions.get(name, "") for name in (*_PARSING, parser)])


@lru_cache(8)
def chunker_of(recipe: Recipe) -> tuple[object, ...]:
    """All of the recipe that decides how a document is chunked."""
    parts = recipe.chunking, recipe.embedding
    libraries = [version for name, version in recipe.versions if name in _CHUNKING]
    return recipe.chunker, *(part.model_dump(mode="json") for part in parts), *libraries


def installed_steps(config: Config, names: Sequence[str]) -> str | None:
    """The version of these enrichment steps as this process has them, or None if one cannot be loaded."""
    with suppress(RaglineError):
        return steps_key([(name, plugins.find(name, config.folder, "step").version) for name in names])
    return None


def named_parsers(sources: Iterable[SourceSettings]) -> set[str]:
    return {rule.parser for source in sources for rule in source.rules if rule.parser}


def worker_libraries() -> list[str]:
    """Names, with their versions, the libraries that must be the same wherever documents are processed."""
    return [f"{name} {_library_version(name) or 'missing'}" for name in (*_PARSING, *_CHUNKING)]


def _versions(config: Config) -> tuple[tuple[str, str], ...]:
    names = (*_PARSING, *_CHUNKING, *_BM25, *sorted(named_parsers(config.sources.values()) - {"auto"}))
    return tuple((name, _version_of(config, name)) for name in names)


def _version_of(config: Config, name: str) -> str:
    """Empty if the library or parser is missing, so that whatever does not need it still works."""
    if name in (*_PARSING, *_CHUNKING, *_BM25, "unstructured"):
        return _library_version(name)
    with suppress(RaglineError):
        return "" if name == "auto" else plugins.find(name, config.folder, "parser").version
    return ""


@cache
def _library_version(name: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    return ""
