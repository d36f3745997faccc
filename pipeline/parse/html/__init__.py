"""The parser for HTML."""
