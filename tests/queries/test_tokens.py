import hashlib
import json
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vecsearch
from vecsearch import Index, SentenceEncoder
from vecsearch.evaluation.analogies.protocol import METHODS

WORDS = ["man", "king", "woman", "queen", "King", "café", "École", "boy", "girl", "prince", "princess"]
PIECES = ["king", "queen", "Man", "ization"]
RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(len(WORDS), 8))
VECTORS[4] = VECTORS[1] + 0.1
UNIT = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
# The last piece is the ideal answer to man : king :: woman.
PIECE_VECTORS = np.vstack((RANDOM.normal(size=(3, 8)), UNIT[1] - UNIT[0] + UNIT[2]))
PLAIN = Index(WORDS, VECTORS)
BYTES = {"café": "cafÃ©", "École": "Ãīcole"}
NOTATIONS = {
    "gpt2": ([*PIECES, "Ġ"], ["Ġ" + BYTES.get(word, word) for word in WORDS]),
    "t5": ([*PIECES, "▁"], ["▁" + word for word in WORDS]),
    "clip": ([*PIECES, "Ġ"], [BYTES.get(word, word) + "</w>" for word in WORDS]),
    "bert": (["##" + piece for piece in PIECES] + ["[UNK]"], WORDS),
}
FIRST = 5


@pytest.fixture(params=NOTATIONS)
def tokens(request):
    pieces, words = NOTATIONS[request.param]
    return pieces + words


@pytest.fixture(params=["folder", "saved"])
def source(request, tokens, tmp_path):
    table = np.vstack((PIECE_VECTORS, PIECE_VECTORS[-1:], VECTORS))
    pytest.importorskip("safetensors.numpy").save_file({"wte.weight": table}, tmp_path / "model.safetensors")
    vocab = {token: row for row, token in enumerate(tokens)}
    if "man</w>" in vocab:
        (tmp_path / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocab}}))
    else:
        (tmp_path / "vocab.json").write_text(json.dumps(vocab))
    if request.param == "folder":
        return tmp_path
    vecsearch.load(tmp_path).save(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.fixture
def index(source):
    return vecsearch.load(source)


def test_a_word_is_the_word_and_its_piece_can_be_reached(index, tokens):
    for asked in (WORDS, tokens[FIRST:]):
        np.testing.assert_allclose(index[asked], VECTORS, atol=1e-6)
        assert [index.nearest(word).queries[0] for word in asked] == tokens[FIRST:]
    assert index.nearest(["MAN", "Man", "CAFE\u0301", "école"]).queries == [
        tokens[FIRST + row] for row in (0, 0, 5, 6)
    ]
    np.testing.assert_allclose(index[["##" + piece for piece in PIECES]], PIECE_VECTORS, atol=1e-6)
    assert index.words == ["##king", "##queen", "##Man", *tokens[3:]]


def test_queries_agree_with_those_on_plain_words(index, tokens):
    for ask in (
        lambda one: one.nearest(["king", "café"], candidates=WORDS, exclude=["ÉCOLE"]),
        lambda one: one.analogy([("man", "king", "woman")], k=20, candidates=WORDS),
        lambda one: one.combine([["king", "woman"]], [["man"]], candidates=WORDS),
    ):
        assert (ask(index).ids - FIRST).tolist() == ask(PLAIN).ids.tolist()
    assert index.most_similar("king", topn=1)[0][0] == tokens[FIRST + 4]
    axes = [vecsearch.rank_along_axis(one, [("king", "queen")], WORDS) for one in (index, PLAIN)]
    np.testing.assert_allclose(axes[0].scores, axes[1].scores, atol=1e-6)
    left = index.search(VECTORS[0], 20, exclude=[tokens[FIRST + 1], "##queen"]).ids[0]
    assert set(range(len(index))) - set(left) - {0} == {1, FIRST + 1, FIRST + 4}


def test_a_misspelled_word_suggests_the_word(index, tokens):
    with pytest.raises(KeyError, match=f"Did you mean '{tokens[FIRST + 3]}'"):
        index.nearest("queeen")


def test_the_command_line(cli, source, tokens):
    assert cli("nearest", "king", "-k", 1, "-v", source).stdout.split()[:2] == [tokens[6], tokens[9]]


@pytest.mark.parametrize("method", METHODS)
def test_scores_are_those_of_the_words_alone(index, method):
    questions = [WORDS[:4], WORDS[7:], ["café", "École", "King", "man"], ["man", "king", "boy", "ization"]]
    for case_sensitive in (False, True):
        ours, plain = (
            vecsearch.score_analogies(one, questions, method=method, k=3, case_sensitive=case_sensitive)
            for one in (index, PLAIN)
        )
        assert list(ours.predictions) == list(plain.predictions)
        assert (ours.answered, ours.candidates) == (3, 11)
        assert "the 11 words among the first 16 tokens" in str(ours.protocol)


def test_pairs_are_those_of_the_words_alone(index):
    pairs = [("king", "queen", 3), ("man", "CAFÉ", 1), ("boy", "girl", 2), ("king", "ization", 0)]
    ours, plain = (vecsearch.score_pairs(one, pairs).similarities for one in (index, PLAIN))
    assert ours.tolist() == plain.tolist()


def test_files_keep_the_tokenizers_spellings(tmp_path):
    tokens = ["Ġ", "king", "Ġking"]
    index = Index(tokens, np.eye(3))
    assert index.words == ["Ġ", "##king", "Ġking"]
    index.export(tmp_path / "table.npy")
    SentenceEncoder(index, "mean").save(tmp_path / "encoder.npz")
    blob = "".join(token + "\n" for token in tokens).encode()
    assert (tmp_path / "table.words.txt").read_bytes() == blob
    with np.load(tmp_path / "encoder.npz") as saved:
        assert json.loads(saved["header"].tobytes())["vectors"]["digest"] == hashlib.sha256(blob).hexdigest()


@given(
    st.sampled_from("Ġ▁"), st.lists(st.lists(st.sampled_from([*"#aAéÃ©_ßs", "##"]), max_size=4).map("".join))
)
def test_every_name_finds_its_own_row(mark, spelled):
    tokens = list(
        dict.fromkeys(one.replace("_", mark) for one in ["_", "_a", "_#", "_Ã©", "#", *spelled[:30]])
    )
    index = Index(tokens, np.eye(len(tokens)))
    assert index[index.words].argmax(axis=1).tolist() == list(range(len(tokens)))
    for row, name in enumerate(index.words):
        assert row not in index.search(np.ones(len(tokens)), 99, exclude=[name]).ids[0]


@pytest.mark.parametrize("odd", ["Ġermanja", "##th", "▁a"])
def test_words_that_only_look_like_tokens(odd):
    index = Index([odd, "a", "b", "c"], np.eye(4))
    assert vecsearch.score_analogies(index, [("a", "b", "c", odd)]).correct == 1


@pytest.mark.skipif(os.environ.get("VECSEARCH_TEST_HUB") != "1", reason="downloads a model")
@pytest.mark.parametrize(
    ("name", "answered", "accuracy", "simlex"),
    [("openai-community/gpt2", 10_963, 0.843, 0.47), ("google-t5/t5-small", 5_371, 0.878, 0.52)],
)
def test_real_tables(name, answered, accuracy, simlex):
    pytest.importorskip("gensim")
    index = vecsearch.load(f"hf:{name}")
    report = vecsearch.score_analogies(index)
    assert (report.answered, report.accuracy) == (answered, pytest.approx(accuracy, abs=0.0006))
    assert vecsearch.score_pairs(index).spearman == pytest.approx(simlex, abs=0.005)
