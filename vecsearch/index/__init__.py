"""The public indexes. They check callers' input, and turn ids and words into rows and back."""
