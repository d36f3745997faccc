"""Reads web pages. site.py is the SourceReader."""
