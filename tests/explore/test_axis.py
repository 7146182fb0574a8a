import json

import numpy as np
import pytest

import vecsearch
from vecsearch import Index, VecsearchError, rank_along_axis

PAIRS = [("w0", "w1"), ("w2", "w3")]


@pytest.fixture(scope="module")
def vectors():
    generator = np.random.default_rng(0)
    return generator.normal(size=(200, 12)) * generator.uniform(0.1, 10, (200, 1))


@pytest.fixture(scope="module")
def index(vectors):
    return Index([f"w{n}" for n in range(200)], vectors)


@pytest.fixture(scope="module")
def scores(vectors):
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    axis = unit[0] - unit[1] + unit[2] - unit[3]
    return unit @ axis / np.linalg.norm(axis)


def test_given_words_are_ranked_by_cosine(index, scores):
    ranking = rank_along_axis(index, PAIRS, (f"W{n}" for n in range(50)))
    order = np.argsort(-scores[:50])
    assert ranking.words == [f"w{n}" for n in order]
    np.testing.assert_allclose(ranking.scores, scores[order], atol=1e-6)
    assert repr(ranking).splitlines()[1] == f"  {scores[order[0]]:+.3f} 'w{order[0]}'"


@pytest.mark.parametrize(("k", "stop"), [(None, None), (3, None), (3, 20), (9, 10)])
def test_both_ends_of_the_vocabulary_without_the_poles(index, scores, k, stop):
    order = [f"w{n}" for n in np.argsort(-scores[:stop]) if n > 3]
    expected = list(dict.fromkeys(order[: k or 10] + order[-(k or 10) :]))
    assert rank_along_axis(index, PAIRS, k=k, restrict_vocab=stop).words == expected


def test_connotation_in_real_vectors(vectors_folder):
    pairs = [("good", "bad"), ("wonderful", "terrible")]
    real = vecsearch.load(vectors_folder / "glove100.txt", limit=30_000)
    assert rank_along_axis(real, pairs, ["forgery", "replica"]).words == ["replica", "forgery"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([[]], {}, "at least one pair"),
        ([("w0", "w1")], {}, "item 0 is 'w0'"),
        ([[("w0", "w0")]], {}, "cancel out"),
        ([[("w0", "w1"), ("w1", "w0")]], {}, "cancel out"),
        ([[("w0", "nope")]], {}, "'nope' is not in"),
        ([PAIRS, ["nope"]], {}, "'nope' is not in"),
        ([PAIRS, ["w5"]], {"k": 3}, "either"),
    ],
)
def test_bad_arguments(index, arguments, options, message):
    with pytest.raises(VecsearchError, match=message):
        rank_along_axis(index, *arguments, **options)


def test_the_command(cli, index, scores, tmp_path):
    index.save(tmp_path / "index")
    usual = ("axis", "-v", tmp_path / "index", "-p", "w0", "w1", "--pair", "w2", "w3")
    table = [line.split() for line in cli(*usual, "w1", "w0").stdout.splitlines() if line.startswith("w")]
    assert table == [["w0", f"{scores[0]:+.3f}"], ["w1", f"{scores[1]:+.3f}"]]
    ends = json.loads(cli(*usual, "-k", 2, "--restrict-vocab", 30, "--json").stdout)
    assert ends == rank_along_axis(index, PAIRS, k=2, restrict_vocab=30).to_dict()
