import csv
import json
import re
import weakref

import pytest

from vecsearch.cli.options import Source

HOSTILE = "</script><script>document.title='run'</script>"
VECTORS = {
    "man": "1 0 0",
    "king": "1 1 0",
    "woman": "0 0 1",
    "queens": "0 1 1",
    "queen": "0 1 0.5",
    "=1+1": "-1 -1 0",
    HOSTILE: "-1 -0.5 0.2",
    "\x1b[31mred": "0.5 -1 -1",
}
QUESTIONS = f"""\
: royal
man king woman queen
man king woman queens
: <img/src=x>[bold]\x1b[2J
man =1+1 {HOSTILE} \x1b[31mred
man king woman empress
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, left_out in [("one.txt", None), ("two.txt", "queens")]:
        (tmp_path / name).write_text(
            "".join(f"{word} {row}\n" for word, row in VECTORS.items() if word != left_out)
        )
    (tmp_path / "broken.txt").write_text("man 1 0 0\nking 1 nan 0\n")
    (tmp_path / "set.txt").write_text(QUESTIONS)
    (tmp_path / "pairs.csv").write_text(
        "man,king,8\nman,woman,3\nking,queen,6\nqueen,queens,9\nKing,woman,\n"
    )


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("asked", [[], ["--restrict-vocab", "all"]])
@pytest.mark.parametrize("command", [["analogies", "set.txt"], ["pairs", "pairs.csv"]])
def test_the_words_really_searched_are_stated(cli, command, asked):
    both = [*command, *asked, "-v", "one.txt", "-v", "two.txt"]
    assert re.findall(r"Protocol: (\w+).*first (\d+) words", cli(*both).stdout) == [
        ("one", "8"),
        ("two", "7"),
    ]
    assert re.findall(r"Protocol: .*first (\d+) words", cli(*both, "--limit", 5).stdout) == ["5"]
    stated = [(one["protocol"]["restrict_vocab"], one["candidates"]) for one in records(cli(*both, "--json"))]
    assert stated == [(8, 8), (7, 7)]


def test_predictions_state_the_words_searched(cli, tmp_path):
    cli("analogies", "set.txt", "-v", "one.txt", "--limit", 5, "--predictions", "out.csv")
    rows = csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines())
    assert {row["words_searched"] for row in rows} == {"5"}


def test_no_arguments_scores_the_sample(cli):
    result = cli("analogies")
    assert result.exit_code == 0
    assert "--vectors PATH" in result.stderr and "do not compare" in result.stdout
    [record] = records(cli("analogies", "--json"))
    assert re.search(rf"overall +{record['correct']:,} +{record['answered']:,} +19,544", result.stdout)
    for part in ("gram8-plural", "semantic", "syntactic", "first 13,000 words", "questions a second"):
        assert part in result.stdout


@pytest.mark.parametrize(
    ("options", "correct", "answered"),
    [
        ([], 1, 3),
        (["-k", 2], 3, 3),
        (["--restrict-vocab", 4], 1, 1),
        (["--method", "only-c", "--keep-inputs"], 0, 3),
        (["--engine", "faiss", "--restrict-vocab", "all"], 1, 3),
    ],
)
def test_options(cli, options, correct, answered):
    [record] = records(cli("analogies", "set.txt", "-v", "one.txt", "--json", *options))
    assert (record["correct"], record["answered"], record["total"]) == (correct, answered, 4)


def test_case_and_encoding(cli, tmp_path):
    (tmp_path / "wide.txt").write_text("Man king woman queens\nman king woman queens\n", "utf-16")
    for options, answered in [([], 2), (["--case-sensitive"], 1)]:
        result = cli("analogies", "wide.txt", "-v", "one.txt", "--json", "--encoding", "utf-16", *options)
        assert records(result)[0]["answered"] == answered


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["analogies", "nowhere"], "nowhere is no file"),
        (["analogies", "-v", "one.txt", "--limit", 2], "can answer no question"),
        (["analogies", "--seed", 1, "-v", "nowhere"], "no effect"),
        (["analogies", "set.txt", "-v", "one.txt", "--predictions", "./set.txt"], "is an input"),
        (["analogies", "set.txt", "-v", "broken.txt", "--predictions", "pairs.csv"], "line 2"),
        (["report", "set.txt", "--pairs", "pairs.csv", "-o", "pairs.csv"], "is an input"),
    ],
)
def test_bad_input_gives_one_message_and_changes_no_file(cli, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("Error")) == (2, "", 1)
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_many_models_one_at_a_time_and_a_broken_one(cli, monkeypatch):
    load, loaded = Source.load, []

    def watched(source):
        assert not any(reference() is not None for reference in loaded)
        index = load(source)
        loaded.append(weakref.ref(index._embeddings.store.first.image))
        return index

    monkeypatch.setattr(Source, "load", watched)
    arguments = ["analogies", "set.txt", "-v", "one.txt", "-v", "broken.txt", "-v", "two.txt"]
    result = cli(*arguments, "--json")
    assert result.exit_code == 2 and "broken.txt" in result.stderr
    one, two = records(result)
    assert (one["model"], two["model"], one["comparison"]["common"]) == ("one.txt", "two.txt", 2)
    assert two["comparison"]["versus"]["one.txt"]["value"] == 0.5
    table = cli(*arguments).stdout
    assert "Too few word pairs" in table and "royal" not in table
    assert cli(*arguments, "--sections").stdout.count("royal") == 2


def test_words_stay_text_in_the_terminal_and_in_predictions(cli, tmp_path):
    result = cli("analogies", "set.txt", "-v", "one.txt", "--predictions", "out.csv", "-k", 2)
    assert r"<img/src=x>[bold]\x1b[2J" in result.stdout
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["status"], row["rank"]) for row in rows] == [
        ("correct", "2"),
        ("correct", "1"),
        ("correct", "2"),
        ("unknown", ""),
    ]
    assert (rows[0]["predicted"], rows[0]["candidates"], rows[2]["b"]) == ("queens", "queens queen", "'=1+1")
    assert float(rows[0]["score"]) == pytest.approx(0.958, abs=1e-3)
    cli("analogies", "set.txt", "-v", "one.txt", "--predictions", "out.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert (lines[2]["b"], [line["near_miss"] for line in lines]) == ("=1+1", [True, False, False, False])
    cli("analogies", "set.txt", "-v", "one.txt", "--predictions", "out.tsv")
    assert '"man"\t"king"' in (tmp_path / "out.tsv").read_text()


def test_pairs(cli):
    one, two = records(cli("pairs", "pairs.csv", "-v", "one.txt", "-v", "two.txt", "--json"))
    assert (one["spearman"], one["unscored"], two["coverage"]) == (pytest.approx(1), 1, 0.75)
    assert one["comparison"]["common"] == 3
    assert re.search(r"two.txt +1.0000 .* 75.00%", cli("pairs", "pairs.csv", "-v", "two.txt").stdout)


@pytest.fixture
def page(cli, tmp_path):
    lines = ["king\tqueen\t3", "man\twoman\t1", "queen\tqueen\t5"]
    (tmp_path / "sts.tsv").write_text("\n".join(["sentence1\tsentence2\tscore", *lines]))
    models = ["-v", "one.txt", "-v", "two.txt", "-v", "broken.txt"]
    assert cli("report", "set.txt", "--pairs", "pairs.csv", "--sts", "sts.tsv", *models).exit_code == 2
    return (tmp_path / "report.html").read_text("utf-8")


def test_the_page_is_self_contained(page):
    for part in (
        "Protocol: one.txt: 3cosadd, first 8 words",
        "Protocol: two.txt: first 7 words",
        "accuracy by section",
        "Spearman",
        "sts.tsv",
        "Not scored: broken.txt",
    ):
        assert part in page
    assert (page.count("<script"), "<img" in page, "http:" in page, "https:" in page) == (
        2,
        False,
        False,
        False,
    )
