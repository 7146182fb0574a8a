"""`vecsearch bench`."""

import json
import math
import sys
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vecsearch.benchmark.units import duration, megabytes, number, percent
from vecsearch.cli import options
from vecsearch.cli.output import check_writable, note, print_json, print_table, say
from vecsearch.runtime.files import replacing
from vecsearch.text.printable import printable

if TYPE_CHECKING:
    from vecsearch.benchmark.tasks import Job
    from vecsearch.benchmark.workload import Workload

TASKS = ("loading", "analogies", "nearest", "approximate", "sentences")


@click.command()
@click.argument("tasks", nargs=-1, type=click.Choice(TASKS), metavar="[TASK]...")
@click.option("--queries", metavar="FILE", help="Query vectors.  [default: the file's own, or rows held out]")
@options.count_option("-k", "Neighbours for each query.", 10)
@options.matrix_options
@click.option(
    "--recall",
    "recalls",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    multiple=True,
    default=(0.9, 0.95, 0.99),
    show_default=True,
    metavar="SHARE",
    help="A recall to tune the approximate indexes for. Repeat it for more.",
)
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
@options.encoding_option
@options.json_option
@options.vectors_option
def bench(
    tasks: tuple[str, ...],
    output: str | None,
    compare: str | None,
    plot: str | None,
    encoding: str,
    as_json: bool,
    source: options.Source,
    **asked: Any,
) -> None:
    """Time vecsearch beside FAISS, scikit-learn, gensim, ScaNN, SymphonyQG, USearch and NumPy.

    The tasks are loading, analogies, nearest, approximate and sentences: by default, all that the vectors allow.
    Nearest and approximate take any matrix, and an ann-benchmarks HDF5 file with its queries and true neighbours.
    """
    from vecsearch.benchmark.machine import Machine
    from vecsearch.benchmark.report import Earlier, run
    from vecsearch.benchmark.tasks import ON_VECTORS

    for path in filter(None, (output, plot)):
        options.refuse_overwrite(path, source.path, compare, asked["queries"], asked["ids"])
        check_writable(path)
    if plot is not None:
        from vecsearch.explore.pictures import picture_kind

        picture_kind(plot)
        if output is not None and Path(output).resolve() == Path(plot).resolve():
            raise click.UsageError("--output and --plot name the same file.")
    earlier = None if compare is None else Earlier(compare, encoding)
    job = _read_job(source, tasks, **asked)
    report = run(job, map(_announced, dict.fromkeys(tasks or (ON_VECTORS if job.words is None else TASKS))))
    if earlier is not None:
        earlier.compare(report)
    if output is not None:
        with replacing(output) as file:
            file.write(json.dumps(report, indent=1).encode() + b"\n")
    machine = Machine(**report["machine"])
    if plot is not None:
        _draw(report["figures"], f"{report['vectors']}. {machine.lines()[0]}", report["k"], plot)
    for warning in machine.warnings:
        note(f"Warning: a peer is not at its best. {warning}")
    if disturbed := sum(one["disturbed"] for one in report["figures"]):
        note(
            f"Warning: the machine is too busy for these figures to hold. Other programs took its processors during "
            f"{disturbed} of {len(report['figures'])} timings, which are marked. Run again when it is idle."
        )
    if as_json:
        print_json([report])
        return
    say("Vectors: {vectors}, {words:,} x {dimensions} dimensions".format(**report))
    if job.work is not None:
        say("Searches: {metric}, k = {k}; queries: {queries}".format(**report))
    for line in machine.lines():
        say(line)
    for (task, name), figures in groupby(report["figures"], itemgetter("task", "job")):
        _print_job(f"{task.capitalize()}: {name}", figures)
    changes = [f"Changed since the earlier result: {change}" for change in report.get("differences", ())]
    missing = [f"Left out: {name}: {reason}." for name, reason in report["left_out"].items()]
    if remarks := missing + changes + report["advice"]:
        for remark in ["", *remarks]:
            say(remark)


def _read_job(
    source: options.Source, tasks: tuple[str, ...], recalls: tuple[float, ...], budget: float, **asked: Any
) -> "Job":
    from vecsearch.benchmark.tasks import ON_VECTORS, ON_WORDS, Job
    from vecsearch.benchmark.workload import refuse_few
    from vecsearch.index.words import contents
    from vecsearch.runtime.checking import ALL
    from vecsearch.runtime.parallel import thread_count

    if asked["queries"] == source.path == "-":
        raise click.UsageError("Standard input can supply only one of the queries and the vectors.")
    if any(map(math.isnan, recalls)):
        raise click.UsageError("--recall must be a number.")
    ids, limit = asked.pop("ids"), source.keywords["limit"]
    needs_words = source.asks_for_words or not ON_WORDS.keys().isdisjoint(tasks)
    words = source.load() if needs_words else source.words_if_any() if ids is None else None
    work: Workload | None
    if words is None:
        name, file = str(source.path), options.read_matrix(str(source.path), ids)
        shape, work = file.vectors[:limit].shape, _workload(file.vectors, name, file.metric, limit, **asked)
    else:
        name, shape, store = contents(words).name, (len(words), words.dimensions), contents(words).store
        refuse_few(int((store.norms > 0).sum()), "words with a vector")
        searches = not tasks or not ON_VECTORS.keys().isdisjoint(tasks)
        work = _workload(store.originals(ALL), None, None, None, **asked) if searches else None
    return Job(
        name, shape, words, work, sorted(set(recalls)), budget, thread_count(source.keywords["threads"])
    )


def _workload(
    matrix: Any,
    path: str | None,
    own_metric: str | None,
    limit: int | None,
    queries: str | None,
    k: int,
    metric: str | None,
) -> "Workload":
    """A file's true neighbours hold only for its own queries and metric, among all of its rows."""
    from vecsearch.benchmark.workload import Workload, own_queries
    from vecsearch.index.inputs import metric_for_file

    asked, true = own_queries(path, matrix) if path is not None and queries in (None, path) else (None, None)
    if asked is None and queries is not None:
        asked = options.read_matrix(queries, query_width=matrix.shape[1]).vectors
    metric = metric_for_file(metric, own_metric)
    if len(matrix[:limit]) < len(matrix) or metric != own_metric:
        true = None
    return Workload.of(matrix[:limit], metric, k, asked, true)


def _announced(task: str) -> str:
    if sys.stderr.isatty():
        note(f"Timing: {task}")
    return task


def _print_job(title: str, figures: Iterable[dict[str, Any]]) -> None:
    """A table with the columns that some row fills."""
    rows = list(map(_cells, figures))
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    say()
    say(title)
    print_table(
        columns, ([row[name] for name in columns] for row in rows), text_columns=columns.index("Median")
    )


def _cells(figure: dict[str, Any]) -> dict[str, str]:
    return {
        "Engine": figure["engine"],
        "Setting": figure["setting"],
        "Median": "busy: " * figure["disturbed"] + duration(figure["seconds"]),
        "99th pct.": duration(figure["p99_seconds"]) if figure["p99_seconds"] else "",
        f"{figure['unit'].capitalize()}/s": number(figure["throughput"]),
        "Peak memory": megabytes(figure["peak_bytes"]),
        "Agreement": percent(figure["agreement"]),
        "Recall": percent(figure["recall"]),
        "Build": "" if figure["build_seconds"] is None else duration(figure["build_seconds"]),
        "Index size": megabytes(figure["index_bytes"]),
        "Speed-up": f"{number(figure['speed_up'])}x" if figure["speed_up"] else "",
        "Against earlier": f"{number(gain)}x" if (gain := figure.get("against_earlier")) else "",
    }


def _draw(figures: list[dict[str, Any]], caption: str, k: int, path: str) -> None:
    from vecsearch.benchmark.charts import draw
    from vecsearch.explore.pictures import write_picture

    bars = []
    panels: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for one in figures:
        if one["task"] == "approximate":
            name = one["engine"].rpartition(" ")[0] or f"{one['engine']} exact"
            panels.setdefault(one["job"], {}).setdefault(name, []).append((one["recall"], one["throughput"]))
        elif one["against"]:
            job = ", ".join([one["job"], *one["engine"].split()[1:]])
            bars.append((f"{one['task'].capitalize()}: {job}", one["speed_up"], one["against"]))
    if bars or panels:
        write_picture(path, lambda: draw(printable(caption), bars, panels, k))
    else:
        note("Warning: with no peer installed for these tasks, there is nothing to draw.")
