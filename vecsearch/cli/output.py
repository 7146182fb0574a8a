"""Where a command's results go. Text from users' files passes `printable` on its way to the terminal."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from vecsearch.errors import FileError, InputError
from vecsearch.text.printable import printable

_PROGRESS_DELAY = 0.4


def check_writable(output: str) -> None:
    """Find a mistyped output now, not after an hour of work."""
    path = Path(output)
    if path.is_dir():
        raise InputError(f"{output} is a folder. Name the file to write.")
    if (path.is_file() or not path.exists()) and not os.access(path.resolve().parent, os.W_OK):
        raise FileError(f"Cannot write {output}: its folder is missing or read-only")


def note(message: str) -> None:
    """Write a message to standard error."""
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)  # noqa: T201


def say(line: str = "") -> None:
    """Write a line of results."""
    click.echo(printable(line))


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    """Write one JSON object a line."""
    click.echo("".join(json.dumps(record, allow_nan=False) + "\n" for record in records), nl=False)


def print_table(header: Sequence[str], *groups: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """Write groups of rows as one table. Columns after the first `text_columns` are aligned right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, title in enumerate(header):
        table.add_column(
            Text(printable(title)), justify="left" if number < text_columns else "right", overflow="fold"
        )
    for group in groups:
        for row in group:
            table.add_row(*(Text(printable(cell)) for cell in row))
        table.add_section()
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as capture:
        console.print(table)
    click.echo(capture.get(), nl=False)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None] | None]:
    """A `progress` callback for the library. The bar appears on a terminal, once the job proves long."""
    if not sys.stderr.isatty():
        yield None
        return
    started, lock = time.monotonic(), threading.Lock()
    bar: Any = None
    with ExitStack() as stack:

        def update(done: int, total: int) -> None:
            nonlocal bar
            if time.monotonic() - started < _PROGRESS_DELAY:
                return
            with lock:
                if bar is None:
                    from rich.console import Console
                    from rich.markup import escape
                    from rich.progress import Progress

                    display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
                    bar = stack.enter_context(display)
                    bar.add_task(escape(printable(description)))
                bar.update(bar.task_ids[0], completed=done, total=total or None)

        yield update
