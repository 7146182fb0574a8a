"""`Index` with the L2 metric, and with words added and removed."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

import vecsearch
from vecsearch import Index, InputError, SentenceEncoder, UnknownWordError
from vecsearch.index import held
from vecsearch.index.words import contents, index_of
from vecsearch.search.engines import ENGINES
from vecsearch.store.subwords import Subwords

WORDS = [f"w{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(620)]
VECTORS = np.random.default_rng(0).standard_normal((620, 12), np.float32) * np.float32(2)
SUBWORDS = Subwords(np.random.default_rng(1).standard_normal((50, 12), np.float32), 3, 4)


def rich(rows):
    """With subwords, and counts for the first 600 words."""
    embeddings = contents(Index([WORDS[row] for row in rows], VECTORS[rows]))
    return index_of(replace(embeddings, counts=np.maximum(600 - np.array(rows), 0), subwords=SUBWORDS))


@pytest.fixture(params=["added", "removed", "saved, added", "saved, added, removed"])
def changed(request, tmp_path):
    """An index after some changes, and the rows of `VECTORS` that it should hold."""
    index, rows = rich(list(range(600))), list(range(600))
    if "saved" in request.param:
        index.save(tmp_path / "start")
        index = vecsearch.load(tmp_path / "start")
    if "added" in request.param:
        index.add(WORDS[600:619], VECTORS[600:619])
        index.nearest(WORDS[600])
        index.add(WORDS[619], VECTORS[619])
        rows += range(600, 620)
    if "removed" in request.param:
        index.remove([WORDS[5], WORDS[rows[-2]]])
        del rows[5], rows[-2]
    return index, rows


@pytest.mark.parametrize("engine", ENGINES)
def test_every_question_takes_l2(changed, engine):
    (index, rows), options = changed, {"metric": "l2", "engine": engine}
    matrix, (a, b, c) = VECTORS[rows].astype(np.float64), (index.words[n] for n in (0, 9, -1))

    def check(ids, scores, query, left_out):
        distances = np.linalg.norm(matrix - query, axis=1)
        distances[left_out] = np.inf
        assert ids.ravel().tolist() == distances.argsort()[:4].tolist()
        np.testing.assert_allclose(scores.ravel(), np.sort(distances)[:4], rtol=1e-5)

    for found, query, left_out in [
        (index.nearest(c, 4, **options), matrix[-1], [-1]),
        (index.nearest("unseen", 4, **options), SUBWORDS.vectors(["unseen"]), []),
        (index.search(matrix[-1], 4, **options), matrix[-1], []),
        (index.analogy([(a, b, c)], 4, **options), matrix[9] - matrix[0] + matrix[-1], [0, 9, -1]),
        (
            index.combine([[(a, 0.5), c]], [[b]], 4, **options),
            matrix[0] / 2 + matrix[-1] - matrix[9],
            [0, 9, -1],
        ),
    ]:
        check(found.ids, found.scores, query, left_out)
    graph = index.knn_graph(4, **options)
    check(graph.indices[-4:], graph.data[-4:], matrix[-1], [-1])
    assert index.search(matrix, threshold=0, **options).ids.ravel().tolist() == list(range(len(rows)))


def answers(index, folder):
    a, b, c, d = (index.words[n] for n in (0, 9, -1, 20))
    best = index.analogy([(a, b, c)]).words[0][0]
    (folder / "questions.txt").write_text(f": one\n{a} {b} {c} {best}\n{c} {a} {d} {b}\n")
    index.export(folder / "exported.txt")
    return [
        (len(index), list(index), dict(index.key_to_index), contents(index).counts.tolist()),
        (index[c].tolist(), index.vector(c).tolist(), index.get_vector(c, norm=True).tolist()),
        (index["unseen"].tolist(), index.to_faiss().reconstruct_n().tolist()),
        index.nearest([a, c.upper()], exclude=[b], restrict_vocab=610).to_dict(),
        index.analogy([(a, b, c)], 3, method="3cosmul").to_dict(),
        (index.most_similar([a, c], [b]), index.most_similar_cosmul([a, c], [b])),
        (index.most_similar(c, topn=None).tolist(), index.most_similar(c, clip_start=590)),
        (index.similarity(a, c), index.n_similarity([a, b], [c]), index.doesnt_match([a, b, c])),
        [
            vecsearch.score_analogies(index, folder / "questions.txt", method=method).accuracy
            for method in ("3cosadd", "3cosmul")
        ],
        SentenceEncoder(index, "mean").encode([f"{a} {c}", f"{b} unseen"]).tolist(),
        (folder / "exported.txt").read_bytes(),
    ]


def test_a_changed_index_answers_as_a_new_one_does(changed, tmp_path):
    index, rows = changed
    expected = answers(rich(rows), tmp_path)
    index.save(tmp_path / "saved")
    for one in index, vecsearch.load(tmp_path / "saved"), pickle.loads(pickle.dumps(index)):
        assert answers(one, tmp_path) == expected


def test_a_changed_index_goes_to_gensim(changed):
    pytest.importorskip("gensim")
    index, rows = changed
    vectors = index.to_gensim()
    assert vectors.index_to_key == [WORDS[row] for row in rows]
    np.testing.assert_allclose(vectors.vectors, VECTORS[rows], rtol=1e-6)


def test_what_was_made_before_a_change_is_unaffected():
    index = Index(WORDS[:600], VECTORS[:600])
    expected = index.nearest(WORDS[1]).to_dict(), SentenceEncoder(index, "mean").encode(WORDS[:3]).tolist()
    result, encoder, twin = index.nearest(WORDS[1]), SentenceEncoder(index, "mean"), copy.copy(index)
    index.remove(WORDS[:2])
    index.add(WORDS[1], VECTORS[610])
    assert index.words == [*WORDS[2:600], WORDS[1]] and twin.words == WORDS[:600]
    assert (result.to_dict(), encoder.encode(WORDS[:3]).tolist()) == expected


def test_a_refused_change_changes_nothing():
    index = Index(["a", "b"], np.eye(2))
    for words, vectors in [
        (["c", "a"], np.eye(2)),
        (["c", "c"], np.eye(2)),
        (["c", "d"], [[1, 1], [1, np.nan]]),
        (["c"], [[1, 2, 3]]),
        (["c"], np.eye(2)),
        ([3], [[1, 2]]),
    ]:
        with pytest.raises(InputError):
            index.add(words, vectors)
    with pytest.raises(UnknownWordError, match="'B'"):
        index.remove(["a", "B"])
    with pytest.raises(InputError, match="at least one word"):
        index.remove(["a", "b"])
    assert index.words == ["a", "b"] and (index[["a", "b"]] == np.eye(2)).all()


def test_a_loop_that_adds_the_missing_words_builds_one_vocabulary(monkeypatch):
    built, vocabulary = [], held.Vocabulary
    monkeypatch.setattr(held, "Vocabulary", lambda words: built.append(1) or vocabulary(words))
    index = Index(WORDS[:600], VECTORS[:600])
    for row in [*range(590, 620), 619]:
        if WORDS[row] not in index:
            index.add(WORDS[row], VECTORS[row])
            assert (len(index), index.dimensions) == (row + 1, 12)
    assert index.words == WORDS and len(built) == 1


def test_an_approximate_index_finds_added_words_and_is_dropped_by_a_removal(caplog):
    index = Index(WORDS[:600], VECTORS[:600])
    index.build_approximate("hnsw")
    index.add(WORDS[600:], VECTORS[600:])
    assert index.search(VECTORS[600:], 1, engine="hnsw").words == [[word] for word in WORDS[600:]]
    index.remove(WORDS[0])
    with pytest.raises(InputError, match="no hnsw index"):
        index.search(VECTORS[0], engine="hnsw")
    assert "hnsw index is dropped" in caplog.text
