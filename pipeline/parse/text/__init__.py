"""Parsers for files that are text: Markdown, source code, CSV, JSON and the like."""
