import gc
import json
import pickle
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import vecsearch
from vecsearch import Index, VecsearchError, VectorIndex
from vecsearch.runtime.arrays import Ragged
from vecsearch.search.approximate import answering, attachments, clusters
from vecsearch.search.approximate.tuning import Setting
from vecsearch.search.request import Filter, How, Queries, Request

KINDS = ["hnsw", "ivf"]


@pytest.fixture(scope="module", params=KINDS)
def tuned(request):
    index = vecsearch.load(limit=6000)
    return index, request.param, index.build_approximate(request.param, 0.9)


def recall(found, exact):
    return (found.scores >= exact.scores[:, -1:]).mean()


def some_words(index, shape):
    return np.random.default_rng(123).choice(list(index.words), shape).tolist()


def test_unseen_queries_reach_the_recall(tuned):
    index, kind, tuning = tuned
    words, triples = some_words(index, 1500), some_words(index, (1500, 3))
    assert 0.9 <= recall(index.nearest(words, engine=kind), index.nearest(words)) < 1
    reached = recall(index.analogy(triples, 10, engine=kind), index.analogy(triples, 10))
    assert 0.9 <= reached < 0.99
    assert tuning.recalls["analogies"] == pytest.approx(reached, abs=0.025)
    assert json.loads(json.dumps(tuning.to_dict()))["target"] == 0.9


def test_other_vectors_reach_the_recall(tuned):
    index, kind, _ = tuned
    random = np.random.default_rng(5)
    means = index._embeddings.store.unit[random.integers(1000, size=(1000, 12))].mean(axis=1)
    wide = index._embeddings.store.unit[random.integers(len(index), size=(1000, 5))].mean(axis=1)
    for vectors in means, wide, random.standard_normal((1000, 300)):
        assert recall(index.search(vectors, engine=kind), index.search(vectors)) >= 0.9


def test_codes_too_coarse_for_near_duplicates_still_give_the_recall():
    vectors = 1 + 0.01 * np.random.default_rng(0).standard_normal((3000, 32))
    index = Index(map(str, range(3000)), vectors)
    index.build_approximate("ivf", 0.9)
    assert recall(index.search(vectors, engine="ivf"), index.search(vectors)) >= 0.9


@pytest.mark.parametrize("k", [1, 50, 300])
def test_another_k_keeps_about_the_recall(tuned, k):
    index, kind, _ = tuned
    words = some_words(index, 300)
    assert recall(index.nearest(words, k, engine=kind), index.nearest(words, k)) >= 0.9


def test_scores_are_exact_ranked_and_without_repeats(tuned):
    index, kind, _ = tuned
    words = some_words(index, 50)
    found, everything = index.nearest(words, engine=kind), index.nearest(words, len(index))
    for word, pairs, ranking in zip(words, found, everything, strict=True):
        assert len(pairs) == 10
        assert pairs == [pair for pair in ranking if pair in pairs]
        assert word not in dict(pairs)


def test_batch_and_threads_hardly_matter(tuned):
    index, kind, _ = tuned
    words = some_words(index, 100)
    together = index.nearest(words, engine=kind, threads=3).ids
    alone = np.concatenate([index.nearest(word, engine=kind, threads=1).ids for word in words])
    assert (together[:, :, None] == alone[:, None]).any(axis=2).mean() > 0.99
    assert index.most_similar(words[0], indexer=kind) == index.nearest(words[0], engine=kind)[0]


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("option", ["few rows", "most rows", "candidates", "exclude"])
def test_filters_take_effect_and_keep_k_answers(tuned, option, count):
    index, kind, _ = tuned
    words = some_words(index, count)
    options = {
        "few rows": {"restrict_vocab": 30},
        "most rows": {"restrict_vocab": 4000},
        "candidates": {"candidates": [word for row, word in enumerate(index.words) if row % 3]},
        "exclude": {"exclude": index.nearest(words[0], 200).words[0]},
    }[option]
    found = index.nearest(words, engine=kind, **options)
    allowed = index.nearest(words, len(index), **options).ids
    assert found.ids.shape == (count, 10)
    assert all(np.isin(ids, pool).all() for ids, pool in zip(found.ids, allowed, strict=True))
    assert recall(found, index.nearest(words, **options)) >= 0.9


@pytest.mark.parametrize("words", [["king"], ["king", "the"]])
def test_a_threshold_cuts_the_k_answers(tuned, words):
    index, kind, _ = tuned
    plain = index.nearest(words, engine=kind)[0]
    assert index.nearest(words, 10, threshold=plain[3][1], engine=kind)[0] == plain[:4]


def test_the_other_calls_take_the_engine(tuned):
    index, kind, _ = tuned
    seen = []
    graph = index.knn_graph(3, engine=kind, progress=lambda done, total: seen.append((done, total)))
    assert graph.multiply(index.knn_graph(3) > 0).nnz > 0.9 * 3 * len(index)
    assert max(seen) == (len(index), len(index))
    assert index.search(index.vector("king"), 1, engine=kind).words == [["king"]]
    assert index.combine([["king", "woman"]], [["man"]], 1, engine=kind).words == [["queen"]]
    assert index.nearest(["king", "xqzz"], engine=kind, unknown="skip")[1] == []
    assert len(index.nearest("king", 10**6, engine=kind)[0]) == len(index) - 1


@pytest.mark.parametrize("threshold", [0.25, 0.5, 0.7])
def test_a_threshold_alone_finds_most_pairs_however_many(tuned, threshold):
    index, kind, _ = tuned
    words = some_words(index, 200)
    found, exact = (index.nearest(words, threshold=threshold, engine=engine) for engine in (kind, "auto"))
    assert all(set(own) <= set(true) for own, true in zip(found, exact, strict=True))
    assert sum(map(len, found)) >= 0.9 * sum(map(len, exact)) > 0


def test_what_it_cannot_do_is_refused(tuned):
    index, kind, _ = tuned
    with pytest.raises(VecsearchError, match="built for the metric cosine, not dot"):
        index.nearest("king", metric="dot", engine=kind)
    with pytest.raises(VecsearchError, match="3CosMul"):
        index.analogy([("man", "king", "woman")], method="3cosmul", engine=kind)


def test_it_is_saved_and_pickled_with_the_index(tuned, tmp_path, cli):
    index, kind, _ = tuned
    words = some_words(index, 200)
    expected = index.nearest(words, engine=kind)
    index.save(tmp_path / "a.vecsearch")
    for twin in vecsearch.load(tmp_path / "a.vecsearch"), pickle.loads(pickle.dumps(index)):
        gc.collect()
        np.testing.assert_array_equal(twin.nearest(words, engine=kind).ids, expected.ids)
    printed = cli("nearest", words[0], "-v", tmp_path / "a.vecsearch", "--engine", kind, "--json").stdout
    assert json.loads(printed)["words"] == index.nearest(words[0], engine=kind).words[0]
    with pytest.raises(VecsearchError, match="build_approximate"):
        vecsearch.load(tmp_path / "a.vecsearch", limit=100).nearest("the", engine=kind)


@pytest.mark.parametrize("damage", ["cut", "header", "other vectors"])
def test_a_wrong_attachment_is_an_error(tuned, damage):
    index, kind, _ = tuned
    attachment = index._embeddings.store.first.attachments[kind]
    other = vecsearch.load(limit=500 if damage == "other vectors" else len(index))
    other._embeddings.store.first.attachments[kind] = {
        "cut": attachment[:2000],
        "header": attachment[9:],
    }.get(damage, attachment)
    with pytest.raises(VecsearchError, match="Build it again"):
        other.nearest("the", engine=kind)


@pytest.mark.parametrize("kind", KINDS)
def test_recall_and_k_steer_the_tuning(kind):
    index, seen = Index(map(str, range(3000)), np.random.default_rng(0).standard_normal((3000, 65))), []
    low = index.build_approximate(kind, 0.5, progress=lambda done, total: seen.append(done / total))
    queries = np.random.default_rng(1).standard_normal((500, 65))
    rough = recall(index.search(queries, engine=kind), index.search(queries))
    high = index.build_approximate(kind, 0.98)
    fine = recall(index.search(queries, engine=kind), index.search(queries))
    assert 0.5 <= rough < fine
    assert fine >= 0.98
    assert low.settings != high.settings
    assert low.settings != index.build_approximate(kind, 0.5, k=40).settings
    assert seen == sorted(seen)
    assert seen[-1] == 1


@pytest.mark.parametrize("k", [5, 10])
def test_doubtful_queries_get_the_exact_answer(tuned, k, monkeypatch):
    index, kind, _ = tuned
    store, rows = index._embeddings.store, np.arange(0, 6000, 20)
    built = attachments.built(store.first, kind, 1)
    queries, own = Queries(store.unit[rows]), Ragged.from_matrix(rows[:, None])

    def found(cut, k, part=(0, 300)):
        request = Request(queries, k, Filter(excluded=own)).take(slice(*part))
        tuning = replace(built.tuning, settings={"words": Setting(1, cut, ((0, 0), (0, 0)))})
        monkeypatch.setitem(store.first.notes, kind, built._replace(tuning=tuning))
        hits = answering.search(store.first, store.first, request, How(kind, 2))
        return hits.scores.reshape(-1, k)

    alone, exact = found(-2, 10), index.nearest(index._embeddings.names.take(rows), k).scores
    doubtful, clear = alone[:, 9] <= 0.4, abs(alone[:, 9] - 0.4) > 0.01  # Lists judge by an estimate.
    assert (alone[doubtful, :k] != exact[doubtful]).any()
    assert (alone[~doubtful, :k] != exact[~doubtful]).any()
    expected = np.where(doubtful[:, None], exact, alone[:, :k])
    np.testing.assert_array_equal(found(0.4, k)[clear], expected[clear])
    singly = np.concatenate([found(0.4, k, (place, place + 1)) for place in range(len(rows))])
    assert (singly == expected).mean() > 0.98


@pytest.mark.parametrize("kind", KINDS)
def test_a_recall_that_cannot_be_assured_is_met_exactly(kind, caplog):
    index = vecsearch.load(limit=1000)
    assert index.build_approximate(kind, 0.9999).exact_shares["words"] == 1
    assert "exactly" in caplog.text
    np.testing.assert_array_equal(index.nearest(index.words, engine=kind).ids, index.nearest(index.words).ids)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "dimensions"), [(1, 4), (3, 1), (40, 2), (300, 7)])
def test_tiny_indexes_with_zero_and_repeated_rows(kind, rows, dimensions):
    vectors = np.random.default_rng(0).standard_normal((rows, dimensions))
    vectors[1::5], vectors[2::3] = 0, vectors[0]
    index = Index(map(str, range(rows)), vectors)
    index.build_approximate(kind, 0.9)
    queries = vectors[vectors.any(axis=1)]
    found, exact = index.search(queries, engine=kind), index.search(queries)
    assert vectors[found.ids].any(axis=2).all()
    assert recall(found, exact) >= 0.9


@pytest.mark.parametrize(
    "keywords",
    [{"recall": 0}, {"recall": 1}, {"recall": 95}, {"recall": "high"}, {"k": 0}, {"k": 10**5}]
    + [{"queries": np.ones(shape)} for shape in ((3, 300), (500, 7))],
)
def test_bad_settings(sample, keywords):
    with pytest.raises(VecsearchError, match=next(iter(keywords))):
        sample.build_approximate("ivf", **keywords)


def clustered(rows, seed=0, width=24):
    centres, random = np.random.default_rng(99).standard_normal((150, width)), np.random.default_rng(seed)
    lengths = random.uniform(0.7, 1.4, (rows, 1))
    return (centres[random.integers(150, size=rows)] + 0.8 * random.standard_normal((rows, width))) * lengths


def share_found(index, queries, **options):
    found, exact = (index.search(queries, engine=engine, **options).ids for engine in ("ivf", "auto"))
    return np.mean([np.isin(own, true).mean() for own, true in zip(found, exact, strict=True)])


@pytest.mark.parametrize(("metric", "offset"), [("cosine", 0), ("dot", 0), ("l2", 0), ("l2", 1000)])
def test_lists_reach_the_recall_under_every_metric_and_do_not_overshoot(metric, offset):
    index, queries = VectorIndex(clustered(12000) + offset, metric), clustered(1500, 1) + offset
    tuning = index.build_approximate("ivf", 0.9)
    assert 0.9 <= share_found(index, queries) < 0.98
    assert tuning.exact_shares["words"] < 0.05
    together = index.search(queries[:100], engine="ivf")
    alone = [index.search(query, engine="ivf") for query in queries[:100]]
    assert (np.vstack([one.scores for one in alone]) == together.scores).mean() > 0.97
    for scale in 0.1, 1, 30:
        assert share_found(index, np.random.default_rng(2).standard_normal((400, 24)) * scale + offset) > 0.88


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_excluding_a_querys_nearest_rows_keeps_about_the_recall(metric):
    index, queries = VectorIndex(clustered(30000), metric), clustered(2500, 1)
    index.build_approximate("ivf", 0.9, queries=queries[500:])
    for count in 20, 200:
        assert share_found(index, queries[:500], exclude=index.search(queries[:500], count).ids) > 0.88


def test_a_graph_gives_each_row_its_own_neighbours_after_changes():
    index = VectorIndex(clustered(6000))
    index.build_approximate("ivf", 0.9)
    index.remove(np.arange(0, 6000, 7))
    index.add(clustered(300, 1))
    excluded = index.nearest(index.ids, 2).ids
    graph, exact = (index.knn_graph(engine=engine, exclude=excluded) for engine in ("ivf", "auto"))
    assert not graph.multiply(index.knn_graph(2)).nnz
    assert (graph.multiply(exact != 0) != exact).nnz < 0.1 * exact.nnz


def test_tuning_on_given_queries_serves_those_that_are_harder_than_they_look():
    random = np.random.default_rng(0)
    faint = np.hstack((np.zeros((15000, 24)), random.standard_normal((15000, 24))))
    index = VectorIndex(np.pad(clustered(12000), ((0, 0), (0, 24))) + 0.2 * faint[:12000], "dot")
    queries = 0.25 * np.pad(clustered(3000, 1), ((0, 0), (0, 24))) + faint[12000:]
    usual = index.build_approximate("ivf", 0.8)
    own = index.build_approximate("ivf", 0.8, queries=queries[:2000])
    assert own.recalls.keys() == {"words", "frequent words", "queries"}
    assert (
        own.settings["words"]
        == usual.settings["words"]
        != own.settings["vectors"]
        != usual.settings["vectors"]
    )
    assert 0.8 <= (reached := share_found(index, queries[2000:])) < 0.9
    assert own.recalls["queries"] == pytest.approx(reached, abs=0.03)


def test_changes_take_effect_at_once_and_survive_a_save_without_training(tmp_path, monkeypatch):
    vectors, queries = clustered(12000), clustered(500, 1)
    index = VectorIndex(vectors[:7000])
    index.build_approximate("ivf", 0.9)
    monkeypatch.delattr(clusters, "trained")
    index.search(queries[0], engine="ivf")
    index.add(vectors[7000:11990])
    index.search(queries[0], engine="ivf")
    index.add(vectors[11990:])
    index.remove(range(0, 12000, 3))
    assert [len(one) for one in index._ledger.now().store.segments] == [7000, 3334]
    index.save(tmp_path / "changed")
    for one in index, VectorIndex.load(tmp_path / "changed"):
        assert (one.search(vectors[11001:], 1, engine="ivf").ids[1::3, 0] == np.arange(11002, 12000, 3)).all()
        assert (one.search(queries, engine="ivf").ids % 3).all()
        assert (one.search(vectors[3], engine="ivf").ids % 3).all()
        assert 0.9 <= share_found(one, queries) < 1


@pytest.mark.parametrize("added", [300, 5000])
def test_added_vectors_that_are_unlike_the_others_keep_the_recall(tmp_path, monkeypatch, added):
    monkeypatch.setattr(attachments, "_MOST_ADDED_ROWS", 1000)
    index, other = (
        VectorIndex(np.pad(clustered(6000), ((0, 0), (0, 24)))),
        np.pad(clustered(5400, 2), ((0, 0), (24, 0))),
    )
    other[:, :24] = 0.1 * np.random.default_rng(0).standard_normal((5400, 24))
    index.build_approximate("ivf", 0.9)
    index.add(other[:added])
    index.save(tmp_path / "added")
    for one in index, VectorIndex.load(tmp_path / "added"):
        reached = share_found(one, other[5000:])
        assert 0.9 <= reached < 1 if added > 1000 else reached > 0.99
        assert share_found(one, other[5000:], candidates=np.arange(5000, 6200), exclude=[[6001]] * 400) >= 0.9
        assert one.search(other[7], 1, engine="ivf").ids.tolist() == [[6007]]


@pytest.mark.parametrize(("metric", "width"), [("l2", 2), ("cosine", 3), ("cosine", 16), ("dot", 3)])
def test_single_queries_reach_the_recall_where_the_centres_lie_close(metric, width):
    vectors = np.random.default_rng(0).random((12300, width))
    index = VectorIndex(vectors[300:], metric)
    index.build_approximate("ivf", 0.95)
    assert np.mean([share_found(index, query) for query in vectors[:300]]) >= 0.95


def test_lists_for_one_metric_play_no_part_under_another(tmp_path):
    index = VectorIndex(clustered(6000) + 1, "dot")
    index.build_approximate("ivf", 0.9)
    index.save(tmp_path / "dot")
    index = VectorIndex.load(tmp_path / "dot", "l2")
    assert index.build_approximate("ivf", 0.9).exact_shares["words"] < 0.05
    assert share_found(index, clustered(500, 1) + 1) >= 0.9
    index.remove(index.ids)
    assert index.search(np.ones(24), engine="ivf").ids.shape == (1, 0)


def test_a_setting_that_is_measured_to_fall_short_is_not_used(monkeypatch, caplog):
    monkeypatch.setattr(
        "vecsearch.search.approximate.lists.setting_for", lambda *_: Setting(1, -9, ((0, 0), (0, 0)))
    )
    index = VectorIndex(clustered(6000))
    assert index.build_approximate("ivf", 0.95).settings == {}
    assert "search exactly." in caplog.text and share_found(index, clustered(100, 1)) == 1


def test_removing_and_adding_words_keeps_the_lists(tmp_path, monkeypatch):
    index = vecsearch.load(limit=4000)
    index.build_approximate("ivf", 0.9)
    monkeypatch.delattr(clusters, "trained")
    best = index.nearest("king").words[0]
    index.remove([best[0], "the"])
    index.add(["monarch2"], [index.vector("king")])
    index.save(tmp_path / "words")
    for one in index, vecsearch.load(tmp_path / "words"):
        assert one.nearest("king", 2, engine="ivf").words == [["monarch2", best[1]]]
        words = some_words(one, 500)
        assert 0.9 <= recall(one.nearest(words, engine="ivf"), one.nearest(words)) < 1


def test_single_queries_follow_a_new_tuning_also_in_a_copy():
    index, queries = VectorIndex(clustered(6000)), clustered(150, 1)
    with pytest.raises(VecsearchError, match="build_approximate"):
        index.search(queries[0], engine="ivf")
    index.build_approximate("ivf", 0.5)
    twin, exact = copy(index), index.search(queries).scores
    twin.remove(0)
    for target in 0.5, 0.9999:
        index.build_approximate("ivf", target)
        for one in index, twin:
            found = np.vstack([one.search(query, engine="ivf").scores for query in queries])
            assert ((found == exact).mean() > 0.98) == (target > 0.5)
    for k in True, 10.0, 0:
        index.search(queries[0], 10), index.search(queries[0], 1)
        with nullcontext() if k is True else pytest.raises(VecsearchError, match="whole number"):
            index.search(queries[0], k)


def test_graphs_and_duplicates_use_the_lists():
    vectors = clustered(9000)
    vectors[6000:] = vectors[:3000] + 0.25 * np.random.default_rng(1).standard_normal((3000, 24))
    vectors[100:400] = vectors[100]
    index = VectorIndex(vectors)
    index.build_approximate("ivf", 0.9)
    graph, exact = (index.knn_graph(engine=engine) for engine in ("ivf", "auto"))
    assert graph.nnz == exact.nnz and not graph.diagonal().any()
    assert 0.9 * exact.nnz <= graph.multiply(exact != 0).nnz < exact.nnz
    for options in {"threshold": 0.95}, {"threshold": 0.8}, {"threshold": 0.9, "k": 1}:
        found, true = (index.duplicates(engine=engine, **options) for engine in ("ivf", "auto"))
        pairs, wanted = (set(zip(one.first, one.second, one.scores, strict=True)) for one in (found, true))
        assert len(pairs) == len(found) and len(pairs & wanted) >= 0.9 * len(wanted)
        assert "k" in options or pairs <= wanted


def test_the_indexes_of_the_first_release_answer_at_their_recall(tmp_path, caplog):
    index = vecsearch.load(Path(__file__).with_name("approximate-0.1.0.vecsearch.gz"))
    noise = np.random.default_rng(0).standard_normal((1000, 12))
    for kind, k in ("ivf", 5), ("hnsw", 10):
        assert 0.9 <= recall(index.nearest(index.words, k, engine=kind), index.nearest(index.words, k)) < 1
        assert recall(index.search(noise, k, engine=kind), index.search(noise, k)) >= 0.9
    assert caplog.text.count("Converting") == 1
    tuning = attachments.built(index._embeddings.store.first, "ivf", 1).tuning
    assert (tuning.target, tuning.k) == (0.9, 5)
    index.save(tmp_path / "again")
    again = vecsearch.load(tmp_path / "again")
    assert again.search(noise, engine="ivf").words == index.search(noise, engine="ivf").words
    assert caplog.text.count("Converting") == 1


def test_progress_must_be_a_function(sample):
    for call in sample.build_approximate, sample.knn_graph:
        with pytest.raises(VecsearchError, match="progress must be a function"):
            call(progress=True)
