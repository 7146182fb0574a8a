"""Training on a corpus of three topics that share no word: each method must find them."""

import gzip
import json
import random
import zipfile
from collections import Counter
from importlib.util import find_spec
from itertools import chain

import numpy as np
import pytest

import vecsearch
from vecsearch import VecsearchError, train
from vecsearch.corpus import prediction

needs_gensim = pytest.mark.skipif(not find_spec("gensim"), reason="gensim is not installed")
METHODS = ["svd", *(pytest.param(method, marks=needs_gensim) for method in ("word2vec", "fasttext"))]
TOPICS = [[f"{topic}{letter}" for letter in "abcdefghijklmnopqrst"] for topic in ("river", "music", "glass")]
SMALL = {"dimensions": 3, "threads": 1}


@pytest.fixture(scope="module")
def lines():
    generator = random.Random(0)
    return [
        " ".join(generator.choices(generator.choice(TOPICS), k=12)).capitalize() + "." for _ in range(3000)
    ]


@pytest.fixture
def corpus(tmp_path, lines):
    path = tmp_path / "corpus.txt"
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def seen_by_gensim(monkeypatch):
    """The sentences that reach gensim's inner loop."""
    Word2Vec = pytest.importorskip("gensim.models").Word2Vec
    seen, real = [], Word2Vec._do_train_job
    monkeypatch.setattr(
        Word2Vec, "_do_train_job", lambda m, job, *more: seen.extend(job) or real(m, job, *more)
    )
    return seen


@pytest.mark.parametrize("method", METHODS)
def test_the_command_writes_an_index_with_real_counts(cli, corpus, lines, tmp_path, method):
    result = cli("train", corpus, "--method", method, "--dimensions", 3, "-o", tmp_path / "out", "--json")
    assert json.loads(result.stdout)["words"] == 60
    assert "only 36,000 words" in result.stderr
    index = vecsearch.load(tmp_path / "out")
    counted = Counter(" ".join(lines).lower().replace(".", "").split())
    assert list(zip(index.words, index._embeddings.counts.tolist(), strict=True)) == counted.most_common()
    for topic in TOPICS:
        assert set(chain(*index.nearest(topic, k=10).words)) <= set(topic)
    if method == "fasttext":
        assert set(index.nearest("riveraa").words[0]) <= set(TOPICS[0])


@pytest.mark.parametrize("method", METHODS)
def test_a_one_shot_iterator_trains_like_a_file(corpus, lines, method):
    calls = []
    once = train(iter(lines), method, progress=lambda *call: calls.append(call), **SMALL)
    np.testing.assert_array_equal(
        once._embeddings.store.unit, train(corpus, method, **SMALL)._embeddings.store.unit
    )
    assert calls[-1][0] == calls[-1][1] > 0


def test_the_encoder_finds_every_trained_word():
    line = "Don’t e-mail AT&T's CAFÉ, (C++) costs 1,000.50 new_york Straße 😀"
    index = train([line] * 5, dimensions=4, window=2)
    assert len(index) == 10
    total = vecsearch.SentenceEncoder(index, weighting="sum").encode([line])[0]
    np.testing.assert_allclose(total, sum(map(index.vector, index.words)), atol=1e-5)


@pytest.mark.parametrize("block", [777, 2**16])
def test_gensim_is_given_all_of_a_long_line(monkeypatch, seen_by_gensim, block):
    monkeypatch.setattr(prediction, "BLOCK", block)
    long, short = [f"w{n % 97}" for n in range(25_003)], ["w1", "w2", "w3"]
    train(["W1, rare w2 w3", "", " ".join(long), "w1 w2 w3"], "word2vec", epochs=2, **SMALL)
    assert seen_by_gensim == [short, long[:10_000], long[10_000:20_000], long[20_000:], short] * 2


@pytest.mark.parametrize(
    ("method", "option"),
    [
        *(("svd", option) for option in ("--weighting=tfidf", "--weighting=raw", "--window=1", "--seed=1")),
        *(
            ("svd", option)
            for option in ("--dimensions=6", "--min-count=600", "--max-words=30", "--keep-case")
        ),
        *(("word2vec", option) for option in ("--epochs=1", "--cbow", "--window=1", "--seed=1")),
        ("fasttext", "--cbow"),
    ],
)
def test_each_option_changes_the_vectors(cli, corpus, tmp_path, method, option):
    if method != "svd":
        pytest.importorskip("gensim")
    usual = ("train", corpus, "--method", method, "--dimensions=5", "--threads=1")
    assert (
        cli(*usual, "-o", tmp_path / "a").exit_code
        == cli(*usual, option, "-o", tmp_path / "b").exit_code
        == 0
    )
    assert not np.array_equal(
        vecsearch.load(tmp_path / "a")._embeddings.store.unit,
        vecsearch.load(tmp_path / "b")._embeddings.store.unit,
    )


def test_several_files_and_standard_input(cli, tmp_path):
    (tmp_path / "one.gz").write_bytes(gzip.compress("café au lait\n".encode("cp1252")))
    options = ("--encoding=cp1252", "--min-count=1", "--dimensions=2", "-o", tmp_path / "out")
    result = cli("train", tmp_path / "one.gz", "-", *options, input="thé vert".encode("cp1252"))
    assert result.stdout.startswith("Wrote 5 words of 2 dimensions")
    assert list(vecsearch.load(tmp_path / "out").words) == ["café", "au", "lait", "thé", "vert"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no words"),
        ("one short sentence", "No word occurs 5 times"),
        ("one short sentence\n" * 5, "need 101 different words with a count of 5 or more. It has 3"),
        ("".join(f"w{n}\n" for n in range(200)) * 5, "no word has a context"),
    ],
    ids=["empty", "no repeats", "few words", "a word list"],
)
def test_a_poor_corpus_is_told_what_it_lacks(cli, corpus, tmp_path, method, content, message):
    corpus.write_text(content)
    result = cli("train", corpus, "--method", method, "-o", tmp_path / "out")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_paths_are_checked_before_training(cli, corpus, tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "corpus.zip", "w") as file:
        file.write(corpus, "text")
    for arguments, message in [
        ((corpus, "-o", corpus), "is an input"),
        ((archive / "text", "-o", archive), "is an input"),
        ((corpus, "-o", tmp_path), "is a folder"),
        ((corpus, "-o", tmp_path / "missing" / "out"), "folder is missing"),
        ((corpus, tmp_path / "typo", "-o", tmp_path / "out"), "Cannot read"),
    ]:
        result = cli("train", *arguments)
        assert result.exit_code == 2
        assert message in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "glove"}, "method must be"),
        ({"epochs": 3}, "not for svd"),
        ({"cbow": True}, "not for svd"),
        ({"method": "word2vec", "weighting": "ppmi"}, "not for word2vec"),
        ({"dimensions": 10_001}, "at most 10,000"),
        ({"dimensions": 10, "max_words": 10}, "raise --max-words"),
    ],
)
def test_options_that_cannot_apply_are_refused(lines, options, message):
    with pytest.raises(VecsearchError, match=message):
        train(lines, **options)


def test_an_error_in_gensims_thread_reaches_the_caller(lines, seen_by_gensim):
    def cancel(done, total):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        train(lines, "word2vec", progress=cancel, **SMALL)
    assert len(seen_by_gensim) == len(lines)
