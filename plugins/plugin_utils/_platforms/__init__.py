"""Describes the differences between the supported operating systems."""
