"""The commands that score vectors on test sets."""
