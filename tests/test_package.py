import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import vecsearch
from vecsearch.index.words import contents

PACKAGE = Path(vecsearch.__file__).parent
LAYERS = [
    "errors",
    "runtime",
    "text",
    "store",
    "search",
    "formats",
    "index",
    "adapters",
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


def test_no_folder_is_a_long_list_and_the_top_holds_only_the_ways_in():
    assert {path.stem for path in PACKAGE.glob("*.py")} == {"__init__", "__main__", "errors"}
    sizes = Counter(path.parent for path in PACKAGE.rglob("*.py") if path.stem != "__init__")
    assert max(sizes.values()) <= 15


def test_searching_knows_nothing_of_words():
    sources = [path.read_text(encoding="utf-8") for path in (PACKAGE / "search").rglob("*.py")]
    imported = {
        name for source in sources for name in re.findall(r"vecsearch\.((?:store|text)\.\w+)", source)
    }
    assert imported == {"store.segment", "store.snapshot", "store.spools"}


def test_an_index_shows_only_what_the_docs_describe():
    docs = "".join(path.read_text(encoding="utf-8") for path in (PACKAGE.parent / "docs").glob("*.md"))
    shown = [name for name in dir(vecsearch.load()) if not name.startswith("_")]
    assert [name for name in shown if not re.search(rf"[`.]{name}\b", docs)] == []


def test_without_the_packages_that_some_platforms_lack(tmp_path):
    code = """
import gzip, sys
sys.modules["isal"] = sys.modules["gensim"] = None
import vecsearch
from vecsearch.cli.main import main
from vecsearch.text import streams

streams._SMALL_GZIP = 0
main(["info", "--verify", "with.vecsearch"], standalone_mode=False)
main(["export", "with.vecsearch", "-o", "out.bin.gz"], standalone_mode=False)
assert gzip.open("out.bin.gz").read().startswith(b"3 3")
index = vecsearch.load("out.bin.gz")
assert index.nearest("a", k=1).words == [["c"]]
index.save("without.vecsearch")
for call in index.to_gensim, lambda: vecsearch.score_pairs(index, "simlex999"):
    try:
        sys.exit(call())
    except vecsearch.VecsearchError as error:
        print(error, file=sys.stderr)
"""
    vecsearch.Index(["a", "b", "c"], [[1, 0, 0], [0, 1, 0], [2, 0, 1]]).save(tmp_path / "with.vecsearch")
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "vecsearch[gensim]" in done.stderr and "Install gensim" in done.stderr
    contents(vecsearch.load(tmp_path / "without.vecsearch")).origin.verify()
