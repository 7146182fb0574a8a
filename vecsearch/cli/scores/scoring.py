"""What the commands that score many models on many sets share."""

import gc
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from vecsearch.cli.options import Source, encoding_option, refuse_overwrite, restrict_vocab_option, stacked
from vecsearch.cli.output import note, print_json, print_table, say
from vecsearch.errors import VecsearchError
from vecsearch.evaluation.names import distinct_names
from vecsearch.evaluation.report.summaries import NAME_COLUMNS, Contest, Grid, protocols, verdicts

if TYPE_CHECKING:
    from vecsearch.index.words import Index

matching_options = stacked(
    restrict_vocab_option("300000"),
    click.option("--case-sensitive", is_flag=True, help="Match words only in the case that they have."),
    encoding_option,
)


class Run:
    """Scores the models one at a time, and goes on after a failure."""

    def __init__(self, sources: Sequence[Source], contests: Sequence[Contest] = ()) -> None:
        self.sources, self.contests = sources, contests
        self.failures: list[str] = []
        self.skipped: list[str] = []

    def protect_inputs(self, output: str) -> None:
        files = (file for contest in self.contests for file in contest.test_set.files)
        refuse_overwrite(output, *(source.path for source in self.sources), *files)

    def fail(self, message: object) -> None:
        note(f"Error: {message}")
        self.failures.append(str(message))

    def each_model(self, work: Callable[[str, "Index"], None]) -> None:
        names = distinct_names(source.path or "sample" for source in self.sources)
        for model, source in zip(names, self.sources, strict=True):
            if model != names[0]:
                gc.collect()
            try:
                work(model, source.load())
            except VecsearchError as error:
                self.fail(error)
            except MemoryError:
                self.fail(f"{model} does not fit in memory. --limit reads only its first words.")

    def hold(self) -> None:
        """Fill in the reports and comparisons. Failures end the command only if nothing at all was scored."""
        self.each_model(self._score)
        if not any(contest.reports for contest in self.contests):
            if not self.failures:
                self.fail("no default set can be scored. Name a set in the language of the vectors.")
            self.finish()
        for contest in self.contests:
            if contest.compare is not None and len(contest.reports) > 1:
                try:
                    contest.comparison = contest.compare(contest.reports)
                except VecsearchError as error:
                    note(f"Warning: no comparison. {error}")

    def _score(self, model: str, index: "Index") -> None:
        for contest in self.contests:
            try:
                contest.reports[model] = contest.score(index, contest.test_set)
            except VecsearchError as error:
                if contest.is_default:
                    self.skipped.append(f"The default set {contest.test_set.name} is skipped: {error}")
                    note(self.skipped[-1])
                else:
                    self.fail(error)

    def print_records(self) -> None:
        print_json(record for contest in self.contests for record in contest.records())

    def print_conclusions(self, *remarks: str) -> None:
        """What follows the scores: the protocol, `remarks` and the comparisons."""
        for line in (*(f"Protocol: {protocol}." for protocol in protocols(self.contests)), *remarks):
            say(line)
        for title, grid, caveats in verdicts(self.contests):
            say()
            say(f"{title}:")
            print_grid(grid)
            for caveat in caveats:
                say(caveat)

    def finish(self) -> None:
        """A script must be able to tell that some results are missing."""
        if self.failures:
            raise click.exceptions.Exit(2)


def print_grid(grid: Grid) -> None:
    header, groups = list(grid[0][0]), ([list(row.values()) for row in group] for group in grid)
    print_table(header, *groups, text_columns=len(NAME_COLUMNS.intersection(header)))
