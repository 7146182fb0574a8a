"""Measuring speed beside peers: the harness of `vecsearch bench` and of the scripts in bench/."""
