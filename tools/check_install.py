"""Install the project into a new environment, and score the analogies with it from another folder.

python tools/check_install.py wheel    builds a wheel and installs that
python tools/check_install.py git      installs the last commit by its git URL
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", choices=["wheel", "git"])
    source = parser.parse_args().source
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
        screen, faiss = (
            json.loads(run("vecsearch", "analogies", "--json", "--engine", e)) for e in ("screen", "faiss")
        )
    if not (screen["total"] == 19_544 and screen["correct"] == faiss["correct"] > screen["answered"] / 2):
        sys.exit(f"The installed {source} gave {screen} and {faiss}")
    print(
        f"The {source} install answers {screen['correct']:,} of {screen['answered']:,} correctly, by both engines."
    )


if __name__ == "__main__":
    main()
