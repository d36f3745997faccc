"""Turns text into vectors: dense ones through embedder.py, and sparse ones through bm25.py."""
