"""Answers about the knowledge base that change nothing in it."""
