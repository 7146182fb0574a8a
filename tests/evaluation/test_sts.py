import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import vecsearch
from vecsearch import Index, SentenceEncoder, VecsearchError, score_sts
from vecsearch.evaluation.readers.sts_sets import read_sentence_pairs
from vecsearch.sentences.choices import WEIGHTINGS

PAIRS = [
    (4.5, "A man plays, sings.", "A man is singing."),
    (0.5, '"Stocks fell, he said', "A cat; a dog."),
    (3.0, "# 1 dog runs", 'The "puppy" runs.'),
    (1.25, "Rain is falling.", "A girl reads zzzq."),
]


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


def lines(pattern, pairs=PAIRS):
    return "".join(
        pattern.format(n=n, s=s, comma=str(s).replace(".", ","), a=a, b=b, qa=quoted(a), qb=quoted(b)) + "\n"
        for n, (s, a, b) in enumerate(pairs)
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("set.tsv", lines("{s}\t{a}\t{b}"))


@pytest.fixture(scope="module")
def encoder():
    return SentenceEncoder(vecsearch.load())


def write(name, text):
    Path(name).write_bytes(text.encode())
    return name


def read(path, **options):
    pairs = read_sentence_pairs(path, **options)
    return list(zip(pairs.gold, pairs.left, pairs.right, strict=True)), pairs.unscored


LAYOUTS = {
    "score first": lines("{s}\t{a}\t{b}"),
    "score last": lines("{a}\t{b}\t{s}"),
    "with ids": lines("{n}\t{a}\t{b}\t{s}"),
    "benchmark": lines("main-news\tMSRpar\t2012test\t000{n}\t{s}\t{a}\t{b}").replace(
        "runs.\n", "runs.\tx\ty\n"
    ),
    "sick": "pair_ID\tsentence_A\tsentence_B\trelatedness_score\tentailment_judgment\n"
    + lines("{n}\t{a}\t{b}\t{s}\tNEUTRAL"),
    "glue": "index\tgenre\tyear\tsentence1\tsentence2\tscore\n" + lines("{n}\tnews\t2012\t{a}\t{b}\t{s}"),
    "commas": lines("{qa},{qb},{s}"),
    "header": "Sentence 1,Sentence 2,Score\n" + lines("{qa},{qb},{s}"),
    "unknown header": "eins;zwei;Wert\n" + lines("{qa};{qb};{comma}"),
    "untidy": "\ufeff# Made by us\nOur pairs\n\n" + lines("{s}\t{a} \t{b}\t\t\r\n# next\r").rstrip(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    assert read(write("set.csv", LAYOUTS[layout])) == (PAIRS, 0)


def test_a_blank_score_is_left_out_and_counted():
    for pattern in ("{s}\t{a}\t{b}", "{a}\t{b}\t{s}"):
        assert read(write("set", lines(pattern, [("", "a", "b"), *PAIRS, ("", "c", "d")]))) == (PAIRS, 2)


def test_two_files():
    path = write("STS.input.news.txt", lines("{a}\t{b}\tsource", [(0, "a", "b"), *PAIRS, (0, "c", "d")]))
    write("STS.gs.news.txt", "\r\n4.5\r\n0,5\r\n3\r\n1.25\r\n\r\n")
    assert read(path) == (PAIRS, 2)
    write("other", "\n4.5\n0.5\n3\n1.25\n5\n\n\n")
    assert read(path, gold="other") == ([*PAIRS, (5, "c", "d")], 1)


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        (None, "0 columns of numbers.*STS.gs.*beside"),
        ("1\n2\n3\n", "4 pairs, but STS.gs.x.txt has 3 lines"),
        ("1\n2\n3\n4\n5\n", "has 5 lines"),
        ("1\n2\nthree\n4\n", "STS.gs.x.txt, line 3"),
        ("\n\n\n\n", "gives no pair a score"),
    ],
)
def test_bad_gold_files(gold, message):
    if gold is not None:
        write("STS.gs.x.txt", gold)
    with pytest.raises(VecsearchError, match=message):
        read(write("STS.input.x.txt", lines("{a}\t{b}")))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("set", "\n", "is empty"),
        ("STS.gs.x.txt", "1\n2\n", "0 of text.*give the sentences .STS.input"),
        ("set", lines("{a}\t{b}"), "0 columns of numbers.*--gold"),
        ("set", lines("{s}\t{s}\t{a}\t{b}"), "Add a header"),
        ("set", lines("{s}\t{a}\t{b}") + "3\talone\n", "line 5: expected a score and two sentences"),
        ("set", lines("{s}\t{a}\t{b}") + "high\ta\tb\n", "line 5: the score 'high'"),
        ("set", lines("{s}\t{a}\t{b}") + "nan\ta\tb\n", "line 5"),
        ("set", lines("{s},{qa},{qb}") + "3,one, two,three\n", "line 5: 4 cells"),
        ("set", lines("{s}\t{a}\t{b}") + '3\t"one\ttwo"\tthree\n', "line 5: 4 cells"),
        ("set", "n/a\tA dog is running.\tThe dog runs.\n" + lines("{s}\t{a}\t{b}"), "line 1: the score"),
        ("set", lines("{qa},{qb},{s}") + "Total,,9.25\n", "line 5: expected"),
        ("set", "sentence1,sentence2,score\n" + lines(",{qb},{s}"), "column 1 should hold sentences"),
    ],
)
def test_bad_tables(name, text, message):
    with pytest.raises(VecsearchError, match=message):
        read(write(name, text))


def test_encoding(encoder):
    Path("latin").write_bytes(lines("{s}\t{a}\t{b}").replace("zzzq", "zzzé").encode("cp1252"))
    with pytest.raises(VecsearchError, match="--encoding"):
        score_sts(encoder, "latin")
    assert score_sts(encoder, "latin", encoding="cp1252").pearson == score_sts(encoder, "set.tsv").pearson


def test_a_worked_example():
    encoder = SentenceEncoder(Index(["x", "y", "z"], [[1, 0], [0.6, 0.8], [0, 1]]), "mean")
    write("set", "4.8\tx\tx\n3.5\tx\ty zzz\n4.1\ty\tz\n1\tx\tzzz\n\tx\ty\n")
    report, gold, cosines = score_sts(encoder, "set"), [4.8, 3.5, 4.1, 1], [1, 0.6, 0.8, 0]
    assert report.pearson == pytest.approx(stats.pearsonr(gold, cosines).statistic)
    assert report.spearman == pytest.approx(1)
    assert (report.pairs, report.unscored, report.empty, report.coverage) == (4, 1, 1, 7 / 9)
    assert (report.within, score_sts(encoder, "set", tolerance=0.5).within) == (0.5, 0.75)
    with pytest.raises(VecsearchError, match="tolerance"):
        score_sts(encoder, "set", tolerance=np.nan)


def test_the_report_names_the_vectors_that_the_encoder_holds(monkeypatch):
    encoder = SentenceEncoder(Index(["x", "y"], [[1, 0], [0.6, 0.8]]), "mean")
    monkeypatch.setitem(encoder._options, "index", vecsearch.load())
    report = score_sts(encoder, [(5, "x", "x"), (3, "x", "y")])
    assert (report.vectors, report.cosines.tolist()) == ("vectors", pytest.approx([1, 0.6]))


def test_no_known_word_is_an_error_that_names_some(encoder):
    with pytest.raises(VecsearchError, match="missing words: 'Привет'"):
        score_sts(encoder, write("set", "1\tПривет мир\tcat\n2\tдом\tкот\n"))


@pytest.fixture
def circle():
    """An index whose word `wN` has the cosine N / 100 with `x`, and sets scored 1 + 4 x cosine squared."""
    cosines = np.r_[np.arange(100) / 100, 1]
    Index([*(f"w{n}" for n in range(100)), "x"], np.c_[cosines, np.sqrt(1 - cosines**2)]).save("circle")
    write("test", "".join(f"{1 + 4 * (n / 100) ** 2}\tx\tw{n}\n" for n in range(1, 98, 2)))
    honest = "".join(f"{1 + 4 * (n / 100) ** 2}\tx\tw{n}\n" for n in range(0, 100, 2))
    write("train", honest + "0\tW51.\tx\n0\tx\tw97\n")
    return SentenceEncoder(vecsearch.load("circle"), "mean")


def test_calibration_learns_the_scale_without_the_shared_pairs(circle):
    plain, report = (score_sts(circle, "test", tolerance=0.01, calibrate=path) for path in (None, "train"))
    assert (plain.within, report.within) == (pytest.approx(0, abs=0.05), 1)
    assert report.to_dict()["calibration"] == {
        "name": "train",
        "pairs": 50,
        "shared": 2,
        "pearson": pytest.approx(1),
    }
    assert report.pearson == plain.pearson
    with pytest.raises(VecsearchError, match="has 0 besides the 49 that it shares"):
        score_sts(circle, "test", calibrate="test")


def test_command(cli, encoder):
    report = score_sts(encoder, "set.tsv")
    assert json.loads(cli("sts", "set.tsv", "--json").stdout) == report.to_dict()
    assert f"{report.pearson:.4f}" in cli("sts", "set.tsv").stdout


def test_command_options(cli, circle):
    shown = cli(
        "sts", "test", "-v", "circle", "-w", "mean", "--calibrate", "train", "--tolerance", 0.01
    ).stdout
    assert "Within 0.01" in shown
    assert "leaving out 2" in shown
    write("texts", lines("{a}\t{b}"))
    assert (
        json.loads(cli("sts", "texts", "--gold", write("gold", "1\n2\n\n4\n"), "--json").stdout)["unscored"]
        == 1
    )


def test_command_compares_all_weightings_and_gives_each_its_options(cli, encoder):
    reports = list(
        map(json.loads, cli("sts", "set.tsv", "-w", "all", "--stop-weight", 2, "--json").stdout.splitlines())
    )
    pearsons = {report["weighting"]: report["pearson"] for report in reports}
    assert tuple(pearsons) == WEIGHTINGS
    assert pearsons["stopword"] == pytest.approx(pearsons["mean"])
    assert pearsons["auto"] == score_sts(encoder, "set.tsv").pearson


def test_command_goes_on_after_broken_vectors(cli, circle):
    result = cli("sts", "test", "-v", "missing", "-v", "circle", "--json")
    assert (result.exit_code, json.loads(result.stdout)["vectors"]) == (2, "circle")
    assert "missing" in result.stderr


def test_the_public_sets_reach_their_targets(data_folder, vectors_folder):
    encoder = SentenceEncoder(vecsearch.load(vectors_folder / "lg.bin"))
    for name, pairs, least in (
        ("sts-dev.csv", 1500, 0.80),
        ("STS.input.images.txt", 750, 0.83),
        ("STS.input.headlines.txt", 750, 0.76),
        ("SICK_trial.txt", 500, 0.70),
    ):
        report = score_sts(encoder, data_folder / "sts" / name)
        assert (report.pairs, report.pearson >= least) == (pairs, True)
