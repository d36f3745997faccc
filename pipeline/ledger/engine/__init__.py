"""The database under the ledger: connections, locks, and SQLite's file."""
