import re
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_prints_what_it_shows(capsys):
    pytest.importorskip("gensim")
    page = TUTORIAL.read_text(encoding="utf-8")
    steps = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", page, re.DOTALL)
    assert len(steps) == page.count("```python") > 0
    names = {}
    for code, shown in steps:
        exec(code, names)
        assert capsys.readouterr().out == shown
