import numpy as np
import pytest

from vecsearch import Index, SentenceEncoder, VecsearchError
from vecsearch.sentences.word_lists import read_counts


def reordered(index, order):
    return Index(
        [index.words[row] for row in order],
        index._embeddings.store.unit[order] * index._embeddings.store.norms[order, None],
    )


@pytest.fixture(scope="module")
def orders(sample):
    alphabetical = np.argsort(sample.words)
    return alphabetical, alphabetical[::-1], np.random.default_rng(0).permutation(len(sample))


def test_without_frequency_order_the_default_needs_no_rank_and_says_so(sample, corpus, orders, caplog):
    results = []
    for order in orders:
        caplog.clear()
        encoder = SentenceEncoder(reordered(sample, order))
        results.append(encoder.encode(corpus))
        assert "need no rank" in caplog.text
    np.testing.assert_allclose(results[0], results[1], atol=2e-3)
    np.testing.assert_allclose(results[0], results[2], atol=2e-3)
    function_word, content_word = np.linalg.norm(encoder.encode(["the", "guitar"]), axis=1)
    assert function_word < content_word / 4


def test_frequency_order_or_counts_need_no_warning(sample, orders, caplog):
    SentenceEncoder(sample).encode("cat")
    SentenceEncoder(reordered(sample, orders[0]), counts={"the": 5, "cat": 1}).encode("cat")
    assert not caplog.text


def test_sif_warns_of_an_order_that_misleads_it(sample, orders, caplog):
    SentenceEncoder(reordered(sample, orders[0]), "sif").encode("cat")
    assert "not in order of frequency" in caplog.text


def test_counts_are_shares_of_all_and_reach_other_cases():
    index = Index(["the", "The", "cat", "dog"], np.eye(4))
    encoder = SentenceEncoder(index, "sif", smoothing=0.5, counts={"the": 5, "CAT": 3, "zzz": 2})
    np.testing.assert_allclose(encoder.encode(index.words).diagonal(), [0.5, 0.5, 0.625, 1])


@pytest.mark.parametrize(
    "text",
    [
        "the 1200\n2 30\ncafé 5\n",
        "\ufeffword\tcount\r\nthe\t1200\r\n\r\n2\t30\t\r\ncafé\t5",
        'word,count\n"the","1200"\n2,30\ncafé,5.0\n',
        "My counts\nthe; 1.2e3\n2;30;\n# a comment\ncafé;5\n",
        "   1000 the\n     30 2\n      5 café\n    200 the\n",
    ],
)
def test_layouts_of_a_counts_file(tmp_path, text):
    (tmp_path / "counts").write_bytes(text.encode())
    assert read_counts(tmp_path / "counts") == {"the": 1200, "2": 30, "café": 5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no counts"),
        ("the\ncat\n", "holds no counts"),
        ("the 5\ncat many\n", "line 2"),
        ("the 5\ncat -1\n", "line 2"),
        ("the 5\ndog 4\ncat 1 200\n", "line 3"),
        ("the,5\ndog,4\ncat,1,200\n", "line 3"),
        ("the 1,200\ndog 400\ncat 100\n", "line 1"),
        ("the;12.000\ncat;30\n", "line 1"),
        ("zzz 5\n", "None of the counted words"),
    ],
)
def test_bad_counts_files(tmp_path, index_of, text, message):
    (tmp_path / "counts").write_text(text)
    with pytest.raises(VecsearchError, match=message):
        SentenceEncoder(index_of("the cat"), "sif", counts=tmp_path / "counts").encode("cat")
