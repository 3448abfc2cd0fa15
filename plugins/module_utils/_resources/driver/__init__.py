"""Manages the NVIDIA driver and its kernel modules."""
