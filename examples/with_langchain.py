"""Search a Ragline index with a LangChain retriever.

pip install langchain-qdrant sentence-transformers
python with_langchain.py "How many days of leave do I get?" --principal group:hr
"""

from dataclasses import dataclass
from typing import Any

from common import SEARCH_PARAMS, Index, Payload, main
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.retrievers import BaseRetriever
from langchain_qdrant import QdrantVectorStore
from qdrant_client import models


@dataclass
class QueryEmbeddings(Embeddings):
    index: Index

    def embed_query(self, text: str) -> list[float]:
        return self.index.embed_query(text)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        raise TypeError("Only Ragline writes to this index.")


class ParentStore(QdrantVectorStore):
    """QdrantVectorStore takes a Document's metadata from one nested key. Ragline's payload is flat."""

    @classmethod
    def _document_from_point(cls, scored_point: Any, *_: Any, **__: Any) -> Document:
        payload = scored_point.payload
        metadata = {key: payload[key] for key in ("source", "path", "title", "page", "parent_id")}
        return Document(payload["parent_text"], id=str(scored_point.id), metadata=metadata)


def retriever(index: Index, where: models.Filter, chunks: int) -> BaseRetriever:
    store = ParentStore(
        index.client,
        index.alias,
        QueryEmbeddings(index),
        vector_name="dense",
        validate_collection_config=False,  # It embeds a document. `where` checks the version instead.
    )
    return store.as_retriever(search_kwargs={"filter": where, "k": chunks, "search_params": SEARCH_PARAMS})


def search(index: Index, query: str, where: models.Filter, chunks: int) -> list[Payload]:
    documents = retriever(index, where, chunks).invoke(query)
    return [document.metadata | {"parent_text": document.page_content} for document in documents]


if __name__ == "__main__":
    main(search)
