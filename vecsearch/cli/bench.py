"""`vecsearch bench`."""

import json
import sys
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vecsearch.benchmark.units import duration, megabytes, number, percent
from vecsearch.cli.options import Source, encoding_option, json_option, refuse_overwrite, vectors_option
from vecsearch.cli.output import check_writable, note, print_json, print_table, say
from vecsearch.runtime.files import replacing
from vecsearch.text.printable import printable

if TYPE_CHECKING:
    from vecsearch.benchmark.report import Earlier, Figure, Report

TASKS = ("loading", "analogies", "nearest", "approximate", "sentences")


@click.command()
@click.argument("tasks", nargs=-1, type=click.Choice(TASKS), metavar="[TASK]...")
@click.option("-o", "--output", metavar="FILE", help="Also save the result, as JSON.")
@click.option("--compare", metavar="FILE", help="Set each time beside the one in this earlier result.")
@click.option("--plot", metavar="FILE", help="Draw speed-ups, and recall against throughput (.png or .svg).")
@click.option(
    "--budget",
    type=click.FloatRange(0, 3600, min_open=True),
    default=0.3,
    show_default=True,
    metavar="SECONDS",
    help="Stop repeating a measurement after this long.",
)
@encoding_option
@json_option
@vectors_option
def bench(
    tasks: tuple[str, ...],
    output: str | None,
    compare: str | None,
    plot: str | None,
    budget: float,
    encoding: str,
    as_json: bool,
    source: Source,
) -> None:
    """Time vecsearch beside gensim, FAISS and NumPy.

    The tasks are loading, analogies, nearest, approximate and sentences: by default, all.
    """
    from vecsearch.benchmark.report import Earlier, run

    for path in filter(None, (output, plot)):
        refuse_overwrite(path, source.path, compare)
        check_writable(path)
    if plot is not None:
        from vecsearch.explore.pictures import picture_kind

        picture_kind(plot)
        if output is not None and Path(output).resolve() == Path(plot).resolve():
            raise click.UsageError("--output and --plot name the same file.")
    earlier = None if compare is None else Earlier.read(compare, encoding)
    report = run(source.load(), map(_announced, dict.fromkeys(tasks or TASKS)), budget)

    record = report.to_dict()
    if earlier is not None:
        record["differences"] = earlier.differences(report)
        for saved, figure in zip(record["figures"], report.figures, strict=True):
            saved["against_earlier"] = earlier.gain(figure)
    if output is not None:
        with replacing(output) as file:
            file.write(json.dumps(record, indent=1).encode() + b"\n")
    if plot is not None:
        _draw(report, plot)
    for warning in report.machine.warnings:
        note(f"Warning: a peer is not at its best. {warning}")
    if as_json:
        print_json([record])
    else:
        _print(report, earlier)


def _announced(task: str) -> str:
    if sys.stderr.isatty():
        note(f"Timing: {task}")
    return task


def _print(report: "Report", earlier: "Earlier | None") -> None:
    say(f"Vectors: {report.vectors}, {report.words:,} words x {report.dimensions} dimensions")
    for line in report.machine.lines():
        say(line)
    for task, figures in groupby(report.figures, attrgetter("task")):
        jobs = [
            [{"Job": "" if place else job, **_cells(one, earlier)} for place, one in enumerate(entries)]
            for job, entries in groupby(figures, attrgetter("job"))
        ]
        columns = [name for name in jobs[0][0] if any(row[name] for rows in jobs for row in rows)]
        say()
        groups = ([[row[name] for name in columns] for row in rows] for rows in jobs)
        print_table([task.capitalize(), *columns[1:]], *groups, text_columns=2)
    changes = [] if earlier is None else earlier.differences(report)
    if remarks := [*(f"Changed since the earlier result: {change}" for change in changes), *report.advice()]:
        for remark in ["", *remarks]:
            say(remark)


def _cells(figure: "Figure", earlier: "Earlier | None") -> dict[str, str]:
    gain = earlier and earlier.gain(figure)
    return {
        "Engine": figure.engine,
        "Median": duration(figure.seconds),
        "99th pct.": duration(figure.p99_seconds) if figure.p99_seconds else "",
        f"{figure.unit.capitalize()}/s": number(figure.throughput),
        "Peak memory": megabytes(figure.peak_bytes),
        "Agreement": percent(figure.agreement),
        "Recall": percent(figure.recall),
        "Speed-up": f"{number(figure.speed_up)}x" if figure.speed_up else "",
        "Against earlier": f"{number(gain)}x" if gain else "",
    }


def _draw(report: "Report", path: str) -> None:
    from vecsearch.benchmark.charts import draw
    from vecsearch.explore.pictures import write_picture

    bars = []
    panels: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for figure in report.figures:
        if figure.task == "approximate":
            engine = [*figure.engine.split(), "exact"][1]
            points = panels.setdefault(figure.job, {}).setdefault(engine, [])
            points.append((1 if figure.recall is None else figure.recall, figure.throughput))
        elif figure.speed_up and figure.against:
            bars.append((f"{figure.task.capitalize()}: {figure.job}", figure.speed_up, figure.against))
    if not bars and not panels:
        note("Warning: with no peer installed for these tasks, there is nothing to draw.")
        return
    write_picture(
        path, lambda: draw(printable(f"{report.vectors}. {report.machine.lines()[0]}"), bars, panels)
    )
