"""`vecsearch index`, `info` and `export`: saving, describing and converting vectors."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vecsearch.cli.options import (
    Command,
    Source,
    json_option,
    load_items,
    matrix_options,
    note_misleading_name,
    read_matrix,
    refuse_overwrite,
    vectors_option,
)
from vecsearch.cli.output import check_writable, note, print_json, print_table, progress_bar
from vecsearch.errors import InputError

if TYPE_CHECKING:
    from vecsearch.index.vectors import VectorIndex
    from vecsearch.index.words import Index
    from vecsearch.store.embeddings import Embeddings


def _source_argument(command: Command) -> Command:
    """The vectors are what these commands act on, so they may be named without `-v`."""

    @functools.wraps(command)
    def gather(path: str | None, source: Source, **given: Any) -> None:
        if path is not None and source.path is not None:
            raise click.UsageError("Name the vectors once: as SOURCE or with --vectors.")
        command(source=source if path is None else replace(source, path=path), **given)

    return click.argument("path", required=False, metavar="[SOURCE]")(vectors_option(gather))


def _load(source: Source, metric: str | None, ids: str | None) -> "Index | VectorIndex":
    words, keywords = _load_words(source, metric, ids), source.keywords
    return (
        load_items(str(source.path), metric, ids, keywords["threads"], keywords["limit"])
        if words is None
        else words
    )


def _build(source: Source, metric: str | None, ids: str | None, output: str) -> "Index | VectorIndex":
    """Write a saved index without holding its vectors or its codes in memory."""
    from vecsearch.index.inputs import metric_for_file
    from vecsearch.index.vectors import VectorIndex
    from vecsearch.store.spools import spilling

    with spilling(output):
        if (words := _load_words(source, metric, ids)) is not None:
            with progress_bar(f"Writing {output}") as progress:
                words.save(output, progress=progress)
            return words
        given: tuple[Any, Any] = source.path, ids
        if (limit := source.keywords["limit"]) is not None:
            vectors, own_ids, own_metric = read_matrix(*given, limit=limit)
            given, metric = (vectors, own_ids), metric_for_file(metric, own_metric)
        with progress_bar(f"Writing {output}") as progress:
            return VectorIndex.build(
                given[0], output, metric, given[1], threads=source.keywords["threads"], progress=progress
            )


def _load_words(source: Source, metric: str | None, ids: str | None) -> "Index | None":
    """Word vectors as such, unless they are given a metric or ids."""
    if metric is None and ids is None:
        return source.words_if_any()
    if source.asks_for_words:
        raise click.UsageError(
            "--metric and --ids need a SOURCE, and none of the options that are for words."
        )
    return None


_output_option = click.option("-o", "--output", required=True, metavar="FILE", help="The file to write.")


@click.command()
@_output_option
@click.option(
    "--approximate",
    type=click.Choice(["hnsw", "ivf"]),
    multiple=True,
    help="Also build an approximate index, for searches that name it with --engine.",
)
@click.option(
    "--recall",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The share of the true k nearest items that it must find.  [default: 0.95]",
)
@click.option("-k", type=click.IntRange(1), help="The k at which that recall holds.  [default: 10]")
@matrix_options
@_source_argument
@json_option
def index(
    source: Source,
    metric: str | None,
    ids: str | None,
    output: str,
    approximate: tuple[str, ...],
    recall: float | None,
    k: int | None,
    as_json: bool,
) -> None:
    """Save vectors as an index that opens in milliseconds.

    Word vectors give an index of words. Any other matrix, and any file with --metric or --ids, gives one for
    vecsearch search. The file may be larger than memory.
    """
    from vecsearch.formats.matrix_files.kinds import is_piped
    from vecsearch.index.vectors import VectorIndex
    from vecsearch.index.words import contents

    if (recall or k) and not approximate:
        raise click.UsageError("--recall and -k need --approximate.")
    refuse_overwrite(output, source.path, ids)
    note_misleading_name(output)
    check_writable(output)
    is_streamed = not approximate and not is_piped(output)
    loaded = _build(source, metric, ids, output) if is_streamed else _load(source, metric, ids)
    tunings = []
    for kind in dict.fromkeys(approximate):
        with progress_bar(f"Building {kind}") as progress:
            tuning = loaded.build_approximate(kind, recall or 0.95, k or 10, progress=progress)
        note(f"The {kind} index has a recall of {tuning.recall:.1%} at k = {tuning.k}.")
        tunings.append(tuning.to_dict())
    if not is_streamed:
        with progress_bar(f"Writing {output}") as progress:
            loaded.save(output, progress=progress)
    if not isinstance(loaded, VectorIndex):
        _report_written(contents(loaded), [Path(output)], as_json, approximate=tunings)
    elif as_json:
        print_json([{"files": [output], **_sizes(loaded), "approximate": tunings}])
    else:
        note(
            f"Wrote {len(loaded):,} vectors of {loaded.dimensions} dimensions, for {loaded.metric}, to {output}"
        )


@click.command()
@click.option("--verify", is_flag=True, help="Check every byte of a saved index against its checksums.")
@matrix_options
@_source_argument
@json_option
def info(source: Source, metric: str | None, ids: str | None, verify: bool, as_json: bool) -> None:
    """Describe a file of vectors or a saved index."""
    from vecsearch.index.vectors import VectorIndex
    from vecsearch.index.words import contents

    loaded = _load(source, metric, ids)
    if isinstance(loaded, VectorIndex):
        facts, origin = _describe_items(loaded, str(source.path))
    else:
        facts, origin = _describe(contents(loaded)), contents(loaded).origin
    if verify:
        if origin is None:
            raise InputError(
                f"{facts['vectors']} has no checksums: --verify is for the files of vecsearch index."
            )
        origin.verify()
    facts["verified"] = verify
    if as_json:
        print_json([facts])
        return
    rows = [(key.replace("_", " ").capitalize(), _as_text(value)) for key, value in facts.items()]
    print_table(rows[0], rows[1:], text_columns=2)


def _sizes(index: "VectorIndex") -> dict[str, Any]:
    return {"items": len(index), "dimensions": index.dimensions or 0, "metric": index.metric}


def _describe_items(index: "VectorIndex", path: str) -> tuple[dict[str, Any], Any]:
    """The facts, and the file if it has checksums."""
    from vecsearch.formats import saved
    from vecsearch.formats.matrix_files import kinds
    from vecsearch.text.streams import open_stream

    kind, file, attachments = "pipe" if kinds.is_piped(path) else kinds.kind_of(path)[0], None, []
    if kind == kinds.SAVED:
        with open_stream(path) as stream:
            file = saved.mapped(stream, path)
        attachments = list(saved.read_segment(file).attachments)
    facts = {
        "vectors": path,
        "format": kind,
        **_sizes(index),
        "first_ids": index.ids[:8].tolist(),
        "matrix_bytes": 4 * len(index) * (index.dimensions or 0),
        "attachments": attachments,
    }
    return facts, file


def _describe(embeddings: "Embeddings") -> dict[str, Any]:
    import numpy as np

    store, subwords = embeddings.store, embeddings.subwords
    return {
        "vectors": embeddings.name,
        "format": embeddings.format,
        "sample": embeddings.is_sample,
        "words": len(store),
        "dimensions": store.dimensions,
        "first_words": embeddings.vocabulary.take(np.arange(min(len(store), 8))),
        "zero_vectors": len(store) - int(np.count_nonzero(store.norms)),
        "matrix_bytes": 4 * len(store) * store.dimensions,
        "word_counts": embeddings.counts is not None,
        "subword_buckets": 0 if subwords is None else len(subwords.buckets),
        "tokenizer": embeddings.tokenizer is not None,
        "attachments": list(store.first.attachments),
        "caches": list(store.first.cache),
    }


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return "  ".join(map(str, value)) or "none"
    return f"{value:,}" if isinstance(value, int) else str(value)


@click.command()
@_output_option
@click.option(
    "--format",
    "kind",
    type=click.Choice(["text", "binary", "glove", "npy", "faiss"]),
    help="text and binary are word2vec's. npy and faiss come with a word list.  [default: by suffix]",
)
@_source_argument
@json_option
def export(source: Source, output: str, kind: str | None, as_json: bool) -> None:
    """Write vectors in the format of another tool."""
    from vecsearch.formats import export as writer
    from vecsearch.index.words import contents

    kind = writer.format_of(output, kind)
    paths = writer.outputs(output, kind)
    for path in paths:
        refuse_overwrite(path, source.path)
    embeddings = contents(source.load())
    with progress_bar(f"Writing {output}") as progress:
        writer.export(embeddings, output, kind, progress)
    if embeddings.subwords is not None:
        note("The subwords are not in this format, so it has no vectors for unknown words.")
    _report_written(embeddings, paths, as_json)


def _report_written(embeddings: "Embeddings", paths: list[Path], as_json: bool, **more: object) -> None:
    words, dimensions, files = len(embeddings.store), embeddings.store.dimensions, list(map(str, paths))
    if as_json:
        print_json([{"files": files, "words": words, "dimensions": dimensions, **more}])
    else:
        note(f"Wrote {words:,} words of {dimensions} dimensions to {' and '.join(files)}")
