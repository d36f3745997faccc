"""Which code reads which source."""

from pathlib import Path

from ragline.pipeline.ledger.engine.database import Ledger
from ragline.pipeline.sources import Connector
from ragline.schemas.base import digest
from ragline.schemas.config import Project
from ragline.schemas.ledger import Source
from ragline.schemas.urls import source_type


def cache_folder(project: Project, name: str) -> Path:
    """Where an origin may keep copies. It can be deleted at any time, and a purge does."""
    return project.state / "sources" / digest(name)


def open_connector(source: Source, project: Project, ledger: Ledger) -> Connector:
    """The rules are the recorded ones. The secrets are this process's own, for the same place only."""
    settings, own = source.settings, project.config.sources.get(source.name)
    if own and own.public().url == settings.url:
        settings = settings.model_copy(update={"url": own.url, "options": own.options})
    cache = cache_folder(project, source.name)
    match source_type(settings.url):
        case "bucket":
            from ragline.pipeline.sources.bucket import Bucket

            return Bucket(settings)
        case "git":
            from ragline.pipeline.sources.git import Repository

            return Repository(settings, cache)
        case "web":
            from ragline.pipeline.sources.web.site import Site

            return Site(settings, cache, project.config.parsing.max_file_mb * 2**20)
        case "sql":
            from ragline.pipeline.sources.sql import Rows

            return Rows(settings, cache, project.file.parent if project.file else Path.cwd())
        case "push":
            from ragline.pipeline.sources.push import Pushes

            return Pushes(source, ledger)
        case _:
            from ragline.pipeline.sources.folder import Folder

            return Folder(settings, own=[project.state, *filter(None, [project.file])])
