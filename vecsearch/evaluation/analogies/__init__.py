"""Answering analogy questions, and counting the right answers."""
