"""`vecsearch pairs`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from vecsearch.cli.options import Source, json_option, many_vectors_option
from vecsearch.cli.scores.scoring import Run, matching_options, print_grid
from vecsearch.evaluation.report.summaries import Contest, pair_figures, summary_grid


def pair_contests(sets: Sequence[str], encoding: str, **protocol: Any) -> list[Contest]:
    """With no `sets`, the built-in ones."""
    from vecsearch.evaluation.comparison import compare_pairs
    from vecsearch.evaluation.pairs import score_pairs
    from vecsearch.evaluation.readers.word_pairs import BUILT_IN, read_pairs

    read = (read_pairs(source, encoding) for source in sets or BUILT_IN)
    return Contest.of(read, partial(score_pairs, **protocol), compare_pairs)


@click.command()
@click.argument("sets", nargs=-1, metavar="[SET]...")
@matching_options
@json_option
@many_vectors_option
def pairs(sets: tuple[str, ...], sources: list[Source], as_json: bool, **options: Any) -> None:
    """Correlate cosines with people's scores for word pairs.

    A SET is simlex999 (similarity), wordsim353 (relatedness), or a table of two words and a score.
    The default is both built-in sets.
    """
    run = Run(sources, pair_contests(sets, **options))
    run.hold()
    if as_json:
        run.print_records()
    else:
        print_grid(summary_grid(run.contests, pair_figures))
        gaps = (contest.test_set for contest in run.contests if contest.test_set.unscored)
        run.print_conclusions(*(f"{one.name}: {one.unscored:,} left out for a blank score." for one in gaps))
    run.finish()
