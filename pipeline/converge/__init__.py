"""Makes a generation hold what the ledger says. `stages` shows a document's trip."""
