"""The `vecsearch` command: its list of subcommands, and how errors end it."""

import logging
import os
import sys
from importlib import import_module

import click

from vecsearch.cli.output import note
from vecsearch.errors import VecsearchError

# Command -> its module in this package. Those modules import the library inside their commands, so that
# `--help` needs neither NumPy nor FAISS.
COMMANDS = {
    "analogies": "analogies",
    "pairs": "pairs",
    "sts": "sts",
    "report": "report",
    "nearest": "query",
    "analogy": "query",
    "encode": "sentences",
    "find": "sentences",
    "index": "storage",
    "info": "storage",
    "export": "storage",
    "train": "train",
    "plot": "meaning",
    "axis": "meaning",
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

    def invoke(self, ctx: click.Context) -> None:
        logger, handler = logging.getLogger("vecsearch"), _Notes()
        level = logger.level
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except VecsearchError as error:
            note(f"Error: {error}")
            ctx.exit(2)
        except MemoryError:
            note("Error: out of memory. --limit reads only the first words of a file of vectors.")
            ctx.exit(2)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
        except KeyboardInterrupt:
            ctx.exit(130)
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="vecsearch")
def main() -> None:
    """Fast, exact search and evaluation for word vectors."""
