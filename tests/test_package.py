import ast
import subprocess
import sys
from pathlib import Path

import vecsearch

PACKAGE = Path(vecsearch.__file__).parent
LAYERS = [
    "errors",
    "runtime",
    "text",
    "store",
    "search",
    "formats",
    "index",
    "sentences",
    "corpus",
    "explore",
    "evaluation",
    "benchmark",
    "cli",
]
LEVELS = {name: level for level, name in enumerate([*LAYERS, "__init__", "__main__"])}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from ([*name, "__init__"][1] for name in names if name[0] == "vecsearch")


def test_imports_point_down():
    wrong = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        for own in [Path(path.relative_to(PACKAGE).parts[0]).stem]
        for part in imported_parts(path)
        if part != own and LEVELS.get(part, len(LEVELS)) >= LEVELS[own]
    ]
    assert wrong == []


def test_every_public_name_resolves_to_its_own_object():
    assert [getattr(vecsearch, name).__name__ for name in vecsearch.__all__] == vecsearch.__all__


def test_help_loads_nothing_heavy():
    code = """
import sys
from vecsearch.cli.main import COMMANDS, main
for arguments in [[], *([command] for command in COMMANDS)]:
    main([*arguments, "--help"], standalone_mode=False)
assert not {"numpy", "faiss", "numba", "rich", "scipy", "gensim"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
