"""`vecsearch encode` and `vecsearch find`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vecsearch.cli.options import Source, engine_option, json_option, refuse_overwrite, vectors_option
from vecsearch.cli.output import note, print_json, progress_bar, say
from vecsearch.cli.sentences_options import Design, encoder_options
from vecsearch.text.printable import printable

if TYPE_CHECKING:
    from vecsearch.index.neighbours import Neighbours
    from vecsearch.sentences.encoder import Coverage
    from vecsearch.sentences.finder import SentenceDuplicates

_K_HELP = "Results for each sentence.  [default: 10, or all above a threshold]"


@click.command()
@click.argument("text")
@click.option("-o", "--output", required=True, metavar="FILE", help="The .npy file to write.")
@click.option("--save-encoder", metavar="FILE", help="Also save the encoder, to use again with --encoder.")
@json_option
@vectors_option
@encoder_options()
def encode(
    text: str, output: str, save_encoder: str | None, as_json: bool, source: Source, design: Design
) -> None:
    """Write a vector for each line of a text file.

    Row n of the .npy file is line n of TEXT, or of standard input for -. Memory does not grow with the file.
    """
    from vecsearch.sentences.line_files import Lines, write_npy

    for path in filter(None, (output, save_encoder)):
        refuse_overwrite(path, text, source.path, *design.inputs)
    if output == "-":
        raise click.UsageError("A .npy file starts with its number of rows, so --output must name a file.")
    if save_encoder is not None and Path(save_encoder).resolve() == Path(output).resolve():
        raise click.UsageError("--output and --save-encoder name the same file.")
    _check_inputs(text, *design.inputs)
    (encoder,) = design.encoders(source.load())
    if save_encoder is not None:
        encoder.save(save_encoder)
    found: list[Coverage] = []
    with progress_bar(f"Encoding {text}") as progress:
        blocks = encoder.encode_stream(Lines(text, design.encoding, progress), done=found.append)
        rows = write_npy(output, blocks, encoder.dimensions)
    _note_unknown(text, found[0])
    if as_json:
        shape = {"sentences": rows, "dimensions": encoder.dimensions}
        print_json([{"output": output, **shape, "unknown_share": found[0].unknown_share}])
    else:
        note(f"Wrote {rows:,} x {encoder.dimensions} float32 to {output}")


@click.command()
@click.argument("corpus")
@click.argument("queries", nargs=-1, metavar="[QUERY]...")
@click.option("--queries", "query_file", metavar="FILE", help="More queries, one a line.")
@click.option("--duplicates", is_flag=True, help="List the corpus's near-duplicate pairs instead.")
@click.option("-k", "--k", type=click.IntRange(1), metavar="N", help=_K_HELP)
@click.option("--threshold", type=float, metavar="X", help="The least score.  [default: 0.95 for duplicates]")
@engine_option()
@json_option
@vectors_option
@encoder_options()
def find(
    corpus: str,
    queries: tuple[str, ...],
    query_file: str | None,
    duplicates: bool,
    k: int | None,
    threshold: float | None,
    engine: str,
    as_json: bool,
    source: Source,
    design: Design,
) -> None:
    """Find a corpus's nearest sentences, or its near-duplicates.

    CORPUS has one sentence a line. Results give the score, the line number and the sentence. Lines with
    the same words and signs score 1, and others their cosine, up to 0.998.
    """
    from vecsearch.sentences.finder import SentenceIndex
    from vecsearch.sentences.line_files import Lines

    if duplicates == bool(queries or query_file):
        raise click.UsageError("Give either queries or --duplicates.")
    _check_inputs(corpus, query_file, *design.inputs)
    asked = [*queries, *(() if query_file is None else Lines(query_file, design.encoding))]
    sentences = list(Lines(corpus, design.encoding))
    (encoder,) = design.encoders(source.load())
    with progress_bar(f"Encoding {corpus}") as progress:
        index = SentenceIndex(encoder, sentences, progress=progress)
    _note_unknown(corpus, index.coverage)
    with progress_bar("Searching") as progress:
        if duplicates:
            least = 0.95 if threshold is None else threshold
            pairs = index.duplicates(least, k, engine=engine, progress=progress)
        else:
            found = index.nearest(asked, k, threshold=threshold, engine=engine, progress=progress)
    if duplicates:
        _print_pairs(pairs, sentences, as_json)
    else:
        _print_nearest(found, asked, as_json)


def _note_unknown(path: str, coverage: "Coverage") -> None:
    if coverage.unknown:
        name, words = "standard input" if path == "-" else path, coverage.found + coverage.unknown
        note(f"Unknown words in {name}: {coverage.unknown:,} of {words:,} ({coverage.unknown_share:.1%}).")


def _check_inputs(*paths: str | None) -> None:
    """Fail now, and not after the vectors have been read."""
    from vecsearch.text.lines import check_corpus_path

    if paths.count("-") > 1:
        raise click.UsageError("Standard input can stand for only one of the files.")
    for path in filter(None, paths):
        check_corpus_path(Path(path))


def _print_nearest(found: "Neighbours", queries: list[str], as_json: bool) -> None:
    for query, ids, scores, sentences in zip(queries, found.ids, found.scores, found.words, strict=True):
        lines = (ids + 1).tolist()
        if as_json:
            print_json([{"query": query, "lines": lines, "scores": scores.tolist(), "sentences": sentences}])
        else:
            results = map("  {:7.4f} {:8}  {}".format, scores, lines, sentences)
            click.echo("\n".join(map(printable, [query, *results])))


def _print_pairs(pairs: "SentenceDuplicates", sentences: list[str], as_json: bool) -> None:
    for a, b, score, same in zip(pairs.first, pairs.second, pairs.scores, pairs.identical, strict=True):
        lines, texts = [int(a) + 1, int(b) + 1], [sentences[a], sentences[b]]
        if as_json:
            print_json([{"lines": lines, "score": float(score), "identical": bool(same), "sentences": texts}])
        else:
            say(f"{score:9.4f} {lines[0]:8}  {texts[0]}")
            say(f"{'identical' if same else 'different'} {lines[1]:8}  {texts[1]}")
    if not as_json:
        say(f"Near-duplicate pairs: {len(pairs):,}")
