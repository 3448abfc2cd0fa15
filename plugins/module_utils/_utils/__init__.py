"""Helpers for files, processes, HTTP and formats, with no knowledge of resources."""
