"""bench/figures.py, on a project that has one small script."""

import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

SCRIPT = '''"""Toys."""
from parts import Race, main, part

@part("Spinning")
def speed():
    """By hand."""
    yield Race("A top", 0.5, {"slow": 4.0, "quick": 1.0}, target=3, agreement=1.0, headline="Tops")
    yield Race("A hoop", 0.002, {"slow": 0.004, "quick": 0.0005})
    yield Race("A ball", 0.002, {"slow": 0.004, "quick": 0.0015})

@part("Quality")
def quality():
    yield {"Toy": "a|b", "Score": 7}

@part("Broken")
def broken():
    raise RuntimeError

main()
'''
QUOTES = """
QUOTES["top"] = lambda: cell("toys:speed", "top", "vecsearch")
QUOTES["kite"] = lambda: cell("toys:speed", "kite", "vecsearch")
"""
PAGE = """A top takes <!--top-->an age<!--/-->, and a kite <!--kite-->a day<!--/-->.
<!-- figures toys:speed -->
stale
<!-- /figures -->
<!-- figures losses -->
<!-- /figures -->
"""


def test_results_reach_the_pages_and_what_is_missing_is_reported(tmp_path):
    def figures(*options):
        return subprocess.run(
            [sys.executable, bench / "figures.py", *options], capture_output=True, text=True
        )

    pytest.importorskip("matplotlib")
    bench, readme = tmp_path / "bench", tmp_path / "README.md"
    bench.mkdir()
    for name in "parts.py", "figures.py", "quotes.py", "chart.py":
        shutil.copy(Path(__file__).parents[2] / "bench" / name, bench)
    with (bench / "quotes.py").open("a") as file:
        file.write(QUOTES)
    (bench / "toys.py").write_text(SCRIPT)
    readme.write_text(PAGE)

    done = figures()

    assert done.returncode == 1
    assert "toys:broken failed" in done.stderr
    assert "toys:speed has no row that matches 'kite'" in done.stderr
    short, full = (path.read_text(encoding="utf-8") for path in (readme, bench / "README.md"))
    assert short.startswith("A top takes <!--top-->500 ms<!--/-->, and a kite <!--kite-->a day<!--/-->.\n")
    assert "| A top | 500 ms | 4.00 s | 1.00 s | **2.00×** | 100% |" in short
    assert short.endswith("--- |\n| Spinning | A hoop | 2.00 ms | quick: 500 µs |\n<!-- /figures -->\n")
    assert "stale" not in short
    assert "| A top | 500 ms | 4.00 s | 1.00 s | **2.00×** | 3×, missed | 100% |" in full
    assert "\n\nBy hand.\n" in full
    assert "| Toy | Score |\n| --- | --- |\n| a\\|b | 7 |\n" in full

    readme.write_text(PAGE)
    assert "README.md is stale" in figures("--check").stderr
    assert readme.read_text() == PAGE


def test_the_chart_and_the_limits_name_the_approximate_peers(monkeypatch):
    def race(job, peer, time, speed_up):
        cells = {"vecsearch": "2.00 ms", peer: time, "Speed-up": speed_up}
        return {"Job": job, **cells, "Our recall": "96.20%", "Theirs": "94.90%"}

    pytest.importorskip("matplotlib")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    chart, quotes = map(import_module, ("chart", "quotes"))
    races = [
        race(f"`{file}`, {batch} a call, recall 0.95", *peer)
        for file in ("lg.bin", "minilm.npy")
        for batch in ("1 query", "4,096 queries")
        for peer in (
            ("SymphonyQG", "500 µs", "**0.250×**"),
            ("ScaNN", "4.00 ms", "**2.00×**"),
            ("Our exact engine", "1.00 ms", "**0.500×**"),
        )
    ]
    races.append(race("`lg.bin`, building", "ScaNN", "4.00 ms", "**2.00×**"))
    kept = quotes.kept_result
    monkeypatch.setattr(
        quotes, "kept_result", lambda key: {"rows": races} if key == quotes.APPROXIMATE else kept(key)
    )

    assert quotes.approximate_losses() == "SymphonyQG, for some single queries or batches"
    panel = chart.draw(*quotes.charted()).axes[4]
    assert [label.get_text() for label in panel.get_yticklabels()] == ["vecsearch ivf", "SymphonyQG", "ScaNN"]
    assert [label.get_text() for label in panel.texts] == ["500 (96.2%)", "2,000 (94.9%)", "250 (94.9%)"]
