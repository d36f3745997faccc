"""The schema of the first release, where migrations start. A new ledger is created from tables.py."""

revision = "0002"
down_revision = None
