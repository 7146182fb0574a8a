"""Matrices -> top k. Sees no strings. `planner.search` is the way in."""
