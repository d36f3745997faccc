"""Read-only views of the knowledge base: status, health, browsing and inspection."""
