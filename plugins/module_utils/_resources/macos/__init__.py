"""Installs the CUDA stack on a legacy Mac."""
