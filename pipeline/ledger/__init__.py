"""The ledger: the SQL database that records all of our state. The index can be restored from it."""
