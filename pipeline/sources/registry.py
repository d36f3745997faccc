"""Which code reads which kind of source. schemas/urls.py has the kind of each URL scheme."""

from pathlib import Path
from pkgutil import resolve_name

from ragline.pipeline.ledger.engine.database import Ledger
from ragline.pipeline.sources import SourceReader
from ragline.schemas.base import digest
from ragline.schemas.config import Project
from ragline.schemas.ledger import Source

# Each kind's class, which is imported on first use, and what `open_connector` passes it after the settings.
READERS = {
    "folder": ("folder:Folder", "own_files"),
    "bucket": ("bucket:Bucket",),
    "git": ("git:Repository", "cache"),
    "web": ("web.site:Site", "cache", "max_bytes"),
    "sql": ("sql:Rows", "cache", "config_folder"),
    "push": ("push:Pushes", "name", "ledger"),
}


def cache_folder(project: Project, name: str) -> Path:
    """Returns the folder where a source's reader may keep copies. It may be deleted at any time."""
    return project.state / "sources" / digest(name)


def open_connector(source: Source, project: Project, ledger: Ledger) -> SourceReader:
    """Opens a source with its recorded rules, and with this config's secrets if that has the same URL."""
    settings, own = source.settings, project.config.sources.get(source.name)
    if own and own.public().url == settings.url:
        settings = settings.model_copy(update={"url": own.url, "options": own.options})
    context = {
        "name": source.name,
        "ledger": ledger,
        "cache": cache_folder(project, source.name),
        "own_files": [project.state, *filter(None, [project.file])],
        "config_folder": project.config.folder,
        "max_bytes": project.config.parsing.max_file_mb * 2**20,
    }
    name, *keys = READERS.get(settings.kind, ("connector:PluginReader", "config_folder"))
    reader: SourceReader = resolve_name(f"{__package__}.{name}")(settings, *(context[key] for key in keys))
    return reader
