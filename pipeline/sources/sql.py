"""The rows of a SQL query. A row's acl and metadata are read as its sidecar.

A listing runs the query once, into a snapshot that every process then reads from.
"""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from pydantic import TypeAdapter
from sqlalchemy import NullPool, RowMapping, create_engine, make_url

from ragline.pipeline.sources import Entry, Listing, SourceReader
from ragline.pipeline.sources.remote import as_os_error, content_key, locked
from ragline.pipeline.sources.rules import SIDECAR_SUFFIX
from ragline.schemas.access import Acl
from ragline.schemas.base import digest
from ragline.schemas.config import SourceSettings

_READ_ONLY = {"sqlite": "PRAGMA query_only = ON"} | dict.fromkeys(
    ("postgresql", "mysql", "mariadb", "oracle"), "SET TRANSACTION READ ONLY"
)
_ACL: TypeAdapter[tuple[str, ...]] = TypeAdapter(Acl)


class Rows(SourceReader):
    def __init__(self, settings: SourceSettings, cache: Path, config_folder: Path) -> None:
        self._settings, self._config_folder = settings, config_folder
        self._snapshot = cache / f"{digest(settings.public())}.db"

    def list(self, paths: Collection[str] = ()) -> Listing:
        try:
            with as_os_error(self._settings), locked(self._snapshot.parent):
                return self._take_snapshot()
        except OSError as error:
            return Listing(unlisted={"": str(error)})

    def listing_key_of(self, path: str, data: bytes) -> str:
        return content_key(data)

    def read(self, path: str, limit: int) -> bytes:
        with suppress(sqlite3.Error):
            return self._stored(path)[:limit]
        with as_os_error(self._settings), locked(self._snapshot.parent):
            self._take_snapshot()
            return self._stored(path)[:limit]

    def _stored(self, path: str) -> bytes:
        with closing(sqlite3.connect(f"{self._snapshot.as_uri()}?immutable=1", uri=True)) as db:
            found = db.execute("SELECT data FROM files WHERE path = ?", [path]).fetchone()
        if not found:
            raise FileNotFoundError("the query no longer gives one row with its id")
        return bytes(found[0])

    def _take_snapshot(self) -> Listing:
        settings, listing, seen = self._settings, Listing(), set()
        new = self._snapshot.with_name("new")
        new.unlink(missing_ok=True)
        with closing(sqlite3.connect(new)) as db:
            db.executescript("PRAGMA journal_mode = OFF; CREATE TABLE files (path PRIMARY KEY, data)")
            for row in self._rows():
                if (id := row[settings.id_column]) in (None, ""):
                    listing.unlisted["a row"] = f"its {settings.id_column} is empty"
                    continue
                path = f"{quote(str(id), safe=' ')}.{settings.text_format}"
                if path in seen:
                    listing.unlisted[path] = f"several rows have this {settings.id_column}"
                    listing.files.pop(path, None)
                    listing.sidecars.pop(path + SIDECAR_SUFFIX, None)
                    db.execute("DELETE FROM files WHERE path IN (?, ?)", [path, path + SIDECAR_SUFFIX])
                    continue
                seen.add(path)
                files = {path: _text(settings, row)}
                if settings.acl_column or settings.metadata_columns:
                    files[path + SIDECAR_SUFFIX] = _sidecar(settings, row)
                db.executemany("INSERT INTO files VALUES (?, ?)", files.items())
                for name, data in files.items():
                    listing.add(settings, name, Entry(len(data), content_key(data)))
            db.commit()
        new.replace(self._snapshot)
        for old in set(new.parent.glob("*.db")) - {self._snapshot}:
            old.unlink(missing_ok=True)
        return listing

    def _rows(self) -> Iterator[RowMapping]:
        settings, url, options = self._settings, make_url(self._settings.url), dict(self._settings.options)
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        if (backend := url.get_backend_name()) == "sqlite":
            if not (file := self._config_folder / (url.database or "")).is_file():  # Connecting creates it.
                raise OSError(f"{file} does not exist")
            url = url.set(database=str(file))
        elif url.drivername == "postgresql+psycopg" and "connect_timeout" not in url.query:
            options.setdefault("connect_timeout", 30)
        try:
            engine = create_engine(url, poolclass=NullPool, connect_args=options)
        except ImportError as error:
            remedy = "Ragline with its extra `postgresql`" if error.name == "psycopg" else error.name
            raise OSError(f"its driver is missing: install {remedy}") from error
        with engine.connect() as db:  # Never committed.
            if backend in _READ_ONLY:
                db.exec_driver_sql(_READ_ONLY[backend])
            how = {"no_parameters": True, "stream_results": True}
            with db.exec_driver_sql(settings.query or "", execution_options=how) as result:
                named = (settings.id_column, settings.text_column, settings.title_column, settings.acl_column)
                if lacking := {*filter(None, named), *settings.metadata_columns} - set(result.keys()):
                    raise OSError(f"the query gives no column {', '.join(sorted(lacking))}")
                yield from result.mappings()


def _text(settings: SourceSettings, row: RowMapping) -> bytes:
    value = row[settings.text_column]
    if isinstance(value, bytes | memoryview):
        return bytes(value)
    text = "" if value is None else str(value)
    title = row[settings.title_column] if settings.title_column else None
    # The title goes in front matter, unless the text has its own, which may hold an acl and must stay first.
    if title and text.strip() and not text.lstrip("\ufeff").lstrip().startswith(("---", "+++")):
        text = f"---\ntitle: {json.dumps(str(title))}\n---\n{text}"
    return text.encode()


def _sidecar(settings: SourceSettings, row: RowMapping) -> bytes:
    metadata = {name: row[name] for name in settings.metadata_columns if row[name] is not None}
    sidecar: dict[str, object] = {"metadata": metadata}
    if settings.acl_column:
        sidecar["acl"] = _acl(value := row[settings.acl_column])
        if sidecar["acl"] is None:
            sidecar["acl_error"] = (
                f"its column {settings.acl_column} {'is NULL' if value is None else 'cannot be read'}. "
                'Write one principal such as group:hr, a JSON array such as ["group:hr", "user:an"], '
                "or * for everyone"
            )
    return json.dumps(sidecar, default=str).encode()


def _acl(value: object) -> object:
    """Returns the value if it is an array, a JSON array or one principal, and None for anything else."""
    with suppress(ValueError, RecursionError):
        if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            value = json.loads(value)
        _ACL.validate_python(value)
        return value if isinstance(value, str | list) else None
    return None
