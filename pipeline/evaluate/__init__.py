"""Scores retrieval on a golden set of questions."""
