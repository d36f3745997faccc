"""Child processes, locks, retries, and the machine's cores and memory."""
