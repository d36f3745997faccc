"""Which code reads which kind of source. schemas/urls.py has the kind of each URL scheme.

A reader's module is imported when a source of its kind is first opened.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ragline.pipeline.ledger.engine.database import Ledger
from ragline.pipeline.sources import SourceReader
from ragline.pipeline.sources.folder import Folder
from ragline.pipeline.sources.push import Pushes
from ragline.schemas.base import digest
from ragline.schemas.config import Project, SourceSettings
from ragline.schemas.ledger import Source


class _Context(NamedTuple):
    """What a reader may need beside its source's settings."""

    name: str
    project: Project
    ledger: Ledger
    cache: Path


def _folder(settings: SourceSettings, context: _Context) -> SourceReader:
    return Folder(settings, own=[context.project.state, *filter(None, [context.project.file])])


def _bucket(settings: SourceSettings, context: _Context) -> SourceReader:
    from ragline.pipeline.sources.bucket import Bucket

    return Bucket(settings)


def _git(settings: SourceSettings, context: _Context) -> SourceReader:
    from ragline.pipeline.sources.git import Repository

    return Repository(settings, context.cache)


def _web(settings: SourceSettings, context: _Context) -> SourceReader:
    from ragline.pipeline.sources.web.site import Site

    return Site(settings, context.cache, context.project.config.parsing.max_file_mb * 2**20)


def _sql(settings: SourceSettings, context: _Context) -> SourceReader:
    from ragline.pipeline.sources.sql import Rows

    return Rows(settings, context.cache, context.project.config.folder)


def _push(settings: SourceSettings, context: _Context) -> SourceReader:
    return Pushes(context.name, settings, context.ledger)


def _plugin(settings: SourceSettings, context: _Context) -> SourceReader:
    from ragline.pipeline.sources.connector import PluginReader

    return PluginReader(settings, context.project.config.folder)


READERS: dict[str, Callable[[SourceSettings, _Context], SourceReader]] = {
    "folder": _folder,
    "bucket": _bucket,
    "git": _git,
    "web": _web,
    "sql": _sql,
    "push": _push,
}


def cache_folder(project: Project, name: str) -> Path:
    """Returns the folder where a source's reader may keep copies. It may be deleted at any time."""
    return project.state / "sources" / digest(name)


def open_connector(source: Source, project: Project, ledger: Ledger) -> SourceReader:
    """Opens a source with its recorded rules, and with this config's secrets if that has the same URL."""
    settings, own = source.settings, project.config.sources.get(source.name)
    if own and own.public().url == settings.url:
        settings = settings.model_copy(update={"url": own.url, "options": own.options})
    context = _Context(source.name, project, ledger, cache_folder(project, source.name))
    return READERS.get(settings.kind, _plugin)(settings, context)
