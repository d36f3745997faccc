"""Reads the text in pictures and scans."""
