"""Install the project into a new environment, and from another folder search a matrix and score the analogies.

python tools/check_install.py wheel    builds a wheel and installs that
python tools/check_install.py git      installs the last commit by its git URL
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
MATRIX = """
import json
import numpy as np

items, queries = np.split(np.random.default_rng(0).standard_normal((20_050, 64), np.float32), [20_000])
np.save("items.npy", items)
np.save("queries.npy", queries)
print(json.dumps([np.linalg.norm(items - one.astype(float), axis=1).argsort()[:5].tolist() for one in queries]))
"""
"""Writes vectors and queries, and prints their true neighbours."""
SEARCH = "search queries.npy -v items.npy --metric l2 -k 5 --engine screen --json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", choices=["wheel", "git"])
    source = parser.parse_args().source
    os.environ.pop("PYTHONPATH", None)  # It could lead back to the checkout.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def run(program: str, *arguments: str | Path) -> str:
            command = [folder / "env" / "bin" / program, *arguments]
            return subprocess.run(command, check=True, cwd=folder, stdout=subprocess.PIPE, text=True).stdout

        subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
        package = f"git+{PROJECT.as_uri()}"
        if source == "wheel":
            run("pip", "wheel", "--quiet", "--no-deps", PROJECT)
            package = str(next(folder.glob("vecsearch-*.whl")))
        run("pip", "install", "--quiet", "--no-compile", package)
        expected = json.loads(run("python", "-c", MATRIX))
        found = [json.loads(line)["ids"] for line in run("vecsearch", *SEARCH.split()).splitlines()]
        screen, faiss = (
            json.loads(run("vecsearch", "analogies", "--json", "--engine", e)) for e in ("screen", "faiss")
        )
    if found != expected:
        sys.exit(f"The installed {source} found {found}, and NumPy {expected}")
    if not (screen["total"] == 19_544 and screen["correct"] == faiss["correct"] > screen["answered"] / 2):
        sys.exit(f"The installed {source} gave {screen} and {faiss}")
    print(
        f"The {source} install finds NumPy's neighbours, and answers {screen['correct']:,} of"
        f" {screen['answered']:,} analogies correctly by both engines."
    )


if __name__ == "__main__":
    main()
