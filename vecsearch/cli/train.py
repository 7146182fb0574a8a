"""`vecsearch train`."""

import time
from pathlib import Path
from typing import Any

import click

from vecsearch.cli.options import encoding_option, json_option, note_misleading_name, refuse_overwrite
from vecsearch.cli.output import check_writable, print_json, progress_bar, say
from vecsearch.errors import file_error

_POSITIVE = click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.argument("corpus", nargs=-1, required=True, metavar="CORPUS...")
@click.option("-o", "--output", required=True, metavar="FILE", help="The saved index to write.")
@click.option(
    "--method", type=click.Choice(["svd", "word2vec", "fasttext"]), default="svd", help="svd is the fastest."
)
@click.option("--dimensions", type=_POSITIVE, default=100, metavar="N", help="The length of a vector.")
@click.option(
    "--window", type=_POSITIVE, default=4, metavar="N", help="Context words on each side, within a line."
)
@click.option("--min-count", type=_POSITIVE, default=5, metavar="N", help="Leave out rarer words.")
@click.option("--max-words", type=_POSITIVE, metavar="N", help="Keep only the N most frequent words.")
@click.option("--keep-case", is_flag=True, help="Do not turn the text into lower case.")
@click.option("--weighting", type=click.Choice(["ppmi", "tfidf", "raw"]), help="For svd.  [default: ppmi]")
@click.option("--epochs", type=_POSITIVE, metavar="N", help="For word2vec and fasttext.  [default: 5]")
@click.option("--cbow", is_flag=True, help="For word2vec and fasttext: CBOW in place of skip-gram.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seeds the random numbers.")
@click.option("--threads", type=_POSITIVE, metavar="N", help="Threads to use.  [default: all processors]")
@encoding_option
@json_option
def train(corpus: tuple[str, ...], output: str, method: str, as_json: bool, **options: Any) -> None:
    """Make word vectors from your own text.

    A CORPUS is a text file, compressed or not, with a sentence or paragraph a line, or - for
    standard input.

    \b
    vecsearch train articles.txt.gz -o articles.vecsearch
    vecsearch nearest river -v articles.vecsearch
    """
    started = time.perf_counter()
    _check_corpus(corpus, output)
    check_writable(output)
    note_misleading_name(output)
    from vecsearch.corpus import training

    with progress_bar(f"Training {method}") as progress:
        index = training.train(map(Path, corpus), method, progress=progress, **options)
    with progress_bar(f"Writing {output}") as progress:
        index.save(output, progress=progress)
    seconds = time.perf_counter() - started
    if as_json:
        shape = {"words": len(index), "dimensions": index.dimensions}
        print_json([{"output": output, "method": method, **shape, "seconds": round(seconds, 3)}])
    else:
        say(f"Wrote {len(index):,} words of {index.dimensions} dimensions to {output} in {seconds:.1f} s")


def _check_corpus(corpus: tuple[str, ...], output: str) -> None:
    """Find a mistyped path now, not after an hour of training."""
    from vecsearch.text.streams import locate

    for path in corpus:
        try:
            if path != "-":
                locate(path)[0].stat()
        except OSError as error:
            raise file_error(error, path) from None
        refuse_overwrite(output, locate(path)[0])
