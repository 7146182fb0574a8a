"""The Numba scan, which rules out nearly every row from compact codes."""
