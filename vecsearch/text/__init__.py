"""Bytes -> lines, and lines -> words."""
