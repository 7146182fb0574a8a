"""`vecsearch train`."""

import time
from pathlib import Path
from typing import Any

import click

from vecsearch.cli import options
from vecsearch.cli.options import choice_option, count_option, note_misleading_name, refuse_overwrite
from vecsearch.cli.output import check_writable, print_json, progress_bar, say
from vecsearch.text.lines import check_corpus_path


@click.command()
@click.argument("corpus", nargs=-1, required=True, metavar="CORPUS...")
@click.option("-o", "--output", required=True, metavar="FILE", help="The saved index to write.")
@choice_option("--method", "svd is the fastest.", "svd", "word2vec", "fasttext")
@count_option("--dimensions", "The length of a vector.", default=100)
@count_option("--window", "Context words on each side, within a line.", default=4)
@count_option("--min-count", "Leave out rarer words.", default=5)
@count_option("--max-words", "Keep only the N most frequent words.")
@click.option("--keep-case", is_flag=True, help="Do not turn the text into lower case.")
@click.option("--weighting", type=click.Choice(["ppmi", "tfidf", "raw"]), help="For svd.  [default: ppmi]")
@count_option("--epochs", "For word2vec and fasttext.  [default: 5]")
@click.option("--cbow", is_flag=True, help="For word2vec and fasttext: CBOW in place of skip-gram.")
@count_option("--seed", "Seeds the random numbers.", default=0, least=0)
@options.threads_option
@options.encoding_option
@options.json_option
def train(corpus: tuple[str, ...], output: str, method: str, as_json: bool, **given: Any) -> None:
    """Make word vectors from your own text.

    A CORPUS is a text file, compressed or not, with a sentence or paragraph a line, or - for
    standard input.

    \b
    vecsearch train articles.txt.gz -o articles.vecsearch
    vecsearch nearest river -v articles.vecsearch
    """
    started = time.perf_counter()
    for path in corpus:  # Find a mistyped path now, not after an hour of training.
        check_corpus_path(Path(path))
    refuse_overwrite(output, *corpus)
    check_writable(output)
    note_misleading_name(output)
    from vecsearch.corpus import training

    with progress_bar(f"Training {method}") as progress:
        index = training.train(map(Path, corpus), method, progress=progress, **given)
    with progress_bar(f"Writing {output}") as progress:
        index.save(output, progress=progress)
    seconds = time.perf_counter() - started
    if as_json:
        shape = {"words": len(index), "dimensions": index.dimensions}
        print_json([{"output": output, "method": method, **shape, "seconds": round(seconds, 3)}])
    else:
        say(f"Wrote {len(index):,} words of {index.dimensions} dimensions to {output} in {seconds:.1f} s")
