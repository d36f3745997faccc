"""Search a Ragline index with a LlamaIndex retriever.

pip install llama-index-vector-stores-qdrant sentence-transformers
python with_llamaindex.py "How many days of leave do I get?" --principal group:hr
"""

import asyncio
from collections.abc import Callable

from common import SEARCH_PARAMS, Index, Payload, main
from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.retrievers import BaseRetriever
from llama_index.vector_stores.qdrant import QdrantVectorStore
from qdrant_client import models


class QueryEmbedding(BaseEmbedding):
    """Not HuggingFaceEmbedding, which replaces an empty query prompt with its own for some models."""

    embed: Callable[[str], list[float]]

    def _get_query_embedding(self, query: str) -> list[float]:
        return self.embed(query)

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return await asyncio.to_thread(self.embed, query)

    def _get_text_embedding(self, text: str) -> list[float]:
        raise TypeError("Only Ragline writes to this index.")


def retriever(index: Index, where: models.Filter, chunks: int) -> BaseRetriever:
    store = QdrantVectorStore(index.alias, index.client, dense_vector_name="dense", text_key="parent_text")
    return VectorStoreIndex.from_vector_store(store, QueryEmbedding(embed=index.embed_query)).as_retriever(
        similarity_top_k=chunks, vector_store_kwargs={"qdrant_filters": where, "search_params": SEARCH_PARAMS}
    )


def search(index: Index, query: str, where: models.Filter, chunks: int) -> list[Payload]:
    nodes = retriever(index, where, chunks).retrieve(query)
    return [node.metadata | {"parent_text": node.text} for node in nodes]


if __name__ == "__main__":
    main(search)
