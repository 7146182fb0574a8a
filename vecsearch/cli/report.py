"""`vecsearch report`."""

from typing import TYPE_CHECKING, Any

import click

from vecsearch.cli.analogies import analogy_contests, protocol_options
from vecsearch.cli.options import Source, many_vectors_option, refuse_overwrite
from vecsearch.cli.output import note, say
from vecsearch.cli.pairs import pair_contests
from vecsearch.cli.scoring import Contest, finish, inputs_of, run_contests

if TYPE_CHECKING:
    from vecsearch.evaluation.sts import StsReport


def _sts_contest(path: str, encoding: str) -> "Contest[StsReport]":
    from vecsearch.evaluation.sts import score_sts
    from vecsearch.evaluation.sts_sets import read_sentence_pairs
    from vecsearch.sentences.encoder import SentenceEncoder

    files = read_sentence_pairs(path, encoding).files
    return Contest(path, files, lambda index: score_sts(SentenceEncoder(index), path, encoding=encoding))


@click.command()
@click.argument("sets", nargs=-1, metavar="[SET]...")
@click.option(
    "-o", "--output", default="report.html", show_default=True, metavar="FILE", help="The page to write."
)
@click.option(
    "--pairs", multiple=True, metavar="SET", help="Word pairs; repeatable.  [default: the built-in sets]"
)
@click.option("--sts", multiple=True, metavar="FILE", help="Sentence pairs with gold scores; repeatable.")
@protocol_options
@many_vectors_option
def report(
    sets: tuple[str, ...],
    output: str,
    pairs: tuple[str, ...],
    sts: tuple[str, ...],
    sources: list[Source],
    **options: Any,
) -> None:
    """Write one HTML page that compares models.

    Each SET is an analogy set, as for the analogies command. The default is google.
    """
    from vecsearch.cli.report_page import render_page
    from vecsearch.evaluation.pairs import built_in_folder
    from vecsearch.files import replacing

    analogies = analogy_contests(sets or ["google"], **options)
    word_pairs = []
    if pairs or built_in_folder():
        matching = {name: options[name] for name in ("encoding", "restrict_vocab", "case_sensitive")}
        word_pairs = pair_contests(pairs, **matching)
    else:
        note("The built-in word pairs are left out: they come with gensim, which is not installed.")
    sentences = [_sts_contest(path, options["encoding"]) for path in sts]
    contests: list[Contest[Any]] = [*analogies, *word_pairs, *sentences]
    refuse_overwrite(output, *inputs_of(sources, contests))
    with replacing(output) as file:
        failures = run_contests(sources, contests)
        file.write(render_page(analogies, word_pairs, sentences, failures).encode("utf-8", "replace"))
    say(f"Wrote {output}")
    finish(failures)
