"""Test sets, scoring and the comparison of models."""
