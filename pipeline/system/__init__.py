"""What Ragline needs of the machine: child processes, locks, retries and its size."""
