"""`vecsearch report`."""

from typing import TYPE_CHECKING, Any

import click

from vecsearch.cli.analogies import analogy_contests, protocol_options
from vecsearch.cli.options import Source, many_vectors_option
from vecsearch.cli.output import note, say
from vecsearch.cli.pairs import pair_contests
from vecsearch.cli.scoring import finish, protect_inputs, run_contests
from vecsearch.evaluation.names import without_folders
from vecsearch.evaluation.report.contests import Contest

if TYPE_CHECKING:
    from vecsearch.evaluation.sts import StsReport


def _sts_contest(path: str, encoding: str) -> "Contest[StsReport]":
    from vecsearch.evaluation.readers.sts_sets import read_sentence_pairs
    from vecsearch.evaluation.sts import score_sentence_pairs
    from vecsearch.sentences.encoder import SentenceEncoder

    pairs = read_sentence_pairs(path, encoding)
    return Contest(path, pairs.files, lambda index: score_sentence_pairs(SentenceEncoder(index), pairs))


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
    sentences = [_sts_contest(path, options["encoding"]) for path in sts]
    contests: list[Contest[Any]] = [*analogies, *word_pairs, *sentences]
    for defaults in ([] if sets else analogies, [] if pairs else word_pairs):
        for contest in defaults:
            contest.is_default = True
    paths = [*(one.name for one in contests), *(source.path for source in sources if source.path)]
    paths += filter(None, [sources[0].keywords["word_list"]])
    protect_inputs(output, sources, contests)
    with replacing(output) as file:
        failures = run_contests(sources, contests)
        notes = [f"Not scored: {failure}" for failure in failures]
        notes += [line for contest in contests for line in contest.skipped]
        notes = [without_folders(line, paths) for line in notes]
        file.write(render_page(analogies, word_pairs, sentences, notes).encode("utf-8", "replace"))
    say(f"Wrote {output}")
    finish(failures)
