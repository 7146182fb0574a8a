"""What the commands that score many models on many sets share."""

from collections.abc import Sequence
from typing import Any

import click

from vecsearch.cli.options import Command, Source, encoding_option, refuse_overwrite, restrict_vocab_option
from vecsearch.cli.output import note, print_json, print_table, say
from vecsearch.evaluation.names import distinct_names
from vecsearch.evaluation.report.contests import Contest, Run
from vecsearch.evaluation.report.summaries import Grid, protocols, verdicts

FAILED = 2


def matching_options(command: Command) -> Command:
    """`restrict_vocab`, `case_sensitive` and `encoding`."""
    case = click.option("--case-sensitive", is_flag=True, help="Match words only in the case that they have.")
    return restrict_vocab_option("300000")(case(encoding_option(command)))


def protect_inputs(output: str, sources: Sequence[Source], contests: Sequence[Contest[Any]]) -> None:
    files = (file for contest in contests for file in contest.files)
    refuse_overwrite(output, *(source.path for source in sources), *files)


def run_of(sources: Sequence[Source]) -> Run:
    names = distinct_names(source.path or "sample" for source in sources)
    return Run({name: source.load for name, source in zip(names, sources, strict=True)}, note)


def run_contests(sources: Sequence[Source], contests: Sequence[Contest[Any]]) -> list[str]:
    """Returns what went wrong. That ends the command only if nothing at all was scored."""
    run = run_of(sources)
    run.hold(contests)
    if not any(contest.reports for contest in contests):
        raise click.exceptions.Exit(FAILED)
    return run.failures


def finish(failures: Sequence[str]) -> None:
    """A script must be able to tell that some results are missing."""
    if failures:
        raise click.exceptions.Exit(FAILED)


def print_records(contests: Sequence[Contest[Any]]) -> None:
    print_json(record for contest in contests for record in contest.records())


def print_grid(grid: Grid) -> None:
    print_table(grid.header, *grid.groups, text_columns=grid.text_columns)


def print_conclusions(contests: Sequence[Contest[Any]], *remarks: str) -> None:
    """What follows the scores: the protocol, `remarks` and the comparisons."""
    for line in (*(f"Protocol: {protocol}." for protocol in protocols(contests)), *remarks):
        say(line)
    for title, grid, caveats in verdicts(contests):
        say()
        say(f"{title}:")
        print_grid(grid)
        for caveat in caveats:
            say(caveat)
