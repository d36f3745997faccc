"""LangChain's indexing API with cached embeddings and local Qdrant. Arguments: MODEL DTYPE DOCS STATE."""

import sys
from pathlib import Path

import readers
from langchain_classic.embeddings import CacheBackedEmbeddings
from langchain_classic.indexes import SQLRecordManager
from langchain_classic.storage import LocalFileStore
from langchain_core.indexing import index
from langchain_huggingface import HuggingFaceEmbeddings
from langchain_qdrant import QdrantVectorStore
from langchain_text_splitters import RecursiveCharacterTextSplitter
from qdrant_client import QdrantClient, models


def main(model: str, dtype: str, docs: str, state: str) -> None:
    embeddings = CacheBackedEmbeddings.from_bytes_store(
        HuggingFaceEmbeddings(model_name=model, model_kwargs={"model_kwargs": {"dtype": dtype}}),
        LocalFileStore(f"{state}/cache"),
        key_encoder="sha256",
    )
    client = QdrantClient(path=f"{state}/qdrant")
    if not client.collection_exists("docs"):
        size = len(embeddings.embed_query("size"))
        client.create_collection("docs", models.VectorParams(size=size, distance=models.Distance.COSINE))
    records = SQLRecordManager("docs", db_url=f"sqlite:///{state}/records.db")
    records.create_schema()
    documents = [document for file in Path(docs).iterdir() for document in readers.langchain(file)]
    chunks = RecursiveCharacterTextSplitter(chunk_size=1000, chunk_overlap=200).split_documents(documents)
    store = QdrantVectorStore(client, "docs", embeddings)
    index(chunks, records, store, cleanup="full", source_id_key="source")
    client.close()
    print(
        len({chunk.metadata["source"] for chunk in chunks}),
        sum(len(chunk.page_content.encode()) for chunk in chunks),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
