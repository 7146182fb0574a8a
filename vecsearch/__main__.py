"""`python -m vecsearch`."""

from vecsearch.cli.main import main

main()
