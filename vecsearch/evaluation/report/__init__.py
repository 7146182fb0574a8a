"""Many models on many sets: running them, and their results as tables, a page and a file of predictions."""
