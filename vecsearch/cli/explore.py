"""`vecsearch plot` and `vecsearch axis`."""

from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from vecsearch.cli import options
from vecsearch.cli.options import Source, choice_option, count_option, refuse_overwrite
from vecsearch.cli.output import note, print_json, print_table

_pair_option = partial(click.option, "-p", "--pair", "pairs", nargs=2, multiple=True)


@click.command()
@click.argument("words", nargs=-1, metavar="[WORD]...")
@click.option("-o", "--output", required=True, metavar="FILE", help="The .png or .svg file to write.")
@_pair_option(metavar="A B", help="An arrow from A to B. Repeatable.")
@count_option("-k", "Neighbours to add for each WORD.", default=10, least=0)
@count_option("--clusters", "Colours to use.  [default: what fits best]")
@choice_option("--method", "auto is offset with arrows, else mds.", "auto", "mds", "offset", "pca", "tsne")
@click.option("--title", help="A line above the picture.")
@click.option("--font", default="DejaVu Sans", metavar="NAME", help="An installed font, for other scripts.")
@options.restrict_vocab_option("all")
@options.vectors_option
@options.json_option
def plot(output: str, title: str | None, font: str, source: Source, as_json: bool, **layout: Any) -> None:
    """Draw words and their neighbours in two dimensions.

    \b
    vecsearch plot hospital restaurant house -o fields.png
    vecsearch plot -p man woman -p king queen -p uncle aunt -o arrows.svg
    """
    from vecsearch.explore.pictures import picture_kind, write_picture

    picture_kind(output)
    k_is_given = click.get_current_context().get_parameter_source("k") != ParameterSource.DEFAULT
    if k_is_given and layout["k"] and not layout["words"]:
        raise click.UsageError("-k adds neighbours to each WORD. Name a --pair's words as WORDs too.")
    refuse_overwrite(output, source.path)
    from vecsearch.explore.drawing import draw
    from vecsearch.explore.maps import map_words

    word_map = map_words(source.load(), **layout)
    write_picture(output, lambda: draw(word_map, title), font)
    if as_json:
        print_json([word_map.to_dict()])
    note(f"Drew {len(word_map.words):,} words in {output}")


@click.command()
@click.argument("words", nargs=-1, metavar="[WORD]...")
@_pair_option(required=True, metavar="HIGH LOW", help="Two opposites. Repeat it for a steadier axis.")
@count_option("-k", "With no WORD, the words to show at each end.  [default: 10]")
@options.restrict_vocab_option("all")
@options.vectors_option
@options.json_option
def axis(words: tuple[str, ...], source: Source, as_json: bool, **given: Any) -> None:
    """Rank words along a direction given by pairs of opposites.

    With no WORD, show both ends of the vocabulary.

    \b
    vecsearch axis -p good bad -p beautiful ugly scent smell famous notorious
    vecsearch axis -p ancient modern -p old new -k 5
    """
    from vecsearch.explore.axis import rank_along_axis

    ranking = rank_along_axis(source.load(), words=words or None, **given)
    if as_json:
        print_json([ranking.to_dict()])
        return
    rows = [(word, f"{score:+.3f}") for word, score in ranking]
    above = int((ranking.scores >= 0).sum())
    high, low = ranking.pairs[0]
    print_table(["Word", f"{high} (+) to {low} (-)"], *filter(None, [rows[:above], rows[above:]]))
