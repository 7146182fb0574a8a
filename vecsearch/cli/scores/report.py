"""`vecsearch report`."""

from typing import Any

import click

from vecsearch.cli.options import Source, many_vectors_option
from vecsearch.cli.output import note, say
from vecsearch.cli.scores.analogies import analogy_contests, protocol_options
from vecsearch.cli.scores.pairs import pair_contests
from vecsearch.cli.scores.scoring import Run
from vecsearch.evaluation.names import without_folders
from vecsearch.evaluation.report.summaries import Contest


def _sts_contests(paths: tuple[str, ...], encoding: str) -> list[Contest]:
    from vecsearch.evaluation.readers.sts_sets import read_sentence_pairs
    from vecsearch.evaluation.sts import score_sentence_pairs
    from vecsearch.sentences.encoder import SentenceEncoder

    read = (read_sentence_pairs(path, encoding) for path in paths)
    return Contest.of(read, lambda index, pairs: score_sentence_pairs(SentenceEncoder(index), pairs))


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
    from vecsearch.evaluation.readers.word_pairs import built_in_folder
    from vecsearch.evaluation.report.page import render_page
    from vecsearch.runtime.files import replacing

    analogies = analogy_contests(sets or ["google"], **options)
    word_pairs = []
    if pairs or built_in_folder():
        matching = {name: options[name] for name in ("encoding", "restrict_vocab", "case_sensitive")}
        word_pairs = pair_contests(pairs, **matching)
    else:
        note("The built-in word pairs are left out: they come with gensim, which is not installed.")
    sentences = _sts_contests(sts, options["encoding"]) if sts else []
    for contest in ([] if sets else analogies) + ([] if pairs else word_pairs):
        contest.is_default = True
    run = Run(sources, [*analogies, *word_pairs, *sentences])
    paths = [*sets, *pairs, *sts, *(source.path for source in sources), sources[0].keywords["word_list"]]
    run.protect_inputs(output)
    with replacing(output) as file:
        run.hold()
        notes = [f"Not scored: {failure}" for failure in run.failures] + run.skipped
        notes = [without_folders(line, filter(None, paths)) for line in notes]
        file.write(render_page(analogies, word_pairs, sentences, notes).encode("utf-8", "replace"))
    say(f"Wrote {output}")
    run.finish()
