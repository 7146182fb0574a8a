"""How a script in bench/ is cut into parts, and what a part reports.

    from parts import Race, main, part, vectors_file

    @part("Loading")
    def loading():
        '''The method: this docstring is printed under the table.'''
        yield Race("lg.bin", ours, {"gensim": theirs}, target=5)

    main()

A part yields one row at a time: a `Race`, or a dictionary of column -> text for any other table.
`python bench/SCRIPT.py [PART...]` prints the tables, and bench/figures.py writes them into the docs.
"""

import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vecsearch.benchmark.timing import Timing
from vecsearch.benchmark.units import duration, number, percent

if TYPE_CHECKING:
    from vecsearch.benchmark.contests import Contest


@dataclass(frozen=True)
class Race:
    """One job, timed for us and for its peers. The ratio is against the fastest peer."""

    job: str
    ours: Timing | float
    peers: Mapping[str, Timing | float]
    target: float | None = None
    """The least ratio that we aim for."""
    agreement: float | None = None
    """The share of the answers that the peers and we have in common."""
    more: Mapping[str, str] | None = None
    """Further columns."""
    headline: str | None = None
    """The label of this race at the top of bench/README.md, for the few that belong there."""

    @classmethod
    def of(cls, contest: "Contest", **more: Any) -> "Race":
        return cls(contest.job, contest.ours, contest.peers, agreement=least_agreement(contest), **more)

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=lambda name: _seconds(self.peers[name]))

    @property
    def ratio(self) -> float:
        return _seconds(self.peers[self.best_peer]) / _seconds(self.ours)

    def cells(self) -> dict[str, str]:
        missed = self.target is not None and self.ratio < self.target
        return {
            "Job": self.job,
            "vecsearch": duration(_seconds(self.ours)),
            **{name: duration(_seconds(timing)) for name, timing in self.peers.items()},
            "Speed-up": f"**{number(self.ratio)}×**",
            "Target": "" if self.target is None else f"{round(self.target, 2):,g}×" + ", missed" * missed,
            "Same answers": percent(self.agreement),
            **(self.more or {}),
        }


def least_agreement(contest: "Contest") -> float:
    """The share of our answers that the least agreeing peer gave."""
    return min(one.agreement for one in contest.entries.values() if one.agreement is not None)


Part = Callable[[], Iterable[Race | Mapping[str, object]]]
_PARTS: dict[str, tuple[str, Part]] = {}


def part(title: str) -> Callable[[Part], Part]:
    """Register a part under its function's name."""

    def register(function: Part) -> Part:
        _PARTS[function.__name__] = title, function
        return function

    return register


def vectors_file(name: str) -> Path:
    """A full-size file of vectors, such as lg.bin."""
    return _folder("VECSEARCH_VECTORS") / name


def data_file(name: str) -> Path:
    """A public test set, such as sts/sts-dev.csv."""
    return _folder("VECSEARCH_TEST_DATA") / name


def result_file(key: str) -> Path:
    """Where bench/figures.py keeps the result of SCRIPT:PART."""
    return Path(__file__).resolve().parent / "results" / f"{key.replace(':', '.')}.json"


def kept_result(key: str) -> Any:
    """The last result of SCRIPT:PART, or None."""
    return json.loads(result_file(key).read_bytes()) if result_file(key).exists() else None


def markdown(rows: list[dict[str, str]]) -> str:
    """A table with every column that some row fills, each placed before the column that follows it there."""
    columns: list[str] = []
    for row in rows:
        place = len(columns)
        for column in reversed(row):
            if column not in columns:
                columns.insert(place, column)
            place = columns.index(column)
    columns = [column for column in columns if any(row.get(column) for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


@click.command()
@click.argument("names", nargs=-1, metavar="[PART]...")
@click.option("--list", "only_list", is_flag=True, help="Print the names of the parts.")
@click.option("--save", type=click.Path(path_type=Path), help="Write the results to this JSON file.")
def main(names: tuple[str, ...], only_list: bool, save: Path | None) -> None:
    """Run the named parts, or all, and print their tables."""
    if only_list:
        print("\n".join(_PARTS))
        return
    if unknown := set(names) - set(_PARTS):
        raise click.UsageError(f"No part is called {', '.join(unknown)}. There are: {', '.join(_PARTS)}")
    results = {name: _run(*_PARTS[name]) for name in names or _PARTS}
    if save:
        save.write_text(json.dumps(results), encoding="utf-8")


def _run(title: str, function: Part) -> dict[str, Any]:
    rows, headlines = [], []
    for row in function():
        if isinstance(row, Race) and row.headline:
            headlines.append({"label": row.headline, "peer": row.best_peer, "ratio": round(row.ratio, 2)})
        rows.append(row.cells() if isinstance(row, Race) else {key: str(cell) for key, cell in row.items()})
        print("  ".join(f"{key}: {cell}" for key, cell in rows[-1].items() if cell), file=sys.stderr)
    from vecsearch.benchmark.machine import Machine  # Last, because it loads FAISS and Numba.

    machine = Machine.here()
    print(f"\n### {title}\n\n{markdown(rows)}\n", flush=True)
    for warning in machine.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    method = inspect.getdoc(function) or ""
    return {
        "title": title,
        "method": method,
        "rows": rows,
        "headlines": headlines,
        "machine": asdict(machine),
    }


def _seconds(timing: Timing | float) -> float:
    return timing.seconds if isinstance(timing, Timing) else timing


def _folder(variable: str) -> Path:
    if not os.environ.get(variable):
        raise click.ClickException(f"Set {variable}: see docs/development.md.")
    return Path(os.environ[variable]).expanduser()
