"""`vecsearch plot` and `vecsearch axis`."""

from typing import Any

import click
from click.core import ParameterSource

from vecsearch.cli.options import Source, json_option, refuse_overwrite, restrict_vocab_option, vectors_option
from vecsearch.cli.output import note, print_json, print_table


@click.command()
@click.argument("words", nargs=-1, metavar="[WORD]...")
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="The picture to write: a .png or .svg file."
)
@click.option(
    "-p", "--pair", "pairs", nargs=2, multiple=True, metavar="A B", help="An arrow from A to B. Repeatable."
)
@click.option(
    "-k", type=click.IntRange(0), default=10, show_default=True, help="Neighbours to add for each WORD."
)
@click.option(
    "--clusters", type=click.IntRange(1), metavar="N", help="Colours to use.  [default: what fits best]"
)
@click.option(
    "--method",
    type=click.Choice(["auto", "mds", "offset", "pca", "tsne"]),
    default="auto",
    show_default=True,
    help="The layout. auto is offset with arrows, else mds.",
)
@click.option("--title", help="A line above the picture.")
@click.option(
    "--font",
    default="DejaVu Sans",
    metavar="NAME",
    help="An installed font, for scripts that DejaVu Sans lacks.",
)
@restrict_vocab_option("all")
@vectors_option
@json_option
def plot(output: str, title: str | None, font: str, source: Source, as_json: bool, **layout: Any) -> None:
    """Draw words and their neighbours in two dimensions.

    \b
    vecsearch plot hospital restaurant house -o fields.png
    vecsearch plot -p man woman -p king queen -p uncle aunt -o arrows.svg
    """
    from vecsearch.explore.pictures import picture_kind, write_picture

    picture_kind(output)
    if not layout["words"]:
        if not layout["pairs"]:
            raise click.UsageError("Name the words to draw, or give --pair A B.")
        if layout["k"] and click.get_current_context().get_parameter_source("k") != ParameterSource.DEFAULT:
            raise click.UsageError(
                "-k adds neighbours to each WORD, not to a --pair. Name its words as WORDs too."
            )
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
@click.option(
    "-p",
    "--pair",
    "pairs",
    nargs=2,
    multiple=True,
    required=True,
    metavar="HIGH LOW",
    help="Two opposites, the positive end first. Repeat it for a steadier axis.",
)
@click.option(
    "-k", type=click.IntRange(1), help="With no WORD, the words to show at each end.  [default: 10]"
)
@restrict_vocab_option("all")
@vectors_option
@json_option
def axis(words: tuple[str, ...], source: Source, as_json: bool, **options: Any) -> None:
    """Rank words along a direction given by pairs of opposites.

    With no WORD, show both ends of the vocabulary.

    \b
    vecsearch axis -p good bad -p beautiful ugly scent smell famous notorious
    vecsearch axis -p ancient modern -p old new -k 5
    """
    from vecsearch.explore.axis import rank_along_axis

    ranking = rank_along_axis(source.load(), words=words or None, **options)
    if as_json:
        print_json([ranking.to_dict()])
        return
    rows = [(word, f"{score:+.3f}") for word, score in ranking]
    above = int((ranking.scores >= 0).sum())
    high, low = ranking.pairs[0]
    print_table(["Word", f"{high} (+) to {low} (-)"], *filter(None, [rows[:above], rows[above:]]))
