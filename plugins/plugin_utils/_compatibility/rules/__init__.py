"""Contains the compatibility rules, by subject."""
