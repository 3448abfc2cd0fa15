"""The slow tests reuse the fixtures of the integration tests, and download several gigabytes."""

from tests.integration.conftest import prefix, run_command, run_with_modules, shared_directory, write_inventory

__all__ = ["prefix", "run_command", "run_with_modules", "shared_directory", "write_inventory"]
