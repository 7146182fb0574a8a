"""The options that make a sentence encoder, which `sts`, `encode` and `find` share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from vecsearch.cli.options import Command, encoding_option, stacked
from vecsearch.cli.output import progress_bar
from vecsearch.sentences.choices import POOLINGS, TAKEN_BY, WEIGHTINGS, applies

if TYPE_CHECKING:
    from vecsearch.index.words import Index
    from vecsearch.sentences.encoder import SentenceEncoder

_number = functools.partial(click.option, type=float, metavar="X")
_file = functools.partial(click.option, metavar="FILE")
_switch = functools.partial(click.option, default=None)

_KEYWORDS = *TAKEN_BY, "components", "whiten", "pooling", "phrases"
_OPTIONS = (
    _file("--stop-words", help="Replaces the English stop words."),
    _number("--stop-weight", help="Of a stop word, in stopword and classes.  [default: 0.5]"),
    _number("--word-weight", help="Of any other word, in stopword and classes.  [default: 2]"),
    _number("--first-weight", help="Of the first word, in classes.  [default: 2]"),
    _number("--name-weight", help="Of a capitalized word, in classes.  [default: 2.5]"),
    _number("--smoothing", help="The a of a / (a + frequency), in auto and sif.  [default: 0.001]"),
    _file("--counts", help="Word frequencies: a word and its count a line."),
    _number("--components", type=click.IntRange(0), metavar="N", help="Remove N common components."),
    _switch("--whiten/--no-whiten", help="Whiten the vectors.  [default: in auto]"),
    click.option("--pooling", type=click.Choice(POOLINGS), help="[default: mean]"),
    _switch("--phrases/--no-phrases", help="Find New_York.  [default: phrases]"),
    _file("--fit", metavar="CORPUS", help="Learn frequencies and components from one sentence a line."),
    _file("--encoder", "saved", help="A saved encoder, in place of the options above."),
    encoding_option,
)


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
        from vecsearch.sentences.line_files import Lines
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
        if self.corpus is None:
            return encoders
        if not any(encoder.learns for encoder in encoders):
            raise click.UsageError("--fit has no effect here. It is for tfidf, sif, usif and --components.")
        with progress_bar(f"Fitting on {self.corpus}") as progress:
            lines = Lines(self.corpus, self.encoding, progress)
            sentences = lines if lines.repeats else list(lines)
            return [encoder.fit(sentences) for encoder in encoders]


def encoder_options(many: bool = False) -> Callable[[Command], Command]:
    """Add the options. The command gets `design: Design`. With `many`, it may hold several weightings."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(weighting: tuple[str, ...], fit: str | None, saved: str | None, **given: Any) -> None:
            keywords = {name: value for name in _KEYWORDS if (value := given.pop(name)) is not None}
            if saved is not None and (weighting or keywords or fit):
                raise click.UsageError("--encoder holds all of an encoder's options. Give no others with it.")
            if len(weighting) > 1 and not many:
                raise click.UsageError("This command takes --weighting once.")
            weightings = WEIGHTINGS if "all" in weighting else tuple(dict.fromkeys(weighting)) or ("auto",)
            design = Design(weightings, keywords, fit, saved, given.pop("encoding"))
            command(design=design, **given)

        text = "How words are weighted." + " Repeat it, or give all, to compare." * many + "  [default: auto]"
        choices = click.Choice([*WEIGHTINGS, *["all"] * many])
        weighting = click.option("-w", "--weighting", type=choices, multiple=True, help=text)
        return stacked(weighting, *_OPTIONS)(gather)

    return decorate
