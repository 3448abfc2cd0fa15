"""Contains the compatibility tables in data/, their row types and their lookups."""
