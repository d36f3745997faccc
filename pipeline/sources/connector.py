"""The class that a user's connector extends, and the adapter that makes a SourceReader of it."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from ragline.pipeline import plugins
from ragline.pipeline.sources import Entry, Listing, SourceReader
from ragline.pipeline.sources.remote import checked_options, without_secrets
from ragline.pipeline.sources.rules import is_sidecar
from ragline.schemas.base import Frozen, digest
from ragline.schemas.config import SourceSettings
from ragline.schemas.errors import RaglineError
from ragline.schemas.urls import split_login

# Up to 1024 printable characters, with no empty, `.` or `..` part.
_USABLE_PATH = re.compile(r"(?!(.*/)?\.{0,2}(/|$))[^\0-\x1f\ud800-\udfff]{1,1024}")


class Item(NamedTuple):
    """One document of a connector's listing."""

    path: str  # Relative, with `/`. Its extension chooses the parser, and rules and globs apply to it.
    version: object = None  # Changes with every edit, as a revision does. None: it is read at every sync.
    size: int = 2**16  # In bytes, if known. It sizes the batches, and lets the brake recognise a rename.


class Connector(ABC):
    """Reads the documents behind a URL scheme. Extend it, and write `list` and `read`.

    Ragline makes a new one for each listing, and may then call its `read` from several threads.
    """

    Settings: type[BaseModel] = Frozen  # The pydantic model of the source's `options`. By default, none.

    def __init__(self, url: str, settings: Any) -> None:
        self.url = url
        self.settings = settings

    @abstractmethod
    def list(self) -> Iterable[str | Item]:
        """Yields every document. One that is left out is deleted, so raise if the listing is incomplete."""

    @abstractmethod
    def read(self, path: str) -> bytes | str:
        """Returns the content of a listed document."""


class PluginReader(SourceReader):
    """Applies the source's rules to a user's connector, and turns all that it raises into OSError."""

    def __init__(self, settings: SourceSettings, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._listing = threading.Lock()  # So that an older listing never replaces a newer one.
        self._connector: Connector | None = None

    def list(self, paths: Collection[str] = ()) -> Listing:
        try:
            with self._listing:
                return self._list()
        except (OSError, RaglineError) as error:
            return Listing(unlisted={"": str(error).rstrip(".")})

    def read(self, path: str, limit: int) -> bytes:
        unlisted = {} if self._connector else self.list().unlisted  # A connector may rely on having listed.
        if not self._connector:
            raise OSError(unlisted[""])
        with self._naming_the_plugin():
            content = self._connector.read(path)
            if not isinstance(content, bytes | bytearray | str):
                raise TypeError(f"read returned {type(content).__name__}, not bytes or str")
            return (content.encode(errors="replace") if isinstance(content, str) else bytes(content))[:limit]

    def _list(self) -> Listing:
        settings, listing = self._settings, Listing()
        kind = plugins.load(plugin := plugins.find(settings.connector, self._folder, "connector"))
        options = checked_options(getattr(kind, "Settings", Frozen), settings)
        with self._naming_the_plugin():
            connector = kind(settings.url, options)
            # Other code or other options may give other bytes under the same version of a document.
            shown = options.model_dump(mode="json", fallback=lambda _: None)  # A SecretStr is masked.
            setup = digest(plugin.version, split_login(settings.url)[0], shown)
            if isinstance(items := connector.list(), str):
                raise TypeError("list returned one string, not a list of paths")
            for item in items:
                path, version, size = Item(*item) if isinstance(item, tuple) else Item(item)
                if isinstance(path, str) and _USABLE_PATH.fullmatch(path):
                    key = None if version is None else digest(setup, str(version))
                    listing.add(settings, path, Entry(int(size), key))
                elif is_sidecar(str(path)):  # Its document would be indexed without its access list.
                    raise ValueError(f"the sidecar {path!a} has no usable path")
                else:
                    rule = "a path must be relative, printable text with no empty, . or .. part"
                    listing.unlisted[ascii(path)[:200]] = f"{plugin} gave it, but {rule}"
        self._connector = connector
        return listing

    @contextmanager
    def _naming_the_plugin(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = without_secrets(f"{type(error).__name__}: {error}", self._settings)
            raise OSError(f"the connector {self._settings.connector} raised {cause}") from None
