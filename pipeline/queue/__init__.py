"""The durable queue: `intake` accepts events and pushes, and `worker` works them off."""
