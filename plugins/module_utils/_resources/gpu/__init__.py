"""Configures MIG layouts, power limits and the CDI spec."""
