"""`ragline serve`: the HTTP API, and the worker behind it."""
