"""Shows how one file would be indexed. Stores and embeds nothing."""

from dataclasses import replace
from pathlib import Path

from ragline.pipeline import plugins
from ragline.pipeline.converge.stages import STAGES, Trip
from ragline.pipeline.plan.read import read_file
from ragline.pipeline.recipe import make_recipe
from ragline.pipeline.sources.folder import Folder
from ragline.pipeline.sources.rules import labels_for, parser_for
from ragline.schemas.access import Labels
from ragline.schemas.config import Config, SourceSettings
from ragline.schemas.errors import RaglineError, UnsupportedType
from ragline.schemas.ledger import DocumentRow
from ragline.schemas.reports import Inspection
from ragline.schemas.settings import BUILT_IN_PARSERS


def inspect_file(config: Config, file: Path) -> Inspection:
    """Takes a file through the stages, with its rule's parser and the config's steps.

    Raises DocumentError or Skipped where a sync would fail or skip the file.
    """
    if not file.is_file():
        raise RaglineError(f"{file} {'is not a file' if file.exists() else 'does not exist'}.")
    real = file.resolve()
    parser, labels = "auto", Labels()
    for source in config.sources.values():
        if real.is_relative_to(source.url):
            path = real.relative_to(source.url).as_posix()
            parser, labels = parser_for(source, path), labels_for(source, path)
    folder = Folder(SourceSettings(url=str(real.parent)), own=[])
    data = read_file(folder, real.name, real.stat().st_size, config.parsing, parser)
    if data is None:
        raise UnsupportedType()
    found = parser if parser in BUILT_IN_PARSERS else plugins.find(parser, config.folder, "parser")
    steps = [plugins.find(name, config.folder, "step") for name in config.enrich.steps]
    row = replace(DocumentRow.new("", real.name), labels=labels)
    trip = Trip(row, make_recipe(config), config.parsing, tuple(steps), found, "any", data=data)
    for stage in filter(lambda stage: stage.version(trip), STAGES):
        function, *arguments = stage.call([trip])
        document, [trip.value] = trip.value, function(*arguments)
        if isinstance(trip.value, Exception):
            raise trip.value
    chunked = trip.value
    return Inspection(
        **document.model_dump(exclude={"blocks", "title"}),
        title=document.title or file.stem,
        markdown=document.markdown,
        chunks=chunked.chunks.children,
        parents=chunked.chunks.parents,
    )
