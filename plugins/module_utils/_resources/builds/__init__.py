"""Wheels that are compiled from source."""
