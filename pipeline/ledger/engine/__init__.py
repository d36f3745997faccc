"""The database under the ledger: connections, locks, and the backup and repair of SQLite's file."""
