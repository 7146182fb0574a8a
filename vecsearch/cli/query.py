"""`vecsearch nearest` and `vecsearch analogy`."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from vecsearch.cli.options import (
    Source,
    choice_option,
    count_option,
    encoding_option,
    engine_option,
    json_option,
    restrict_vocab_option,
    stacked,
    vectors_option,
)
from vecsearch.cli.output import note, print_json, print_table, progress_bar
from vecsearch.errors import InputError, VecsearchError
from vecsearch.text.lines import line_blocks, name_of
from vecsearch.text.printable import printable

if TYPE_CHECKING:
    from vecsearch.index.neighbours import Neighbours
    from vecsearch.index.words import Index

Words: TypeAlias = tuple[str, ...]
Batch: TypeAlias = dict[int, Words]
"""Each query's words, by its line in the file or its place among the arguments."""

_BATCH_QUERIES = 4096
_BATCH_RESULTS = 2**20
_RESULTS_OF_A_THRESHOLD = 4096
_LONGEST_LINE = 2**20

_search_options = stacked(
    click.option("-f", "--file", metavar="PATH", help="Read the queries from this file, one a line."),
    click.option(
        "--threshold", type=float, metavar="SCORE", help="Every word that scores this well, up to -k of them."
    ),
    restrict_vocab_option("all"),
    click.option("--candidates", metavar="PATH", help="Answer only with the words in this file, one a line."),
    click.option("--exclude", multiple=True, metavar="WORD", help="Never answer with this word. Repeatable."),
    click.option("--exclude-file", metavar="PATH", help="Never answer with the words in this file."),
    choice_option("--metric", "dot and l2 keep the vectors' original lengths.", "cosine", "dot", "l2"),
    choice_option("--unknown", "What to do about a word or a candidate with no vector.", "error", "skip"),
    engine_option("hnsw", "ivf"),
    encoding_option,
    json_option,
    vectors_option,
)


@click.command()
@click.argument("words", nargs=-1, metavar="[WORD]...")
@count_option("-k", "Neighbours for each word.  [default: 10]")
@click.option("--plus", multiple=True, metavar="WORD", help="Add this word to each query. Repeatable.")
@click.option("--minus", multiple=True, metavar="WORD", help="Subtract this word. Repeatable.")
@click.option(
    "--weighted",
    multiple=True,
    type=(str, float),
    metavar="WORD WEIGHT",
    help="Add this word, times a weight.",
)
@_search_options
def nearest(plus: Words, minus: Words, weighted: tuple[tuple[str, float], ...], **given: Any) -> None:
    """Find the nearest words to each WORD.

    With no WORD, or just "-", the words come from --file or standard input, one a line.
    """

    def ask(index: "Index", queries: list[Words], **options: Any) -> "Neighbours":
        if not (plus or minus or weighted):
            return index.nearest([word for (word,) in queries], **options)
        sums: list[list[Any]] = [[*query, *plus, *weighted] for query in queries]
        return index.combine(sums, [minus] * len(queries), **options)

    _answer(ask, 1, **given)


@click.command()
@click.argument("words", nargs=-1, metavar="[A B C]...")
@count_option("-k", "Answers for each question.  [default: 1]")
@choice_option("--method", "Add the three cosines, or multiply them.", "3cosadd", "3cosmul")
@_search_options
def analogy(**given: Any) -> None:
    """Answer "A is to B as C is to ?".

    With no words, or just "-", the questions come from --file or standard input, three words a line.
    """
    from vecsearch.index.words import Index

    _answer(Index.analogy, 3, **given)


def _answer(
    ask: Callable[..., "Neighbours"],
    width: int,
    *,
    words: Words,
    source: Source,
    file: str | None,
    candidates: str | None,
    exclude: Words,
    exclude_file: str | None,
    encoding: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Answer and print one batch after another. `options` are the keywords of the Python calls."""
    path = _input_path(words, width, file)
    if [path, candidates, exclude_file].count("-") > 1:
        raise click.UsageError("Standard input can supply only one of the queries and the lists of words.")
    if candidates is not None:
        options["candidates"] = _read_words(candidates, encoding)
    if exclude_file is not None:
        exclude += _read_words(exclude_file, encoding)
    index = source.load()
    if path is None:
        batches: Iterable[Batch] = [{at: words[at : at + width] for at in range(0, len(words), width)}]
    else:
        batches = _batches(path, encoding, width, batch_size(options["k"], options["threshold"]))
    done = skipped = 0
    with nullcontext() if sys.stdout.isatty() else progress_bar("Searching") as progress:
        for batch in batches:
            try:
                found = ask(index, list(batch.values()), exclude=exclude or None, **options)
            except VecsearchError:
                if path is not None and options["unknown"] == "error":
                    _blame_a_line(index, batch, path)
                raise
            if as_json:
                print_json(_records(batch, found))
            else:
                _print_rows(found)
            done, skipped = done + len(batch), skipped + len(found.skipped)
            if progress is not None:
                progress(done, 0)
    if skipped:
        note(f"Skipped {skipped:,} of {done:,} queries, for a word with no vector.")


def batch_size(k: int | None, threshold: float | None) -> int:
    """The queries to answer at a time, so that their results take little memory."""
    each = k or (1 if threshold is None else _RESULTS_OF_A_THRESHOLD)
    return min(_BATCH_QUERIES, max(_BATCH_RESULTS // each, 1))


def _input_path(words: Words, width: int, file: str | None) -> str | None:
    """Where the queries are to be read from, or None if they are the arguments."""
    if words and file is not None:
        raise click.UsageError("Give the words as arguments or with --file, not both.")
    if not words and file is None and sys.stdin.isatty():
        raise click.UsageError('Give the words as arguments, with --file, or on standard input ("-").')
    if words in ((), ("-",)):
        return "-" if file is None else file
    if len(words) % width:
        raise click.UsageError(f"Each question has three words, A B C, but {len(words)} were given.")
    return None


def _batches(path: str, encoding: str, width: int, size: int) -> Iterator[Batch]:
    """The lines that have arrived, up to `size` at a time. Each has `width` words."""
    done = 0
    for block in line_blocks(path, encoding, longest=_LONGEST_LINE):
        texts = enumerate((text.strip(" \t") for text in block), done + 1)
        lines = [(number, _split(text, width)) for number, text in texts if text]
        for number, words in lines:
            if len(words) != width:
                raise InputError(
                    f"{name_of(path)}, line {number}: expected {width} words separated by tabs or spaces, "
                    f"but found {len(words)} in {' '.join(words)!r:.80}"
                )
        yield from (dict(lines[start : start + size]) for start in range(0, len(lines), size))
        done += len(block)


def _split(text: str, width: int) -> Words:
    """At tabs if that gives `width` words, which may then hold spaces. Otherwise at tabs and spaces."""
    fields = [text] if width == 1 else re.split(r" *\t[ \t]*", text)
    return tuple(fields if len(fields) == width else re.split(r"[ \t]+", text))


def _read_words(path: str, encoding: str) -> Words:
    return tuple(word for batch in _batches(path, encoding, 1, _BATCH_QUERIES) for (word,) in batch.values())


def _blame_a_line(index: "Index", batch: Batch, path: str) -> None:
    """Raise the error of the first line that has a word with no vector, with the line's number."""
    from vecsearch.index.lookup import Lookup
    from vecsearch.index.words import contents

    for number, words in batch.items():
        try:
            Lookup(contents(index), list(words))
        except VecsearchError as error:
            message = f"{name_of(path)}, line {number}: {error} --unknown skip goes on without it."
            raise type(error)(message) from None


def _records(batch: Batch, found: "Neighbours") -> Iterator[dict[str, Any]]:
    result = found.to_dict()
    for place, words in enumerate(batch.values()):
        yield {
            "input": words[0] if len(words) == 1 else words,
            "query": result["queries"][place],
            **{field: result[field][place] for field in ("words", "ids", "scores")},
            "skipped": result["queries"][place] is None,
        }


def _print_rows(found: "Neighbours") -> None:
    """A table on a terminal. Elsewhere, lines of tab-separated query words, neighbour and score."""
    answers = [
        ([query] if isinstance(query, str) else query, zip(words, scores.tolist(), strict=True))
        for query, words, scores in zip(found.queries, found.words, found.scores, strict=True)
        if query is not None
    ]
    if sys.stdout.isatty():
        groups = (
            [[" ".join(query) * (not rank), word, f"{score:.4f}"] for rank, (word, score) in enumerate(pairs)]
            for query, pairs in answers
        )
        print_table(["Query", "Word", "Score"], *groups, text_columns=2)
        return
    lines = []
    for query, pairs in answers:
        start = "\t".join(map(printable, query))
        for word, score in pairs:
            lines.append(f"{start}\t{word if word.isprintable() else printable(word)}\t{score:.4f}\n")
    click.echo("".join(lines), nl=False)
