import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

import vecsearch
from vecsearch import Index, VecsearchError, score_pairs
from vecsearch.evaluation.correlation import correlations, weighted_pearson, weighted_ranks
from vecsearch.evaluation.readers import word_pairs
from vecsearch.evaluation.readers.word_pairs import BUILT_IN, built_in_folder, read_pairs

PAIRS = [("cat", "dog", 7.35), ("old", "new", 1.5), ("1", "2", 4.0)]
CLEAN = "cat,dog,7.35\nold,new,1.5\n1,2,4\n"
SAME_AS_CLEAN = {
    "commas": CLEAN,
    "spaces": CLEAN.replace(",", " "),
    "stray tabs": "# A comment\n\tcat\tdog\t7.35\t\n\nold\t\tnew\t1.5\n1\t2\t4",
    "decimal commas": "\ufeffWort A;Wort B;Wert\r\ncat;dog;7,35\r\nold;new;1,5\r\n1;2;4\r\n",
    "quoted decimal commas": 'cat,dog,"7,35"\nold,new,"1,5"\n1,2,4e0\n',
    "title and header": "My pairs\n\nWord 1,Word 2,Human (mean)\n" + CLEAN,
    "unnamed score": "word1,word2,wert\n" + CLEAN,
    "score first": "7.35,cat,dog\n1.5,old,new\n4,1,2\n",
    "SimLex": "word1\tword2\tPOS\tconc(w1)\tSimLex999\tSimAssoc333\n"
    "cat\tdog\tN\t2\t7.35\t1\nold\tnew\tA\t3\t1.5\t0\n1\t2\tN\t4\t4\t1\n",
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text):
        (tmp_path / "pairs.csv").write_bytes(text.encode())
        return read_pairs(tmp_path / "pairs.csv")

    return write_and_read


def spelled(pairs):
    return list(zip(pairs.left, pairs.right, pairs.gold, strict=True))


@pytest.mark.parametrize("text", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_tables_as_people_save_them(read, text):
    assert spelled(read(text)) == PAIRS


def test_words_that_could_name_columns_are_data(read):
    assert spelled(read("first,second,6\n" + CLEAN)) == [("first", "second", 6), *PAIRS]


@pytest.mark.parametrize("text", [CLEAN + "sun,moon,\n", "sun,moon,\n" + CLEAN])
def test_a_blank_score_is_counted(read, text):
    assert (spelled(read(text)), read(text).unscored) == (PAIRS, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "sun,moon,nan\n", "line 4: the score 'nan'"),
        ("sun,moon,n/a\n" + CLEAN, "line 1: the score 'n/a'"),
        (CLEAN + "sun,moon,7,35\n", "line 4: expected two words"),
        (CLEAN + "sun,7.35\n", "line 4: expected two words and a score"),
        (CLEAN + "Total,,12.85\n", "line 4: expected two words"),
        ("cat,dog,7,35\nold,new,1,5\n", "line 1: expected three columns, or a header"),
        ("word1,word2,x,y\ncat,dog,1,2\n", "line 1: which column"),
        ("word1,word2,score\n", "no scored pairs"),
        ("", "no scored pairs"),
    ],
)
def test_a_malformed_table_is_refused_with_its_place(read, text, message):
    with pytest.raises(VecsearchError, match=message):
        read(text)


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_sample_scores_as_in_gensim(name):
    models = pytest.importorskip("gensim.models")
    index = vecsearch.load()
    theirs = models.KeyedVectors(index.dimensions)
    theirs.add_vectors(list(index.words), np.array(index._embeddings.store.unit))
    linear, ranked, unknown = theirs.evaluate_word_pairs(
        str(built_in_folder() / BUILT_IN[name]), restrict_vocab=6000
    )
    report = score_pairs(index, name, restrict_vocab=6000)
    assert (report.pearson, report.spearman) == pytest.approx((linear[0], ranked[0]), abs=1e-5)
    assert report.coverage == pytest.approx(1 - unknown / 100)


def test_case_and_refusals(monkeypatch):
    index = Index(["a", "b", "C"], [[1, 0], [1, 1], [-1, 2]])
    pairs = [("a", "b", 3), ("a", "C", 1), ("b", "c", 2)]
    assert score_pairs(index, pairs).spearman == pytest.approx(1)
    assert score_pairs(index, pairs, case_sensitive=True).missing_words == ("c",)
    monkeypatch.setattr(word_pairs, "built_in_folder", lambda: None)
    for bad, message in [
        ([("x", "y", 1)], r"can answer no pair.*'x', 'y'"),
        (pairs[:1], "at least two"),
        ([("a", "b", 1), ("a", "c", 1)], "every pair has the gold score 1"),
        ([("a", "b")], "list of"),
        ([("a", "b", np.nan)], "item 0"),
        ("simlex", "no built-in set"),
        ("simlex999", "Install gensim"),
    ]:
        with pytest.raises(VecsearchError, match=message):
            score_pairs(index, bad)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-50, 50), st.integers(1, 3)), min_size=2))
def test_correlations_agree_with_scipy(triples):
    x, y, weights = np.array(triples, np.float64).T
    assume(np.ptp(x) and np.ptp(y))
    expected = stats.pearsonr(x, y)[0], stats.spearmanr(x, y)[0]
    assert correlations(x * 1e200, y, "set") == pytest.approx(expected, abs=1e-9)
    repeated = stats.spearmanr(x.repeat(weights.astype(int)), y.repeat(weights.astype(int)))[0]
    weighted = weighted_pearson(weighted_ranks(x, weights), weighted_ranks(y, weights), weights)
    assert weighted == pytest.approx(repeated, abs=1e-9)
