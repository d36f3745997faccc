"""The durable queue: `intake` accepts events and pushes, and `worker` runs their jobs."""
