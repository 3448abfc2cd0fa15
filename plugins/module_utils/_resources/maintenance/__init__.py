"""Drains a host for an upgrade, and verifies it afterwards."""
