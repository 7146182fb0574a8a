"""The `vecsearch` command: its list of subcommands, and how errors end it."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from vecsearch.cli.output import note
from vecsearch.errors import VecsearchError

# Command -> its module in this package. Those modules import the library inside their commands, so that
# `--help` needs neither NumPy nor FAISS.
COMMANDS = {
    "analogies": "scores.analogies",
    "pairs": "scores.pairs",
    "sts": "scores.sts",
    "report": "scores.report",
    "search": "search",
    "nearest": "query",
    "analogy": "query",
    "encode": "sentences",
    "find": "sentences",
    "index": "storage",
    "info": "storage",
    "export": "storage",
    "train": "train",
    "plot": "explore",
    "axis": "explore",
    "bench": "bench",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"vecsearch.cli.{COMMANDS[cmd_name]}"), cmd_name)
        return command

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _plain_endings():  # --help and --version print from here.
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> None:
        logger, handler = logging.getLogger("vecsearch"), _Notes()
        level = logger.level
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            with _plain_endings():
                super().invoke(ctx)
                sys.stdout.flush()
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)


@contextmanager
def _plain_endings() -> Iterator[None]:
    """End with one message and a status, not a traceback. SIGTERM unwinds, so that temporary files are removed."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except VecsearchError as error:
        note(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        note("Error: out of memory. --limit reads only the first words of a file of vectors.")
        sys.exit(2)
    except OSError as error:  # Errors about named files are ours, so this one is nearly always the output's.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
        if isinstance(error, BrokenPipeError):
            sys.exit(0)
        note(f"Error: Cannot use {error.filename or 'standard input or output'}: {error.strerror or error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, before)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="vecsearch")
def main() -> None:
    """Fast, exact search and evaluation for word vectors and other embeddings."""
