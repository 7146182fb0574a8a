"""`vecsearch search`: the nearest items to each vector of a file."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import click

from vecsearch.cli import options
from vecsearch.cli.output import check_writable, note, print_table, progress_bar
from vecsearch.cli.query import batch_size
from vecsearch.errors import InputError
from vecsearch.text.printable import printable

if TYPE_CHECKING:
    from vecsearch.index.found import Found

Batches: TypeAlias = Iterable[tuple[Any, "Found"]]
"""Some queries' own ids, and what was found for them."""


@click.command()
@click.argument("queries")
@click.option(
    "-v", "--vectors", required=True, metavar="PATH", help="The vectors to search: a file or a name."
)
@options.matrix_options
@options.count_option("-k", "Neighbours for each query.  [default: 10]")
@click.option(
    "--threshold", type=float, metavar="SCORE", help="Every item that scores this well, up to -k of them."
)
@options.engine_option("hnsw", "ivf")
@options.threads_option
@click.option("-o", "--output", metavar="FILE", help="Write the results to a .jsonl, .csv or .npz file.")
@options.json_option
def search(
    queries: str,
    vectors: str,
    metric: str | None,
    ids: str | None,
    threads: int | None,
    output: str | None,
    as_json: bool,
    **wanted: Any,
) -> None:
    """Find the nearest items to each vector in the file QUERIES.

    Both files may be .npy, .npz, Parquet, fvecs, HDF5, safetensors, CSV, a FAISS flat index, a saved index or
    word vectors. QUERIES may be "-" for standard input.
    """
    from vecsearch.index.inputs import as_ids
    from vecsearch.runtime.files import replacing
    from vecsearch.store.spools import spilling

    if queries == vectors == "-":
        raise click.UsageError("Standard input can supply only one of the queries and the vectors.")
    if output is not None:
        write = _WRITERS.get(Path(output).suffix.lower())
        if write is None or (as_json and write is not _write_json):
            raise click.UsageError("-o takes a .jsonl, .csv or .npz file, and with --json only the first.")
        options.refuse_overwrite(output, queries, vectors, ids)
        check_writable(output)
    index = options.load_items(vectors, metric, ids, threads)
    with spilling(output):
        names, matrix = _read_queries(queries, index.dimensions, index.metric)
    size = batch_size(wanted["k"], wanted["threshold"])
    with nullcontext() if output is None and sys.stdout.isatty() else progress_bar("Searching") as progress:

        def batches() -> Batches:
            for start in range(0, len(matrix), size):
                yield (
                    as_ids("ids", names[start : start + size]),
                    index.search(matrix[start : start + size], **wanted),
                )
                if progress is not None:
                    progress(min(start + size, len(matrix)), len(matrix))

        if output is not None and write is not None:
            with replacing(output) as file, spilling(output):
                write(file, batches(), wanted["threshold"] is None)
        elif as_json:
            _write_json(sys.stdout.buffer, batches())
        else:
            _print_rows(batches())
    if output is not None:
        note(f"Wrote the neighbours of {len(matrix):,} queries to {output}")


def _read_queries(path: str, width: int | None, metric: str) -> tuple[Any, Any]:
    """Their ids and vectors. All are checked now, so that a fault does not come after half of the results."""
    import numpy as np

    from vecsearch.formats.assembly import block_slices
    from vecsearch.index.inputs import as_ids, as_matrix, checked_queries
    from vecsearch.store.ids import in_runs

    matrix, ids, _ = options.read_matrix(path, query_width=width or 0)
    if not len(matrix):
        raise InputError(f"{path} holds no queries")
    matrix = as_matrix(path, matrix, width)
    for part in block_slices(len(matrix), matrix.shape[1] or 1):
        checked_queries(matrix, np.arange(part.start, part.stop), False, may_be_zero=metric != "cosine")
    for run in in_runs(() if ids is None else ids):
        as_ids(f"The ids in {path}", run)
    return range(len(matrix)) if ids is None else ids, matrix


def _answers(
    names: Any, found: "Found", text: Callable[[str], str] | None = None
) -> Iterator[tuple[Any, list[Any], list[float]]]:
    """Each query's name, ids and scores. `text` is applied to names and ids that are strings."""
    names, ids = (
        list(map(text, some.tolist())) if text and some.dtype == object else some.tolist()
        for some in (names, found.flat_ids)
    )
    scores, ends = found.flat_scores.tolist(), found.offsets.tolist()
    for name, start, stop in zip(names, ends, ends[1:], strict=False):
        yield name, ids[start:stop], scores[start:stop]


def _print_rows(batches: Batches) -> None:
    """A table on a terminal. Elsewhere, lines of tab-separated query, id and score."""
    for batch in batches:
        groups = (
            [f"{name}\t{id}\t{score:.4f}\n" for id, score in zip(ids, scores, strict=True)]
            for name, ids, scores in _answers(*batch, printable)
        )
        if sys.stdout.isatty():
            cells = ([line[:-1].split("\t") for line in lines] for lines in groups)
            shown = ([(row[0] * (not rank), *row[1:]) for rank, row in enumerate(rows)] for rows in cells)
            print_table(["Query", "Id", "Score"], *shown, text_columns=2)
        else:
            click.echo("".join(map("".join, groups)), nl=False)


def _write_json(file: BinaryIO, batches: Batches, has_k: bool = True) -> None:
    for batch in batches:
        records = ({"query": name, "ids": ids, "scores": scores} for name, ids, scores in _answers(*batch))
        file.write("".join(json.dumps(record) + "\n" for record in records).encode())


def _write_csv(file: BinaryIO, batches: Batches, has_k: bool = True) -> None:
    from vecsearch.evaluation.report.predictions import inert

    def quoted(text: str) -> str:
        return '"' + inert(text).replace('"', '""') + '"'

    file.write(b'"query","rank","id","score"\n')
    for batch in batches:
        lines = [
            f"{name},{rank},{id},{score:.9}\n"
            for name, ids, scores in _answers(*batch, quoted)
            for rank, (id, score) in enumerate(zip(ids, scores, strict=True), 1)
        ]
        file.write("".join(lines).encode())


def _write_npz(file: BinaryIO, batches: Batches, has_k: bool = True) -> None:
    """With `has_k`, and as many results for each query, `ids` and `scores` are matrices."""
    import numpy as np

    from vecsearch.store.ids import IdSpool, in_runs
    from vecsearch.store.spools import Spool, empty

    def whole(ids: IdSpool) -> Any:
        if ids.dtype != object:
            return ids[:]
        texts = empty(len(ids), f"U{max((max(map(len, run)) for run in in_runs(ids)), default=0) or 1}")
        for room, run in zip(in_runs(texts), in_runs(ids), strict=True):
            room[:] = run
        return texts

    names, ids, scores, offsets, counts = IdSpool(), IdSpool(), Spool(), Spool(), set()
    offsets.add(np.zeros(1, np.int64))
    for some, found in batches:
        names.add(some)
        offsets.add(found.offsets[1:] + len(ids))
        ids.add(found.flat_ids)
        scores.add(found.flat_scores)
        counts.update(np.diff(found.offsets).tolist())
    shape = (len(names), *counts) if has_k and len(counts) == 1 else (len(ids),)
    np.savez(
        file,
        queries=whole(names),
        ids=whole(ids).reshape(shape),
        scores=scores.array(np.float32).reshape(shape),
        offsets=offsets.array(np.int64),
    )


_WRITERS = {".jsonl": _write_json, ".csv": _write_csv, ".npz": _write_npz}
