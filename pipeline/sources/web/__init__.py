"""The connector for web pages."""
