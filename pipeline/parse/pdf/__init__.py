"""The parser for PDF."""
