"""LlamaIndex's IngestionPipeline with a docstore and local Qdrant. Arguments: MODEL DTYPE DOCS STATE."""

import sys
from pathlib import Path

import readers
from llama_index.core.ingestion import DocstoreStrategy, IngestionPipeline
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.embeddings.huggingface import HuggingFaceEmbedding
from llama_index.vector_stores.qdrant import QdrantVectorStore
from qdrant_client import QdrantClient


def main(model: str, dtype: str, docs: str, state: str) -> None:
    client = QdrantClient(path=f"{state}/qdrant")
    pipeline = IngestionPipeline(
        transformations=[
            SentenceSplitter(chunk_size=300, chunk_overlap=0),
            HuggingFaceEmbedding(model, model_kwargs={"dtype": dtype}),
        ],
        docstore=SimpleDocumentStore(),
        docstore_strategy=DocstoreStrategy.UPSERTS_AND_DELETE,
        vector_store=QdrantVectorStore("docs", client=client),
    )
    if Path(state, "pipeline").exists():
        pipeline.load(f"{state}/pipeline")
    documents = readers.llamaindex(sorted(Path(docs).iterdir()))
    for document in documents:  # Metadata is not embedded. That of a slide can be longer than a chunk.
        document.excluded_embed_metadata_keys = document.excluded_llm_metadata_keys = list(document.metadata)
    nodes = pipeline.run(documents=documents)
    pipeline.persist(f"{state}/pipeline")
    client.close()
    print(len({node.metadata["file_path"] for node in nodes}), sum(len(node.text.encode()) for node in nodes))


if __name__ == "__main__":
    main(*sys.argv[1:])
