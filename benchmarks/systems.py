"""Ragline and its peers as commands. Each syncs the folder `docs` of the folder that it runs in."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import RAGLINE, ROOT, Measured, chunks_of, measure
from ragline.schemas.settings import EmbeddingSettings

MODEL = EmbeddingSettings().model
PEERS = ("LlamaIndex", "CocoIndex", "LangChain")
_SCRIPTS = Path(__file__).with_name("peers")
_NO_TELEMETRY = {
    "COCOINDEX_DISABLE_USAGE_TRACKING": "1",
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGSMITH_TRACING": "false",
    "ORT_DISABLE_TELEMETRY": "1",
    "SCARF_NO_ANALYTICS": "true",
}
_OFFLINE = _NO_TELEMETRY | {"HF_HUB_OFFLINE": "1"}  # Or every start would ask the hub for a newer model.


class Systems(NamedTuple):
    python: Path | None  # The peers'.
    dtype: str
    limit: float
    peers: Sequence[str] = PEERS

    @property
    def names(self) -> tuple[str, ...]:
        return ("Ragline", *self.peers) if self.python else ("Ragline",)

    def sync(self, name: str, folder: Path) -> Measured:
        if name == "Ragline":
            return measure([*RAGLINE, "sync", "docs"], folder, limit=self.limit)
        assert self.python
        command = [self.python, _SCRIPTS / f"with_{name.lower()}.py", MODEL, self.dtype, "docs", "state"]
        return measure(command, folder, env=_OFFLINE, limit=self.limit)


def indexed(name: str, folder: Path, first: Measured) -> tuple[int, int]:
    """The files and the bytes of chunk text of a first sync. A peer prints them as its last line."""
    if name == "Ragline":
        files = json.loads(measure([*RAGLINE, "status", "--json"], folder).output)["documents"]
        return files, sum(len(chunk.text.encode()) for chunk in chunks_of(folder))
    files, size = map(int, first.output.split()[-2:])
    return files, size


def text_sizes(python: Path, peer: str, files: list[Path]) -> list[int]:
    """The bytes of text that the peer's readers get from each file."""
    output = measure([python, _SCRIPTS / "readers.py", peer, *files], ROOT, env=_OFFLINE, limit=300).output
    return json.loads(output.splitlines()[-1])


def faster_dtype(python: Path) -> str:
    """This also fetches the model for the peers."""
    return measure([python, _SCRIPTS / "faster_dtype.py", MODEL], ROOT, env=_NO_TELEMETRY).output.split()[-1]
