"""Test sets' files -> questions and pairs."""
