"""Remakes the figures: `python bench/figures.py [SCRIPT[:PART]...]`.

Each part runs in a process of its own, and its result is kept in bench/results/. From those it writes every table into
bench/README.md, fills in what the user pages quote, and draws the README's chart.
"""

import ast
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click
import quotes
from parts import kept_result, markdown, result_file

from vecsearch.benchmark.machine import Machine
from vecsearch.explore.pictures import write_picture
from vecsearch.runtime.blas import fitting_blas_kernels
from vecsearch.runtime.files import replacing

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent
REGION = re.compile(r"(<!-- figures (\S+) -->\n).*?(<!-- /figures -->)", re.DOTALL)
INLINE = re.compile(r"(<!--(\w+)-->).*?(<!--/-->)")
FIRST = ("exact", "vectors", "approximate", "scale", "shards", "neighbours", "analogies")
PREFACE = """# Benchmarks in full

`python bench/figures.py` writes this page from `results/`. [Performance](../docs/performance.md) is the summary,
[Benchmarking](../docs/benchmarking.md) has the rules of measurement, and [Development](../docs/development.md) says
where the vector files come from. A speed-up is against the fastest peer in its row.
A target is a goal of this project's own.

```sh
python bench/figures.py                            # remake everything
python bench/figures.py sweep neighbours:batches   # only these scripts or parts
python bench/figures.py --kept                     # run nothing: rewrite the pages and the chart
python bench/figures.py --list                     # the parts, and how long each took
python bench/neighbours.py batches                 # print one table, and change nothing
```

To add a table, write a function marked `@part` in any script of this folder, as [parts.py](parts.py) shows, and run
`figures.py` for it. A user page shows that table, less its targets, between the lines
`<!-- figures SCRIPT:PART -->` and `<!-- /figures -->`. For a few of its rows, or one figure in a sentence, add a
function to [quotes.py](quotes.py).
"""

Results = dict[str, dict[str, Any]]


def scripts() -> dict[str, tuple[str, list[str]]]:
    """Each script's heading and the names of its parts, read without running it."""
    found = {}
    for path in sorted(BENCH.glob("*.py"), key=lambda path: ((*FIRST, path.stem).index(path.stem), path)):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
        names = [
            f.name for f in functions if any(ast.unparse(d).startswith("part(") for d in f.decorator_list)
        ]
        if names:
            found[path.stem] = (ast.get_docstring(tree) or path.stem).splitlines()[0].rstrip("."), names
    return found


def fair_environment() -> dict[str, str]:
    """Ours, changed so that every peer's OpenBLAS runs the kernels that fit this processor."""
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_L2_SIZE"}
    if kernels := fitting_blas_kernels():
        environment["OPENBLAS_CORETYPE"] = kernels
    return environment


def run_part(key: str, environment: dict[str, str]) -> bool:
    """Run one part and keep its result. False if it failed."""
    script, name = key.split(":")
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "result.json")
        command = [sys.executable, str(BENCH / f"{script}.py"), name, "--save", str(saved)]
        started = time.perf_counter()
        if subprocess.run(command, env=environment).returncode:
            return False
        result = json.loads(saved.read_text(encoding="utf-8"))[name]
    result["seconds"] = round(time.perf_counter() - started)
    result_file(key).parent.mkdir(exist_ok=True)
    write(result_file(key), json.dumps(result, indent=1, ensure_ascii=False) + "\n")
    return True


def write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def hardware(result: dict[str, Any]) -> str:
    return "{processor}, {threads} threads, {instructions} path".format(**result["machine"])


def table(key: str, result: dict[str, Any], stated_hardware: str = "") -> str:
    """A part's table, with its method, its command, and its hardware unless the page has stated it."""
    where = "" if hardware(result) == stated_hardware else f", on {hardware(result)}"
    notes = [
        result["method"],
        f"Made by `python bench/figures.py {key}`{where}.",
        *result["machine"]["warnings"],
    ]
    return markdown(result["rows"]) + "\n\n" + "\n".join(filter(None, notes)) + "\n"


def without_targets(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    return [{column: cell for column, cell in row.items() if "target" not in column.lower()} for row in rows]


def full_page(results: Results) -> str:
    """bench/README.md: the usual machine, the headlines, then a section for each script."""
    usual = Counter(map(hardware, results.values())).most_common(1)[0][0]
    machines = [result["machine"] for result in results.values() if hardware(result) == usual]
    machine = Machine(**max(machines, key=lambda one: len(one["blas"])))
    headlines = [
        {"Job": one["label"], "Speed-up": quotes.times(one["ratio"]), "Against": one["peer"]}
        for result in results.values()
        for one in result["headlines"]
    ]
    blocks = [PREFACE, "## Machine\n", "".join(f"- {line}\n" for line in machine.lines())]
    blocks += ["## At a glance\n", markdown(headlines) + "\n"]
    for script, (heading, names) in scripts().items():
        keys = [f"{script}:{name}" for name in names if f"{script}:{name}" in results]
        blocks += [f"## {heading}\n"] * bool(keys)
        blocks += [f"### {results[key]['title']}\n\n{table(key, results[key], usual)}" for key in keys]
    return "\n".join(blocks)


def quotation(name: str, results: Results) -> str:
    """What a user page gets for this name: a part's whole table, or what quotes.py makes."""
    if name in results:
        return table(name, results[name] | {"rows": without_targets(results[name]["rows"])})
    made = list(quotes.losses(results)) if name == "losses" else quotes.QUOTES[name]()
    return made if isinstance(made, str) else markdown(without_targets(made)) + "\n"


def fresh_pages(results: Results) -> tuple[dict[Path, str], list[str]]:
    """The text that each page should have, and the quotations that cannot be made. Those stay as they are."""
    faults = []

    def filled(match: re.Match[str]) -> str:
        try:
            return match[1] + quotation(match[2], results) + match[3]
        except (LookupError, ValueError) as error:
            faults.append(f"The docs ask for {match[2]}, which the results do not give: {error!r}")
            return match[0]

    pages = {
        path: INLINE.sub(filled, REGION.sub(filled, path.read_text(encoding="utf-8")))
        for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    }
    return pages | {BENCH / "README.md": full_page(results)}, faults


def write_chart() -> None:
    import chart  # Only here, since Matplotlib is an extra.

    write_picture(ROOT / "docs/images/speed.png", lambda: chart.draw(*quotes.charted()))


@click.command(help=__doc__)
@click.argument("chosen", nargs=-1, metavar="[SCRIPT[:PART]]...")
@click.option(
    "--list", "only_list", is_flag=True, help="Print the names of all parts, and how long each took."
)
@click.option("--kept", is_flag=True, help="Run nothing: write the docs from the results that are kept.")
@click.option("--check", is_flag=True, help="Change nothing: fail if a page differs from those results.")
def main(chosen: tuple[str, ...], only_list: bool, kept: bool, check: bool) -> None:
    keys = [f"{script}:{name}" for script, (_, names) in scripts().items() for name in names]
    if only_list:
        for key in keys:
            seconds = (kept_result(key) or {}).get("seconds")
            print(key if seconds is None else f"{key:30}{seconds:5} s")
        return
    if unknown := set(chosen) - {*keys, *scripts()}:
        raise click.UsageError(f"There is no {', '.join(unknown)}. --list prints what there is.")
    faults = []
    if not (kept or check):
        environment = fair_environment()
        wanted = [key for key in keys if not chosen or {key, key.split(":")[0]} & set(chosen)]
        faults = [
            f"{key} failed, and keeps its earlier figures."
            for key in wanted
            if not run_part(key, environment)
        ]
    pages, missing = fresh_pages({key: result for key in keys if (result := kept_result(key))})
    faults += missing
    for path, text in pages.items():
        if path.exists() and path.read_text(encoding="utf-8") == text:
            continue
        if check:
            faults.append(f"{path.relative_to(ROOT)} is stale. Run python bench/figures.py --kept.")
        else:
            write(path, text)
    try:
        quotes.charted() if check else write_chart()
    except (LookupError, ValueError) as error:
        faults.append(f"The results do not give the chart: {error!r}")
    if faults:
        raise click.ClickException("\n".join(faults))


if __name__ == "__main__":
    main()
