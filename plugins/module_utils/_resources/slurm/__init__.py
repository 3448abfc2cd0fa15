"""Configures Slurm and munge on one host."""
