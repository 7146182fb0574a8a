"""bench/figures.py, on a project that has one small script."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = '''"""Toys."""
from parts import Race, main, part

@part("Spinning")
def speed():
    """By hand."""
    yield Race("A top", 0.5, {"slow": 4.0, "quick": 1.0}, target=3, agreement=1.0, headline="Tops")

@part("Quality")
def quality():
    yield {"Toy": "a|b", "Score": 7}

@part("Broken")
def broken():
    raise RuntimeError

main()
'''


def test_parts_land_in_their_regions_and_a_failure_is_reported(tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "docs/images").mkdir(parents=True)
    (tmp_path / "bench").mkdir()
    for name in "parts.py", "figures.py":
        shutil.copy(Path(__file__).parents[2] / "bench" / name, tmp_path / "bench")
    (tmp_path / "bench/toys.py").write_text(SCRIPT)
    (tmp_path / "README.md").write_text(
        "Before\n<!-- figures toys:quality -->\nstale\n<!-- /figures -->\nAfter\n"
    )
    (tmp_path / "docs/performance.md").write_text("<!-- figures rest -->\n<!-- /figures -->\n")

    done = subprocess.run([sys.executable, tmp_path / "bench/figures.py"], capture_output=True, text=True)

    assert done.returncode == 1
    assert "toys:broken" in done.stderr
    readme, page = (
        (tmp_path / name).read_text(encoding="utf-8") for name in ("README.md", "docs/performance.md")
    )
    assert readme.startswith(
        "Before\n<!-- figures toys:quality -->\n| Toy | Score |\n| --- | --- |\n| a\\|b | 7 |\n"
    )
    assert readme.endswith("<!-- /figures -->\nAfter\n")
    assert "stale" not in readme
    assert "| A top | 500 ms | 4.00 s | 1.00 s | **2.00×** | 3×, missed | 100% |\n\nBy hand.\n" in page
    assert "Quality" not in page
    assert (tmp_path / "docs/images/speed.png").read_bytes().startswith(b"\x89PNG")
