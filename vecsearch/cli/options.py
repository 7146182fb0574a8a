"""Options that several commands share, under one name and with one meaning."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vecsearch.cli.output import note, progress_bar
from vecsearch.errors import InputError, VecsearchError

if TYPE_CHECKING:
    from vecsearch.formats.matrix_files.choice import MatrixFile
    from vecsearch.index.vectors import VectorIndex
    from vecsearch.index.words import Index

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

SAMPLE_NOTE = (
    "These are the bundled sample vectors: scores on them do not compare with published ones. "
    "Pass your own with --vectors PATH."
)


@dataclass(frozen=True)
class Source:
    """Vectors named on the command line, with the keywords of `vecsearch.load`. No path is the sample."""

    path: str | None
    keywords: dict[str, Any]

    def load(self) -> "Index":
        from vecsearch.index.loading import load

        if self.path is None:
            note(SAMPLE_NOTE)
        with progress_bar(f"Reading {self.path}") as progress:
            return load(self.path, progress=progress, **self.keywords)

    @property
    def asks_for_words(self) -> bool:
        """Whether it is the sample, or has an option that only word vectors take."""
        given = (self.keywords[name] for name in ("word_list", "documents", "allow_pickle"))
        return self.path is None or any(given) or self.keywords["encoding"] != "utf-8"

    def words_if_any(self) -> "Index | None":
        """Word vectors as such, or None for any other matrix."""
        from vecsearch.formats.matrix_files import kinds
        from vecsearch.formats.npy import WordlessError

        if self.path is None or self.asks_for_words:
            return self.load()
        is_piped = kinds.is_piped(self.path)
        if self.path == "-" or (not is_piped and kinds.has_other_columns(self.path)):
            return None
        try:
            return self.load()
        except VecsearchError as error:
            if is_piped:  # It is used up.
                raise InputError(f'{error}\nTo pipe any other matrix, name it "-".') from None
            if isinstance(error, WordlessError) or kinds.kind_of(self.path)[0] == kinds.TABLE:
                return None
            raise


def read_matrix(
    path: str, ids: str | None = None, query_width: int | None = None, limit: int | None = None
) -> "MatrixFile":
    from vecsearch.formats import matrix_files

    with progress_bar(f"Reading {path}") as progress:
        return matrix_files.read(path, ids, progress, query_width, limit=limit)


def load_items(
    path: str, metric: str | None, ids: str | None, threads: int | None, limit: int | None = None
) -> "VectorIndex":
    from vecsearch.index.inputs import metric_for_file
    from vecsearch.index.vectors import VectorIndex

    if limit is None:
        with progress_bar(f"Reading {path}") as progress:
            return VectorIndex.load(path, metric, ids, threads=threads, progress=progress)
    vectors, own_ids, own_metric = read_matrix(path, ids, limit=limit)
    return VectorIndex(vectors, metric_for_file(metric, own_metric), own_ids, threads=threads)


def stacked(*options: Decorator) -> Decorator:
    """One decorator for all these, which the help lists in this order."""
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def count_option(name: str, text: str, default: int | None = None, least: int = 1) -> Decorator:
    """An option that takes a whole number."""
    return click.option(
        name, type=click.IntRange(least), default=default, show_default=True, metavar="N", help=text
    )


def choice_option(name: str, text: str, *choices: str) -> Decorator:
    """An option that takes one of `choices`, by default the first."""
    kind = click.Choice(choices, case_sensitive=False)
    return click.option(name, type=kind, default=choices[0], show_default=True, help=text)


threads_option = count_option("--threads", "Threads to use.  [default: all processors]")
matrix_options = stacked(
    click.option(
        "--metric",
        type=click.Choice(["cosine", "dot", "l2"], case_sensitive=False),
        help="How to score.  [default: the file's own, or cosine]",
    ),
    click.option(
        "--ids", metavar="FILE_OR_COLUMN", help="The items' ids: a column or an array, or a file of them."
    ),
)
_LOAD_OPTIONS = {
    "limit": count_option("--limit", "Read only the first N words."),
    "threads": threads_option,
    "allow_pickle": click.option(
        "--allow-pickle", is_flag=True, help="Read gensim's own files, which can run code."
    ),
    "documents": click.option("--documents", is_flag=True, help="Read a Doc2Vec model's document vectors."),
    "word_list": click.option(
        "--word-list", metavar="FILE", help="The words of a bare matrix.  [default: NAME.words.txt]"
    ),
    "vectors_encoding": click.option(
        "--vectors-encoding",
        default="utf-8",
        metavar="NAME",
        show_default=True,
        help="Their words' encoding.",
    ),
}


def _with_vectors(command: Command, many: bool) -> Command:
    @functools.wraps(command)
    def gather(vectors: tuple[str, ...], **given: Any) -> None:
        # A command's own --encoding is that of test sets and corpora.
        keywords = {name.removeprefix("vectors_"): given.pop(name) for name in _LOAD_OPTIONS}
        sources = [Source(path, keywords) for path in vectors or [None]]
        if many:
            command(sources=sources, **given)
        elif len(sources) > 1:
            raise click.UsageError("This command takes --vectors once.")
        else:
            command(source=sources[0], **given)

    text = "The vectors: a file or a name." + " Repeat it to compare models." * many + "  [default: a sample]"
    option = click.option("-v", "--vectors", multiple=True, metavar="PATH", help=text)
    return stacked(option, *_LOAD_OPTIONS.values())(gather)


def vectors_option(command: Command) -> Command:
    """Add `-v` and the options for reading it. The command gets `source: Source`."""
    return _with_vectors(command, many=False)


def many_vectors_option(command: Command) -> Command:
    """The same with a repeatable `-v`. The command gets `sources: list[Source]`."""
    return _with_vectors(command, many=True)


def _count_or_all(ctx: click.Context, parameter: click.Parameter, value: str) -> int | None:
    if value == "all":
        return None
    if not value.isdecimal() or int(value) < 1:
        raise click.BadParameter(f"give a number of words or 'all', not {value!r}")
    return int(value)


def restrict_vocab_option(default: str) -> Decorator:
    return click.option(
        "--restrict-vocab",
        default=default,
        show_default=True,
        metavar="N|all",
        callback=_count_or_all,
        help="Use only the first N words.",
    )


def engine_option(*more: str) -> Decorator:
    return choice_option("--engine", "How to search.", "auto", "screen", "faiss", "gpu", *more)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
encoding_option = click.option(
    "--encoding", default="utf-8", show_default=True, help="The encoding of text input."
)


def refuse_overwrite(output: str | Path, *inputs: str | Path | None) -> None:
    """Stop a command whose output is one of its inputs, under any name, or a file that one of them needs."""
    if not os.path.exists(output):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return
    from vecsearch.formats.sources import is_input

    if is_input(output, *inputs, click.get_current_context().params.get("word_list")):
        raise InputError(f"{output} is an input of this command. Choose another output file.")


def note_misleading_name(output: str | Path) -> None:
    """Say so if a saved index is about to get the name of another format."""
    if Path(output).suffix.lower() in (".txt", ".vec", ".bin", ".npy", ".faiss", ".gz"):
        note(f"{output} will be a saved index, despite its name. vecsearch export writes other formats.")
