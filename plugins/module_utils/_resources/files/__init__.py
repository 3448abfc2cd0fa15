"""Managed files and symlinks outside home directories."""
