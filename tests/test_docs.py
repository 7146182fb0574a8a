import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
MOST_WORDS, MOST_LINES_ON_PERFORMANCE = 19_000, 150


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def test_the_examples_run(tmp_path):
    """Each page is one script, in a process and a folder of its own."""

    def failure(page):
        code, folder = "\n".join(examples(page)), tmp_path / page.stem
        if not code or (re.search("gensim|word2vec|simlex999|wordsim353", code) and not find_spec("gensim")):
            return ""
        folder.mkdir()
        (folder / "examples.py").write_text(code, encoding="utf-8")
        done = subprocess.run([sys.executable, "examples.py"], cwd=folder, capture_output=True, text=True)
        return f"{page.name}:\n{done.stderr}" if done.returncode else ""

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = "".join(pool.map(failure, PAGES))
    assert not failures, failures


@pytest.mark.parametrize(
    "page",
    [*PAGES, PROJECT / "bench/README.md", PROJECT / "CHANGELOG.md"],
    ids=lambda page: page.relative_to(PROJECT).as_posix(),
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_manual_stays_short():
    words = {page.name: len(page.read_text(encoding="utf-8").split()) for page in PAGES}
    assert sum(words.values()) < MOST_WORDS, words


def test_the_page_on_performance_stays_short():
    page = (PROJECT / "docs/performance.md").read_text(encoding="utf-8")
    assert len(page.splitlines()) <= MOST_LINES_ON_PERFORMANCE


@pytest.mark.parametrize(
    "pattern",
    [r"\| (Its t|T)arget \|", r"^[ -]*<!--\w+-->"],
    ids=["a column of targets", "a figure that starts a line, which Markdown takes for a block of HTML"],
)
def test_no_page_has(pattern):
    assert [page.name for page in PAGES if re.search(pattern, page.read_text(encoding="utf-8"), re.M)] == []


def test_the_figures_are_those_of_the_kept_results():
    done = subprocess.run(
        [sys.executable, PROJECT / "bench/figures.py", "--check"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
