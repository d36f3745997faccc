"""Shows how one file would be indexed. Stores and embeds nothing."""

from pathlib import Path

from ragline.pipeline import plugins
from ragline.pipeline.converge.stages import chunk_all
from ragline.pipeline.parse.sandbox import parse_isolated, run_steps
from ragline.pipeline.plan.read import read_file, suffix_of
from ragline.pipeline.recipe import make_recipe
from ragline.pipeline.sources.folder import Folder
from ragline.pipeline.sources.rules import parser_for
from ragline.schemas.config import Config, SourceSettings
from ragline.schemas.document import ChunkedDocument, Document
from ragline.schemas.errors import RaglineError, UnsupportedType
from ragline.schemas.reports import Inspection
from ragline.schemas.settings import BUILT_IN_PARSERS, Parser


def inspect_file(config: Config, file: Path) -> Inspection:
    """Parses a file with its rule's parser, applies the config's steps, and chunks it.

    Raises DocumentError or Skipped where a sync would fail or skip the file.
    """
    if not file.is_file():
        raise RaglineError(f"{file} {'is not a file' if file.exists() else 'does not exist'}.")
    real = file.resolve()
    parser: Parser = "auto"
    for source in config.sources.values():
        if real.is_relative_to(source.url):
            parser = parser_for(source, real.relative_to(source.url).as_posix())
    folder = Folder(SourceSettings(url=str(real.parent)), own=[])
    data = read_file(folder, real.name, real.stat().st_size, config.parsing, parser)
    if data is None:
        raise UnsupportedType()
    found = parser if parser in BUILT_IN_PARSERS else plugins.find(parser, config.folder, "parser")
    steps = [plugins.find(name, config.folder, "step") for name in config.enrich.steps]
    [document] = parse_isolated([(data, suffix_of(real.name), found)], config.parsing)
    if isinstance(document, Document):
        [document] = run_steps([document], steps, config.parsing)
    if not isinstance(document, Document):
        raise document
    [chunked] = chunk_all([document], make_recipe(config))
    if not isinstance(chunked, ChunkedDocument):
        raise chunked
    return Inspection(
        **document.model_dump(exclude={"blocks", "title"}),
        title=document.title or file.stem,
        markdown=document.markdown,
        chunks=chunked.chunks.children,
        parents=chunked.chunks.parents,
    )
