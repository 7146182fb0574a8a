"""Approximate search, on request."""
