"""A bucket, or any other place that fsspec can list."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import Any

from fsspec.core import url_to_fs

from ragline.pipeline.sources import Entry, Listing, SourceReader
from ragline.pipeline.sources.remote import as_os_error, login
from ragline.pipeline.sources.rules import is_sidecar, skip_reason
from ragline.schemas.config import SourceSettings
from ragline.schemas.urls import public_url


class Bucket(SourceReader):
    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings

    def list(self, paths: Collection[str] = ()) -> Listing:
        """Lists folder by folder, because fsspec's own walk silently omits a folder that it cannot list."""
        listing, folders = Listing(partial=bool(paths)), [""]
        wanted = {str(folder) for path in paths for folder in PurePosixPath(path).parents}
        while folders:
            folder = folders.pop()
            try:
                items = self._items(folder)
            except FileNotFoundError:
                # A subfolder was deleted: versioned MinIO goes on listing its name in the folder above.
                listing.missing = not folder
                continue
            except OSError as error:
                listing.unlisted[folder] = str(error)
                continue
            for path, item in items:
                link = item.get("islink") or item["type"] not in ("file", "directory")
                if link and not is_sidecar(path):
                    listing.skipped[path] = "not a regular file"
                elif item["type"] != "directory":
                    listing.add(self._settings, path, Entry(item.get("size") or 0, _etag(item)))
                elif reason := skip_reason(self._settings, path, folder=True):
                    listing.skipped[path] = reason
                elif not path.rpartition("/")[2]:
                    listing.skipped[f"{path}/"] = "folder with no name"
                elif not paths or path in wanted:
                    folders.append(path)
        return listing

    def has(self, path: str) -> bool:
        try:
            with as_os_error(self._settings):
                files, root = self._file_system
                try:
                    files.info(key := f"{root}/{path}")
                except PermissionError:
                    if "s3" not in files.protocol:
                        raise
                    # Ceph answers 403 for a missing key too. A listing shows whether the key exists.
                    folder, _, name = key.rpartition("/")
                    return key in files.find(folder, prefix=name)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)  # In doubt, the document stays closed.
        return True

    def listing_key_of(self, path: str, data: bytes) -> str:
        with suppress(OSError), as_os_error(self._settings):
            files, root = self._file_system
            return _etag(files.info(f"{root}/{path}")) or ""
        return "unknown"

    def read(self, path: str, limit: int) -> bytes:
        with as_os_error(self._settings):
            files, root = self._file_system
            with files.open(f"{root}/{path}", "rb", cache_type="none") as stream:
                return bytes(stream.read(limit))

    def _items(self, folder: str) -> Collection[tuple[str, dict[str, Any]]]:
        with as_os_error(self._settings):
            files, root = self._file_system
            place = f"{root}/{folder}" if folder else root
            found = files.ls(place or "/", detail=True)
        if not folder and [(item["name"], item["type"]) for item in found] == [(root, "file")]:
            raise OSError("it is a file; name the folder that holds it")
        # Web consoles create a folder as an empty object with the folder's own name, which is no document.
        inside = [item for item in found if item["name"].startswith(f"{place}/")]
        inside = [item for item in inside if item["name"] != f"{place}/" or item["type"] == "directory"]
        return [(item["name"].removeprefix(f"{root}/"), item) for item in inside]

    @cached_property
    def _file_system(self) -> tuple[Any, str]:
        """The fsspec file system, and the source's path in it."""
        url, options = self._settings.url, dict[str, Any](self._settings.options)
        options |= {"use_listings_cache": False, "skip_instance_cache": True}
        if url.startswith(("s3://", "s3a://")):
            if not find_spec("s3fs"):
                raise OSError("S3 needs Ragline installed with its extra `s3`")
            if keys := login(self._settings):
                options |= {"key": keys[0], "secret": keys[1]}
            url = public_url(url)
            if not options.keys() & {"anon", "key", "profile", "client_kwargs"}:
                options["anon"] = not _has_aws_credentials()
        files, root = url_to_fs(url, **options)
        return files, root.rstrip("/")


def _etag(item: dict[str, Any]) -> str | None:
    return str(item.get("ETag") or item.get("etag") or "") or None


def _has_aws_credentials() -> bool:
    from botocore.session import Session

    return Session().get_credentials() is not None
