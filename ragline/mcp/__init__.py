"""The MCP server: search and reading, as tools for an agent."""
