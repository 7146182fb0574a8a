"""`vecsearch nearest` and `vecsearch analogy`."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import click

from vecsearch.cli.options import (
    Source,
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

Ask: TypeAlias = Callable[["Index", list[tuple[str, ...]], dict[str, Any]], "Neighbours"]

_BATCH_QUERIES = 4096
_BATCH_RESULTS = 2**20
_BATCH_WITHOUT_K = 256
_LONGEST_LINE = 2**20


class Line(NamedTuple):
    """One query's words. `number` is its line in the file, or 0 for arguments."""

    number: int
    words: tuple[str, ...]


_search_options = stacked(
    click.option("-f", "--file", metavar="PATH", help="Read the queries from this file, one a line."),
    click.option(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="Only words that score this much: all, unless -k is given.",
    ),
    restrict_vocab_option("all"),
    click.option("--candidates", metavar="PATH", help="Answer only with the words in this file, one a line."),
    click.option("--exclude", multiple=True, metavar="WORD", help="Never answer with this word. Repeatable."),
    click.option("--exclude-file", metavar="PATH", help="Never answer with the words in this file."),
    click.option(
        "--metric",
        type=click.Choice(["cosine", "dot"]),
        default="cosine",
        show_default=True,
        help="dot keeps the vectors' original lengths.",
    ),
    click.option(
        "--unknown",
        type=click.Choice(["error", "skip"]),
        default="error",
        show_default=True,
        help="What to do about a query word or a candidate with no vector.",
    ),
    engine_option("hnsw", "ivf"),
    encoding_option,
    json_option,
    vectors_option,
)


@click.command()
@click.argument("words", nargs=-1, metavar="[WORD]...")
@click.option("-k", type=click.IntRange(1), metavar="N", help="Neighbours for each word.  [default: 10]")
@click.option("--plus", multiple=True, metavar="WORD", help="Add this word to each query. Repeatable.")
@click.option(
    "--minus", multiple=True, metavar="WORD", help="Subtract this word from each query. Repeatable."
)
@click.option(
    "--weighted",
    multiple=True,
    type=(str, float),
    metavar="WORD WEIGHT",
    help="Add this word, times a weight.",
)
@_search_options
def nearest(
    words: tuple[str, ...],
    plus: tuple[str, ...],
    minus: tuple[str, ...],
    weighted: tuple[tuple[str, float], ...],
    **given: Any,
) -> None:
    """Find the nearest words to each WORD.

    With no WORD, or just "-", the words come from --file or standard input, one a line.
    """

    def ask(index: "Index", queries: list[tuple[str, ...]], options: dict[str, Any]) -> "Neighbours":
        if not (plus or minus or weighted):
            return index.nearest([word for (word,) in queries], **options)
        return index.combine(
            [[*query, *plus, *weighted] for query in queries], [minus] * len(queries), **options
        )

    _answer(ask, words, 1, **given)


@click.command()
@click.argument("words", nargs=-1, metavar="[A B C]...")
@click.option("-k", type=click.IntRange(1), metavar="N", help="Answers for each question.  [default: 1]")
@click.option(
    "--method",
    type=click.Choice(["3cosadd", "3cosmul"], case_sensitive=False),
    default="3cosadd",
    show_default=True,
    help="Add the three cosines, or multiply them.",
)
@_search_options
def analogy(words: tuple[str, ...], method: str, **given: Any) -> None:
    """Answer "A is to B as C is to ?".

    With no words, or just "-", the questions come from --file or standard input, three words a line.
    """

    def ask(index: "Index", queries: list[tuple[str, ...]], options: dict[str, Any]) -> "Neighbours":
        return index.analogy(queries, method=method, **options)

    _answer(ask, words, 3, **given)


def _answer(
    ask: Ask,
    words: tuple[str, ...],
    width: int,
    *,
    source: Source,
    file: str | None,
    candidates: str | None,
    exclude: tuple[str, ...],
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
    if exclude or exclude_file is not None:
        options["exclude"] = [
            *exclude,
            *(() if exclude_file is None else _read_words(exclude_file, encoding)),
        ]
    index = source.load()
    batches: Iterable[list[Line]]
    if path is None:
        batches = [[Line(0, words[start : start + width]) for start in range(0, len(words), width)]]
    else:
        batches = _batches(path, encoding, width, _batch_size(options["k"], options["threshold"]))
    done = skipped = 0
    with nullcontext() if sys.stdout.isatty() else progress_bar("Searching") as progress:
        for batch in batches:
            try:
                found = ask(index, [line.words for line in batch], options)
            except VecsearchError:
                if path is not None and options["unknown"] == "error":
                    _blame_a_line(index, batch, path)
                raise
            (_print_records if as_json else _print_rows)(batch, found)
            done, skipped = done + len(batch), skipped + len(found.skipped)
            if progress is not None:
                progress(done, 0)
    if skipped:
        note(f"Skipped {skipped:,} of {done:,} queries, for a word with no vector.")


def _input_path(words: tuple[str, ...], width: int, file: str | None) -> str | None:
    """Where the queries are to be read from, or None if they are the arguments."""
    if words and file is not None:
        raise click.UsageError("Give the words as arguments or with --file, not both.")
    if words == ("-",):
        return "-"
    if len(words) % width:
        raise click.UsageError(f"Each question has three words, A B C, but {len(words)} were given.")
    if not words and file is None and sys.stdin.isatty():
        raise click.UsageError('Give the words as arguments, with --file, or on standard input ("-").')
    return None if words else "-" if file is None else file


def _batches(path: str, encoding: str, width: int, size: int) -> Iterator[list[Line]]:
    """The lines that have arrived, up to `size` at a time. Each has `width` words."""
    done = 0
    for block in line_blocks(path, encoding, longest=_LONGEST_LINE):
        texts = (text.strip(" \t") for text in block)
        lines = [Line(number, _split(text, width)) for number, text in enumerate(texts, done + 1) if text]
        for number, words in lines:
            if len(words) != width:
                raise InputError(
                    f"{name_of(path)}, line {number}: expected {width} words separated by tabs or spaces, "
                    f"but found {len(words)} in {' '.join(words)!r:.80}"
                )
        yield from (lines[start : start + size] for start in range(0, len(lines), size))
        done += len(block)


def _split(text: str, width: int) -> tuple[str, ...]:
    """At tabs if that gives `width` words, which may then hold spaces. Otherwise at tabs and spaces."""
    fields = [text] if width == 1 else re.split(r" *\t[ \t]*", text)
    return tuple(fields if len(fields) == width else re.split(r"[ \t]+", text))


def _read_words(path: str, encoding: str) -> list[str]:
    return [line.words[0] for batch in _batches(path, encoding, 1, _BATCH_QUERIES) for line in batch]


def _batch_size(k: int | None, threshold: float | None) -> int:
    if k is None:
        return _BATCH_QUERIES if threshold is None else _BATCH_WITHOUT_K
    return min(_BATCH_QUERIES, max(_BATCH_RESULTS // k, 1))


def _blame_a_line(index: "Index", batch: list[Line], path: str) -> None:
    """Raise the error of the first line that has a word with no vector, with the line's number."""
    from vecsearch.index.lookup import Lookup
    from vecsearch.index.words import contents

    for line in batch:
        try:
            Lookup(contents(index), list(line.words))
        except VecsearchError as error:
            raise type(error)(
                f"{name_of(path)}, line {line.number}: {error} --unknown skip goes on without it."
            ) from None


def _print_records(batch: list[Line], found: "Neighbours") -> None:
    result, skipped = found.to_dict(), set(found.skipped)
    print_json(
        {
            "input": line.words[0] if len(line.words) == 1 else line.words,
            "query": result["queries"][number],
            **{field: result[field][number] for field in ("words", "ids", "scores")},
            "skipped": number in skipped,
        }
        for number, line in enumerate(batch)
    )


def _print_rows(batch: list[Line], found: "Neighbours") -> None:
    """A table on a terminal. Elsewhere, lines of tab-separated query words, neighbour and score."""
    answers = list(_answers(found))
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
        lines += [
            f"{start}\t{word if word.isprintable() else printable(word)}\t{score:.4f}\n"
            for word, score in pairs
        ]
    click.echo("".join(lines), nl=False)


def _answers(found: "Neighbours") -> Iterator[tuple[tuple[str, ...], Iterable[tuple[str, float]]]]:
    """Each answered query's words as the vocabulary spells them, and its (word, score) pairs."""
    for query, words, scores in zip(found.queries, found.words, found.scores, strict=True):
        if query is not None:
            yield (query,) if isinstance(query, str) else query, zip(words, scores.tolist(), strict=True)
