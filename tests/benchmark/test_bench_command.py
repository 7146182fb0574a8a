import json

import numpy as np
import pytest
from click.testing import CliRunner

from vecsearch import Index, read_analogies
from vecsearch.benchmark import tasks, timing
from vecsearch.benchmark.report import advice
from vecsearch.cli import bench
from vecsearch.cli.main import main

QUICK = "--budget", "0.001", "--limit", "1500"


@pytest.fixture(scope="module", autouse=True)
def _no_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "settle", lambda: None)
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the output, result file and picture of one run of every task."""
    pytest.importorskip("matplotlib")
    folder = tmp_path_factory.mktemp("bench")
    arguments = ["bench", *QUICK, "--json", "-o", str(folder / "a.json"), "--plot", str(folder / "a.svg")]
    (folder / "printed").write_text(CliRunner().invoke(main, arguments, catch_exceptions=False).stdout)
    return folder


def test_every_task_is_timed_with_its_answers_compared(folder):
    (line,) = (folder / "printed").read_text().splitlines()
    report = json.loads(line)
    assert report == json.loads((folder / "a.json").read_text())
    assert (report["words"], len(report["advice"])) == (1500, 2)
    assert tuple(dict.fromkeys(one["task"] for one in report["figures"])) == bench.TASKS
    assert {*bench.TASKS} == {*tasks.ON_WORDS, *tasks.ON_VECTORS}
    for figure in report["figures"]:
        if figure["target"] is not None:
            assert figure["engine"].endswith(f" {figure['target']}")
            assert figure["job"] == "1 query a call" or figure["recall"] >= figure["target"] - 0.05, figure
        elif figure["engine"] != "vecsearch":
            assert figure["agreement"] == 1, figure
        assert (figure["p99_seconds"] is not None) == (figure["job"] == "1 query a call")


def test_the_speed_up_is_against_the_fastest_peer(folder):
    figures = json.loads((folder / "a.json").read_text())["figures"]
    ours, *others = (one for one in figures if one["job"] == "16 queries a call")
    peers = [one for one in others if not one["engine"].startswith("vecsearch")]
    assert ours["speed_up"] == min(peer["seconds"] for peer in peers) / ours["seconds"]
    assert ours["throughput"] == 16 / ours["seconds"]


def test_the_picture_has_speed_ups_and_recall(folder):
    picture = (folder / "a.svg").read_text()
    assert "Nearest: 256 queries a call" in picture
    assert "Recall at 10" in picture


def test_a_comparison_gives_ratios_and_what_changed(cli, folder, tmp_path):
    earlier = json.loads((folder / "a.json").read_text())
    for figure in earlier["figures"]:
        figure["seconds"] = 1000.0
    earlier["machine"]["threads"] = 99
    (tmp_path / "slow.json").write_text(json.dumps(earlier))
    shown = cli(
        "bench", "sentences", *QUICK, "--compare", tmp_path / "slow.json", "-o", tmp_path / "b.json"
    ).stdout
    assert "Against earlier" in shown
    assert "threads: 99 then" in shown
    assert "Loading" not in shown
    for figure in json.loads((tmp_path / "b.json").read_text())["figures"]:
        assert figure["against_earlier"] == 1000 / figure["seconds"]


def test_vectors_in_no_language(cli, tmp_path):
    vectors = np.random.default_rng(0).standard_normal((60, 9))
    vectors[3] = 0
    Index([f"item {number}" if number % 2 else f"#{number}" for number in range(60)], vectors).save(
        tmp_path / "v"
    )
    result = cli(
        "bench", "loading", "analogies", "sentences", "-v", tmp_path / "v", "--budget", 0.001, "--json"
    )
    figures = json.loads(result.stdout)["figures"]
    assert any("random questions" in figure["job"] for figure in figures)
    assert {figure["agreement"] for figure in figures} == {None, 1}


@pytest.mark.parametrize("known", [0, 300])
def test_the_peers_search_no_pieces_of_words(cli, tmp_path, known):
    words = list(dict.fromkeys(map(str.lower, read_analogies("google").words)))[-known:][:known]
    words += [f"word{number}" for number in range(50)]
    tokens = ["▁", *(token for number, word in enumerate(words) for token in (f"▁{word}", f"end{number}"))]
    Index(tokens, np.random.default_rng(0).standard_normal((len(tokens), 9))).save(tmp_path / "v")
    figures = json.loads(cli("bench", "analogies", "-v", tmp_path / "v", *QUICK, "--json").stdout)["figures"]
    assert ("Google" if known else "random") in figures[0]["job"]
    assert {figure["agreement"] for figure in figures} == {None, 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--compare", "old.json"], "not a result of vecsearch bench"),
        (["--compare", "old.json", "-o", "old.json"], "is an input"),
        (["--plot", "speed.gif"], ".png or .svg"),
        (["-o", "nowhere/result.json"], "folder"),
        (["--limit", 5], "at least 20 words"),
    ],
)
def test_bad_input_is_refused_before_any_timing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.json").write_text('{"format": 1, "figures": [{}]}')
    result = cli("bench", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_the_advice_quotes_the_tables_speed_up():
    tuned = {"job": "1 query a call", "engine": "vecsearch ivf 0.95", "recall": 0.96, "speed_up": 3.15}
    tuned["target"] = 0.95
    (line,) = advice([tuned | {"engine": "vecsearch hnsw 0.95", "speed_up": 2}, tuned])
    assert "the ivf engine is 3.15 times" in line
    assert "the fastest" not in line
    (line,) = advice([tuned, tuned | {"engine": "FAISS HNSW 0.95", "speed_up": 4}])
    assert "the ivf engine is 3.15 times" in line and "FAISS HNSW is the fastest: 4.00 times" in line
    assert "keep the default" in next(advice([tuned | {"speed_up": 1.2}]))
