"""Manages OS packages and repositories through apt and dnf."""
