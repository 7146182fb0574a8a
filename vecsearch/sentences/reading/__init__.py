"""Sentences -> the rows of their words."""
