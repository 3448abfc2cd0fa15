"""Contains the solvers, which turn a lock request into a solution."""
