"""Defines the variables that all features share, and the base types of their configuration models."""
