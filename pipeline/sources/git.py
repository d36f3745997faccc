"""One branch of a git repository, read from a shallow, bare copy that has no remote in its config."""

import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from pydantic import Field

from ragline.pipeline.sources import Entry, Listing, SourceReader
from ragline.pipeline.sources.remote import Login, Options, as_os_error, checked_options, locked, login
from ragline.pipeline.sources.rules import is_sidecar
from ragline.schemas.base import digest
from ragline.schemas.config import SourceSettings
from ragline.schemas.urls import public_url

_REF = "refs/heads/indexed"
_NOT_FILES = {"120000": "link", "160000": "submodule"}
# A git credential helper that answers from the environment, where no other user can see the password.
_HELPER = r"""!f() { printf 'username=%s\npassword=%s\n' "$SOURCE_USER" "$SOURCE_PASSWORD"; }; f"""
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_ALLOW_PROTOCOL": "https:http:ssh:file",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_LAZY_FETCH": "1",  # A lazy fetch would run commands from the source repository's own config.
}
# git refuses to read another user's local repository, and passes no `-c` on to the process that reads it.
# That process, upload-pack, is designed to be safe in an untrusted repository, so it may read any.
_ANY_OWNER = "--upload-pack=git -c 'safe.directory=*' upload-pack"
# A git hook that runs Ragline has these set for its own repository.
_NOT_INHERITED = ("GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH")


class _Blob(NamedTuple):
    mode: str
    id: str
    size: int


class GitOptions(Options):
    timeout_seconds: float = Field(600, gt=0)


class Repository(SourceReader):
    def __init__(self, settings: SourceSettings, cache: Path) -> None:
        self._settings = settings
        self._url = public_url(settings.url).removeprefix("git+")
        self._copy = cache / digest(self._url, settings.branch)
        self._prefix = settings.folder and f"{settings.folder}/"
        self._object_format = "sha1"

    def list(self, paths: Collection[str] = ()) -> Listing:
        try:
            with as_os_error(self._settings), locked(self._copy.parent):
                self._fetch()
                tree = self._tree("")
        except OSError as error:
            return Listing(unlisted={"": str(error)})
        listing = Listing(missing=bool(self._prefix) and not tree)
        for path, blob in tree.items():
            if (shown := os.fsencode(path).decode(errors="backslashreplace")) != path:
                listing.unlisted[shown] = "its name is not UTF-8; rename it"
            elif blob.mode in _NOT_FILES and not is_sidecar(path):  # A linked sidecar hides its document.
                listing.skipped[path] = _NOT_FILES[blob.mode]
            else:
                listing.add(self._settings, path, Entry(blob.size, blob.id))
        return listing

    def has(self, path: str) -> bool:
        try:
            return self._find(path) is not None
        except OSError:
            return True  # In doubt, the document stays closed.

    def listing_key_of(self, path: str, data: bytes) -> str:
        blob = b"blob %d\0" % len(data) + data
        return hashlib.new(self._object_format, blob, usedforsecurity=False).hexdigest()

    def read(self, path: str, limit: int) -> bytes:
        if not (blob := self._find(path)):
            raise FileNotFoundError("it has been removed")
        if blob.mode in _NOT_FILES:
            raise OSError(f"it is a {_NOT_FILES[blob.mode]}")
        self._object_format = _object_format(blob.id)
        with as_os_error(self._settings):
            return self._git(self._copy, "cat-file", "blob", blob.id, limit=limit)

    def _find(self, path: str) -> _Blob | None:
        """Looks a path up in the newest commit that any process has fetched. Fetches if there is no copy."""
        with suppress(OSError):
            return self._tree(path).get(path)
        with as_os_error(self._settings), locked(self._copy.parent):
            self._fetch()
            return self._tree(path).get(path)

    def _tree(self, path: str) -> dict[str, _Blob]:
        place, tree = self._prefix + path or ".", {}
        lines = self._git(self._copy, "ls-tree", "-rlz", "--full-tree", _REF, "--", place)
        for line in os.fsdecode(lines).split("\0")[:-1]:
            facts, _, name = line.partition("\t")
            mode, _, id, size = facts.split()
            tree[name.removeprefix(self._prefix)] = _Blob(mode, id, 0 if size == "-" else int(size))
        return tree

    def _fetch(self) -> None:
        """Updates the local copy. One that is damaged, or that a killed git left locked, is replaced."""
        branch = f"refs/heads/{self._settings.branch}" if self._settings.branch else "HEAD"
        remote = (_ANY_OWNER, "--", self._url) if self._url.startswith("file:") else ("--", self._url)
        fetch = ("fetch", "-q", "--depth=1", "--no-tags", *remote, f"+{branch}:{_REF}")
        account = self._account()
        with suppress(OSError):
            self._git(self._copy, *fetch, account=account)
            self._git(self._copy, "fsck", "--connectivity-only", "--no-dangling")
            return
        new = self._copy.with_name("new")
        shutil.rmtree(new, ignore_errors=True)
        head = self._git(new, "ls-remote", *remote, branch, account=account).partition(b"\t")[0].decode()
        self._git(new, "init", "-q", "--bare", "--template=", f"--object-format={_object_format(head)}")
        self._git(new, *fetch, account=account)
        for old in set(new.parent.iterdir()) - {new}:
            shutil.rmtree(old, ignore_errors=True)
        new.rename(self._copy)

    def _account(self) -> Login | None:
        """Returns the user and password. If the source has only a user, asks git's credential helpers."""
        account = login(self._settings)
        if not account or account[1] or not self._url.startswith("http"):
            return account
        url = self._url.replace("://", f"://{quote(account[0], safe='')}@", 1)
        try:
            answer = self._git(self._copy, "credential", "fill", stdin=f"url={url}\n".encode())
        except OSError:
            return account  # No helper knows it. The name may be a token, which needs no password.
        fields = dict(line.split("=", 1) for line in os.fsdecode(answer).split("\n") if line)
        return fields["username"], fields["password"]

    def _git(
        self, copy: Path, *arguments: str, account: Login | None = None, stdin: bytes = b"", limit: int = -1
    ) -> bytes:
        if not shutil.which("git"):
            raise OSError("the git program is not installed")
        environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        config = ["-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false"]
        if account:
            # The user's own credential helpers would store the password, so they are turned off.
            # Ours gives it to this host alone, wherever the host redirects.
            site = "://".join(urlsplit(self._url)[:2])
            config += ["-c", "credential.helper=", "-c", f"credential.{site}.helper={_HELPER}"]
            environment |= {"SOURCE_USER": account[0], "SOURCE_PASSWORD": account[1]}
        seconds = checked_options(GitOptions, self._settings).timeout_seconds
        with (
            tempfile.TemporaryFile() as output,
            subprocess.Popen(
                ["git", f"--git-dir={copy}", *config, *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.PIPE,
                env=environment | _ENVIRONMENT,
                start_new_session=True,  # With no terminal, ssh cannot prompt for a password.
            ) as git,
        ):
            try:
                errors = git.communicate(stdin, timeout=seconds)[1]
            except subprocess.TimeoutExpired:
                raise OSError(f"git took over {seconds:g} seconds") from None
            finally:
                if git.poll() is None:
                    os.killpg(git.pid, signal.SIGKILL)
            if git.returncode:
                raise OSError(errors.decode(errors="replace") or "git failed")
            output.seek(0)
            return output.read(limit)


def _object_format(object_id: str) -> str:
    return "sha256" if len(object_id) == 64 else "sha1"
