"""The options that make a sentence encoder, which `sts`, `encode` and `find` share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from vecsearch.cli.options import Command, encoding_option
from vecsearch.cli.output import progress_bar
from vecsearch.sentences.choices import POOLINGS, WEIGHTINGS, applies

if TYPE_CHECKING:
    from vecsearch.index.words import Index
    from vecsearch.sentences.encoder import SentenceEncoder


def _weight(name: str, text: str) -> Callable[[Command], Command]:
    return click.option(name, type=float, metavar="X", help=text)


_KEYWORDS = {
    "stop_words": click.option("--stop-words", metavar="FILE", help="Replaces the English stop words."),
    "stop_weight": _weight("--stop-weight", "Of a stop word, in stopword and classes.  [default: 0.5]"),
    "word_weight": _weight("--word-weight", "Of any other word, in stopword and classes.  [default: 2]"),
    "first_weight": _weight("--first-weight", "Of the first word, in classes.  [default: 2]"),
    "name_weight": _weight("--name-weight", "Of a capitalized word, in classes.  [default: 2.5]"),
    "smoothing": _weight("--smoothing", "The a of a / (a + frequency), in auto and sif.  [default: 0.001]"),
    "counts": click.option("--counts", metavar="FILE", help="Word frequencies: a word and its count a line."),
    "components": click.option(
        "--components", type=click.IntRange(0), metavar="N", help="Remove N common components."
    ),
    "whiten": click.option(
        "--whiten/--no-whiten", default=None, help="Whiten the vectors.  [default: in auto]"
    ),
    "pooling": click.option("--pooling", type=click.Choice(POOLINGS), help="[default: mean]"),
    "phrases": click.option(
        "--phrases/--no-phrases", default=None, help="Find New_York.  [default: phrases]"
    ),
}
_OTHERS = [
    click.option(
        "--fit", metavar="CORPUS", help="Learn frequencies and components from one sentence a line."
    ),
    click.option(
        "--encoder", "saved", metavar="FILE", help="A saved encoder, in place of the options above."
    ),
    encoding_option,
]


@dataclass(frozen=True)
class Design:
    """The encoders that a command line asks for: one for each weighting."""

    weightings: tuple[str, ...]
    keywords: dict[str, Any]
    corpus: str | None
    saved: str | None
    encoding: str

    @property
    def inputs(self) -> list[str | None]:
        return [self.keywords.get("stop_words"), self.keywords.get("counts"), self.corpus, self.saved]

    def encoders(self, index: "Index") -> "list[SentenceEncoder]":
        from vecsearch.sentences.encoder import SentenceEncoder
        from vecsearch.sentences.word_lists import read_counts, read_stop_words

        if self.saved is not None:
            return [SentenceEncoder.load(self.saved, index)]
        given = dict(self.keywords)
        for name, read in (("stop_words", read_stop_words), ("counts", read_counts)):
            if name in given:
                given[name] = read(given[name], self.encoding)
        # In a comparison, an option goes to the weightings that it is for. One that is for none is an error.
        idle = {name for name in given if not any(applies(name, one, given) for one in self.weightings)}
        encoders = []
        for one in self.weightings:
            taken = {name: given[name] for name in given if name in idle or applies(name, one, given)}
            encoders.append(SentenceEncoder(index, one, **taken))
        if self.corpus is not None:
            self._fit(self.corpus, encoders)
        return encoders

    def _fit(self, corpus: str, encoders: "list[SentenceEncoder]") -> None:
        from vecsearch.sentences.line_files import Lines

        if not any(encoder.learns for encoder in encoders):
            raise click.UsageError("--fit has no effect here. It is for tfidf, sif, usif and --components.")
        with progress_bar(f"Fitting on {corpus}") as progress:
            lines = Lines(corpus, self.encoding, progress)
            sentences = lines if lines.repeats else list(lines)
            for encoder in encoders:
                encoder.fit(sentences)


def encoder_options(many: bool = False) -> Callable[[Command], Command]:
    """Add the options. The command gets `design: Design`. With `many`, it may hold several weightings."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(
            weighting: tuple[str, ...], fit: str | None, saved: str | None, encoding: str, **given: Any
        ) -> None:
            keywords = {name: value for name in _KEYWORDS if (value := given.pop(name)) is not None}
            if saved is not None and (weighting or keywords or fit):
                raise click.UsageError("--encoder holds all of an encoder's options. Give no others with it.")
            if len(weighting) > 1 and not many:
                raise click.UsageError("This command takes --weighting once.")
            weightings = WEIGHTINGS if "all" in weighting else tuple(dict.fromkeys(weighting)) or ("auto",)
            command(design=Design(weightings, keywords, fit, saved, encoding), **given)

        text = "How words are weighted." + " Repeat it, or give all, to compare." * many + "  [default: auto]"
        choices = click.Choice([*WEIGHTINGS, *["all"] * many])
        weighting = click.option("-w", "--weighting", type=choices, multiple=True, help=text)
        decorated: Command = gather
        for option in reversed([weighting, *_KEYWORDS.values(), *_OTHERS]):
            decorated = option(decorated)
        return decorated

    return decorate
