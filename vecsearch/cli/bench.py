"""`vecsearch bench`."""

import json
import sys
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import click

from vecsearch.benchmark.units import duration, megabytes, number, percent
from vecsearch.cli.options import Source, encoding_option, json_option, refuse_overwrite, vectors_option
from vecsearch.cli.output import check_writable, note, print_json, print_table, say
from vecsearch.runtime.files import replacing
from vecsearch.text.printable import printable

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
    from vecsearch.benchmark.machine import Machine
    from vecsearch.benchmark.report import Earlier, run

    for path in filter(None, (output, plot)):
        refuse_overwrite(path, source.path, compare)
        check_writable(path)
    if plot is not None:
        from vecsearch.explore.pictures import picture_kind

        picture_kind(plot)
        if output is not None and Path(output).resolve() == Path(plot).resolve():
            raise click.UsageError("--output and --plot name the same file.")
    earlier = None if compare is None else Earlier(compare, encoding)
    report = run(source.load(), map(_announced, dict.fromkeys(tasks or TASKS)), budget)
    if earlier is not None:
        earlier.compare(report)
    if output is not None:
        with replacing(output) as file:
            file.write(json.dumps(report, indent=1).encode() + b"\n")
    machine = Machine(**report["machine"])
    if plot is not None:
        _draw(report["figures"], f"{report['vectors']}. {machine.lines()[0]}", plot)
    for warning in machine.warnings:
        note(f"Warning: a peer is not at its best. {warning}")
    if as_json:
        print_json([report])
        return
    say("Vectors: {vectors}, {words:,} words x {dimensions} dimensions".format(**report))
    for line in machine.lines():
        say(line)
    for task, figures in groupby(report["figures"], itemgetter("task")):
        _print_task(task, figures)
    changes = [f"Changed since the earlier result: {change}" for change in report.get("differences", ())]
    if remarks := changes + report["advice"]:
        for remark in ["", *remarks]:
            say(remark)


def _announced(task: str) -> str:
    if sys.stderr.isatty():
        note(f"Timing: {task}")
    return task


def _print_task(task: str, figures: Iterable[dict[str, Any]]) -> None:
    """A table with a group of rows for each job, and the columns that some row fills."""
    jobs = [
        [{task.capitalize(): "" if place else job, **_cells(one)} for place, one in enumerate(entries)]
        for job, entries in groupby(figures, itemgetter("job"))
    ]
    columns = [name for name in jobs[0][0] if any(row[name] for rows in jobs for row in rows)]
    groups = ([[row[name] for name in columns] for row in rows] for rows in jobs)
    say()
    print_table(columns, *groups, text_columns=2)


def _cells(figure: dict[str, Any]) -> dict[str, str]:
    return {
        "Engine": figure["engine"],
        "Median": duration(figure["seconds"]),
        "99th pct.": duration(figure["p99_seconds"]) if figure["p99_seconds"] else "",
        f"{figure['unit'].capitalize()}/s": number(figure["throughput"]),
        "Peak memory": megabytes(figure["peak_bytes"]),
        "Agreement": percent(figure["agreement"]),
        "Recall": percent(figure["recall"]),
        "Speed-up": f"{number(figure['speed_up'])}x" if figure["speed_up"] else "",
        "Against earlier": f"{number(gain)}x" if (gain := figure.get("against_earlier")) else "",
    }


def _draw(figures: list[dict[str, Any]], caption: str, path: str) -> None:
    from vecsearch.benchmark.charts import draw
    from vecsearch.explore.pictures import write_picture

    bars = []
    panels: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for one in figures:
        if one["task"] == "approximate":
            points = panels.setdefault(one["job"], {}).setdefault([*one["engine"].split(), "exact"][1], [])
            points.append((1 if one["recall"] is None else one["recall"], one["throughput"]))
        elif one["against"]:
            bars.append((f"{one['task'].capitalize()}: {one['job']}", one["speed_up"], one["against"]))
    if bars or panels:
        write_picture(path, lambda: draw(printable(caption), bars, panels))
    else:
        note("Warning: with no peer installed for these tasks, there is nothing to draw.")
