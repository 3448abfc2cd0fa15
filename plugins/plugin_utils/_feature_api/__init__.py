"""The feature protocol, and the values and helpers that the planner provides to features."""
