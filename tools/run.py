"""Run a command in the project's own virtual environment, which is made and filled on first use.

python3 tools/run.py vecsearch analogies
python3 tools/run.py pytest
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
ENVIRONMENT = PROJECT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
EXTRAS = {"pytest": "test", "ruff": "lint,test", "mypy": "lint,test"}


def install(extras: str) -> None:
    """Install the project with these extras, unless that was done for this very pyproject.toml."""
    digest = hashlib.sha256((PROJECT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    stamp = ENVIRONMENT / f"installed-{extras}-{digest}"
    if stamp.exists():
        return
    print(f"Installing vecsearch[{extras}] into {ENVIRONMENT}. This is done once.", file=sys.stderr)
    if not any(PROGRAMS.glob("pip*")):
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    pip = [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--editable", f".[{extras}]"], check=True, cwd=PROJECT, stdout=sys.stderr)
    stamp.touch()


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("vecsearch needs Python 3.11 or later.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    program, *arguments = sys.argv[1:]
    try:
        install(EXTRAS.get(program, "plot"))
    except subprocess.CalledProcessError as error:
        return error.returncode
    os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', '')}"
    command = [str(PROGRAMS / program), *arguments]
    try:
        if os.name == "nt":
            return subprocess.call(command)
        os.execv(command[0], command)
    except FileNotFoundError:
        sys.exit(f"There is no program {program!r} in {PROGRAMS}.")


if __name__ == "__main__":
    sys.exit(main())
