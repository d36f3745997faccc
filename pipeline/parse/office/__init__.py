"""Parsers for word processors' files, workbooks, presentations and e-books."""
