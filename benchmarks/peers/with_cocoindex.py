"""CocoIndex with memoised files and embeddings, and SQLite. Arguments: MODEL DTYPE DOCS STATE."""

import asyncio
import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cocoindex as coco
import readers
from cocoindex.connectors import localfs, sqlite
from cocoindex.ops.sentence_transformers import SentenceTransformerEmbedder
from cocoindex.ops.text import RecursiveSplitter
from cocoindex.resources.chunk import Chunk
from cocoindex.resources.id import IdGenerator

MODEL, DTYPE, DOCS, STATE = sys.argv[1:]
DB = coco.ContextKey[sqlite.ManagedConnection]("db")
EMBEDDER = coco.ContextKey[SentenceTransformerEmbedder]("embedder", detect_change=True)
SPLITTER = RecursiveSplitter()
CHUNK_BYTES = 1200  # About 300 tokens.


class Embedder(SentenceTransformerEmbedder):
    """The stock embedder takes no dtype. Like it, this one imports nothing until a text needs it."""

    @functools.cached_property
    def _in_dtype(self) -> Any:
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(MODEL, model_kwargs={"dtype": DTYPE})

    def _get_model(self) -> Any:
        with self._lock:
            return self._in_dtype


@dataclass
class Row:
    id: int
    path: str
    text: str
    embedding: bytes  # float32, as sqlite-vec reads it. Not every Python can load that extension.


@coco.lifespan
def lifespan(builder: coco.EnvironmentBuilder) -> Iterator[None]:
    builder.settings.db_path = Path(STATE, "cocoindex")
    builder.provide_with(DB, sqlite.managed_connection(Path(STATE, "vectors.db"), load_vec=False))
    builder.provide(EMBEDDER, Embedder(MODEL))
    yield


@coco.fn
async def index_chunk(chunk: Chunk, path: str, ids: IdGenerator, table: sqlite.TableTarget[Row]) -> None:
    vector = await coco.use_context(EMBEDDER).embed(chunk.text)
    table.declare_row(
        row=Row(await ids.next_id(chunk.text), path, chunk.text, vector.astype("<f4").tobytes())
    )


@coco.fn(memo=True)
async def index_file(file: localfs.File, table: sqlite.TableTarget[Row]) -> None:
    path = file.file_path.resolve()
    text = await (file.read_text() if path.suffix == ".md" else asyncio.to_thread(readers.cocoindex, path))
    language = None if path.suffix == ".pdf" else "markdown"
    chunks = SPLITTER.split(text, CHUNK_BYTES, chunk_overlap=0, language=language)
    await coco.map(index_chunk, chunks, path.name, IdGenerator(), table)


@coco.fn
async def index_folder(docs: Path) -> None:
    table = await sqlite.mount_table_target(DB, "docs", await sqlite.TableSchema.from_class(Row, ["id"]))
    await coco.mount_each(index_file, localfs.walk_dir(docs, recursive=True).items(), table)


def main() -> None:
    first = not Path(STATE).exists()
    Path(STATE).mkdir(exist_ok=True)
    with coco.runtime():
        coco.App(coco.AppConfig(name="docs"), index_folder, docs=Path(DOCS)).update_blocking()
    if first:
        with (
            sqlite.managed_connection(Path(STATE, "vectors.db"), load_vec=False) as db,
            db.readonly() as reading,
        ):
            query = "SELECT count(DISTINCT path), sum(length(CAST(text AS BLOB))) FROM docs"
            print(*reading.execute(query).fetchone())


if __name__ == "__main__":
    main()
