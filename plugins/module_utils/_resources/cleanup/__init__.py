"""Removal of generations, toolkits and images that no host uses."""
