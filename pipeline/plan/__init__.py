"""Finds what has changed, by comparing a source's listing with the ledger."""
