"""Conda prefixes and virtual environments that are built from a lock file."""
