"""A `VectorIndex` agrees with a dictionary and float64 arithmetic through any run of calls."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from vecsearch import InputError, UnknownIdError, VectorIndex
from vecsearch.index import changes, rows
from vecsearch.search.engines import ENGINES
from vecsearch.store import items

METRICS = ("cosine", "dot", "l2")
EXTREMES = (-(2**63), -1, 0, 1, 2**31, 2**53 + 1, 2**63 - 1)
ODD_NAMES = ("", "a", "A", "a\n", "a\0", "17", "é", "e\u0301", "\ud800")
SEEDS = st.integers(0, 2**32)


class Machine(RuleBasedStateMachine):
    """Hypothesis picks the calls, and a seed their arguments.

    Vectors are small whole numbers, so that products and distances are exact in float32, and ties are many.
    """

    metric = "cosine"
    is_rescaled = False
    """Whether the vectors were rebuilt from unit ones, so that they differ from the model's by rounding."""

    @initialize(seed=SEEDS)
    def start(self, seed):
        self.rng = np.random.default_rng(seed)
        self.folder = tempfile.TemporaryDirectory()
        self.width, self.has_strings = self.pick([1, 3, 8, 33]), self.pick([False, False, True])
        self.index = VectorIndex(metric=self.metric)
        self.model, self.next_id, self.gone, self.subsets, self.left_behind = {}, 0, [], [], None
        if self.pick([True, True, False]):
            self.add_some(self.pick([40, 150]))

    def teardown(self):
        if hasattr(self, "folder"):
            self.holds(self.index, self.model)
            if self.left_behind:
                self.holds(*self.left_behind)
            self.index = self.left_behind = None
            self.folder.cleanup()

    def stir(self, seed):
        self.rng = np.random.default_rng([seed, self.rng.integers(2**62)])

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def some(self, share):
        return [one for one in self.model if self.rng.random() < share]

    def vectors(self, count):
        vectors = self.rng.integers(-3, 4, (count, self.width)).astype(np.float64)
        known = [np.zeros(self.width), *list(self.model.values())[:3], *vectors[:2].copy()]
        for row in np.flatnonzero(self.rng.random(count) < 0.3):
            vectors[row] = self.pick(known)
        return vectors

    def new_ids(self, count):
        fresh = self.rng.integers(-(2**62), 2**62, count).tolist()
        special = [*self.gone[-5:], self.pick(ODD_NAMES if self.has_strings else EXTREMES)]
        special = [one for one in special if isinstance(one, str) == self.has_strings and self.pick([0, 1])]
        ids = dict.fromkeys([*special, *(map(str, fresh) if self.has_strings else fresh)])
        return [one for one in ids if one not in self.model][:count]

    def add_some(self, count):
        vectors, ids = self.vectors(count), self.new_ids(count)
        given = ids
        if not self.has_strings and self.next_id + count <= 2**63 and self.pick([True, False]):
            given, ids = None, list(range(self.next_id, self.next_id + count))
        if count == 1 and self.pick([True, False]):
            assert self.index.add(vectors[0], given and given[0]).tolist() == ids
        else:
            assert self.index.add(vectors, given).tolist() == ids
        self.model.update(zip(ids, vectors, strict=True))
        self.next_id = max([self.next_id, *(one + 1 for one in ids if not self.has_strings)])

    def forget(self, ids):
        self.gone += [one for one in ids if self.model.pop(one, None) is not None]

    @rule(seed=SEEDS)
    def add(self, seed):
        self.stir(seed)
        if not self.model and self.pick([True, False]):
            self.has_strings, self.subsets = not self.has_strings, []
        for _ in range(self.pick([1, 1, 5])):
            self.add_some(self.pick([0, 1, 1, 1, 2, 7, 30]))

    @rule(seed=SEEDS)
    def remove(self, seed):
        self.stir(seed)
        ids = self.some(self.pick([0.02, 0.02, 0.1, 0.1, 0.1, 0.5, 0.5, 1]))
        way = self.pick(["singly", "together", "together", "subset"])
        if way == "subset" and self.subsets:
            subset, ids = self.pick(self.subsets)
            self.index.remove(subset)
        else:
            for part in ids if way == "singly" else [ids + ids[:1]]:
                self.index.remove(part)
        self.forget(ids)

    @rule(seed=SEEDS)
    def replace(self, seed):
        self.stir(seed)
        for one in self.some(0.1)[:3] * 2:
            self.index.remove(one)
            del self.model[one]
            self.model[one] = self.vectors(1)[0]
            self.index.add(self.model[one], one)

    @rule(seed=SEEDS)
    def refuse(self, seed):
        self.stir(seed)
        vectors, (new, other) = self.vectors(2), self.new_ids(2)
        spoiled = np.vstack((vectors[0], np.full(self.width, self.pick([np.nan, np.inf, 1e39]))))
        wrong = [(vectors, [new, new]), (spoiled, [new, other]), (spoiled, None), (vectors, [new])]
        if self.model:
            known = self.pick(list(self.model))
            wrong += [(vectors, [new, known]), (np.ones((2, self.width + 1)), [new, other])]
            wrong += [(vectors, [5, 6] if self.has_strings else ["5", "6"])]
            with pytest.raises(UnknownIdError):
                self.index.remove([known, new])
        for arguments in wrong:
            with pytest.raises(InputError):
                self.index.add(*arguments)

    @rule(way=st.sampled_from(["save", "pickle", "copy", "deepcopy", *METRICS]))
    def move(self, way):
        if self.left_behind:
            self.holds(*self.left_behind)
        self.left_behind = self.index, dict(self.model)
        if way == "pickle":
            self.index, self.subsets = pickle.loads(pickle.dumps((self.index, self.subsets)))
        elif way.endswith("copy"):
            self.index = getattr(copy, way)(self.index)
        else:
            self.index.save(path := Path(tempfile.mkdtemp(dir=self.folder.name), "saved"))
            self.index = VectorIndex.load(path, None if way == "save" else way)
            self.is_rescaled |= self.metric == "cosine" and way in ("dot", "l2")
            self.metric = self.metric if way == "save" else way

    def chosen(self, may_be_gone):
        """Some items in one of the forms that a filter takes, and their ids."""
        ids = self.some(self.pick([0, 0.02, 0.2, 0.6, 1]))
        form = self.pick(["list", "list", "array", "set", "mask", "subset", "earlier", "earlier"])
        if form == "earlier" and self.subsets:
            return self.pick(self.subsets)
        mask = np.array([one in set(ids) for one in self.model], bool)
        if form in ("subset", "earlier"):
            self.subsets.append((self.index.subset(self.pick([ids, mask])), ids))
            return self.subsets[-1]
        if may_be_gone:
            ids += [one for one in self.gone[-2:] if isinstance(one, str) == self.has_strings] * (
                form != "mask"
            )
        array = np.array(ids, object if self.has_strings else np.int64)
        return {"list": ids[::-1] + ids[:1], "array": array, "set": set(ids), "mask": mask}[form], ids

    def options(self, count):
        """Options for so many queries, and the items that each may find."""
        options = {"engine": self.pick(list(ENGINES)), "threads": self.pick([1, 2])}
        allowed = np.ones((count, len(self.model)), bool)
        for name in "candidates", "exclude":
            way = self.pick(["none", "none", "shared", "each", "lists"])
            if way == "none" or not count:
                continue
            pool = [self.chosen(name == "exclude") for _ in range(1 if way == "shared" else 3)]
            if way == "lists":
                pool = [([one for one in ids if one in self.model], ids) for _, ids in pool]
            masks = np.array(
                [[one in ids for one in self.model] for ids in (set(ids) for _, ids in pool)], bool
            )
            picks = self.rng.integers(len(pool), size=count)
            options[name] = pool[0][0] if way == "shared" else [pool[n][0] for n in picks]
            allowed &= masks[picks] == (name == "candidates")
        return options, allowed

    def limits(self):
        threshold = self.pick(
            {"cosine": [-1, 0, 0.6, 1], "dot": [-4, 0, 9], "l2": [0, 2, 5.5, 15]}[self.metric]
        )
        k = self.pick([1, 1, 2, 3, 10, 1000])
        return self.pick([(k, None), (k, None), (None, None), (None, threshold), (k, threshold)])

    def matrix(self):
        return np.array(list(self.model.values())).reshape(-1, self.width)

    def agrees(self, queries, allowed, k, threshold, places, scores):
        """`places` and `scores` have each query's result, by position among the items."""
        matrix, sign = self.matrix(), -1 if self.metric == "l2" else 1
        truth = queries @ matrix.T
        if self.metric == "l2":
            truth = -np.sqrt((queries**2).sum(1)[:, None] + (matrix**2).sum(1) - 2 * truth)
        elif self.metric == "cosine":
            lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(matrix, axis=1))
            truth, allowed = truth / np.maximum(lengths, 0.5), allowed & (lengths > 0)
        k = k or (10 if threshold is None else len(matrix) + 1)
        floor = -np.inf if threshold is None else sign * threshold
        slack = 2e-6 if self.metric == "cosine" else 1e-4
        kinds = np.unique(matrix, axis=0, return_inverse=True)[1].ravel()
        assert len(places) == len(scores) == len(queries)
        for line, may, found, got in zip(truth, allowed, places, scores, strict=True):
            found, got = np.array(found, int), sign * np.array(got)
            assert (np.abs(got - line[found]) <= slack).all()
            if self.metric != "cosine" and not self.is_rescaled:
                order = np.argsort(-line, kind="stable")
                assert found.tolist() == order[(may & (line >= floor))[order]][:k].tolist()
                continue
            assert len(set(found)) == len(found) <= k and may[found].all() and (got >= floor - 1e-7).all()
            assert (np.lexsort((found, -got)) == np.arange(len(found))).all()
            missed = np.setdiff1d(np.flatnonzero(may), found)
            assert (line[missed] <= (got[-1] if len(found) == k else floor) + slack).all()
            passed_over = (kinds[missed, None] == kinds[found]) & (missed[:, None] < found)
            assert self.is_rescaled or not passed_over.any()

    def places(self, lists):
        place = {one: n for n, one in enumerate(self.model)}
        return [[place[one] for one in ids] for ids in lists]

    @rule(seed=SEEDS)
    def search(self, seed):
        self.stir(seed)
        queries = self.vectors(self.pick([0, 1, 1, 2, 5, 40]))
        if self.metric == "cosine":
            queries = queries[queries.any(axis=1)]
        (options, allowed), (k, threshold) = self.options(len(queries)), self.limits()
        found = self.index.search(queries, k, threshold=threshold, **options).to_dict()
        self.agrees(queries, allowed, k, threshold, self.places(found["ids"]), found["scores"])

    @rule(seed=SEEDS)
    def nearest(self, seed):
        self.stir(seed)
        ids = self.some(0.1)[::-1]
        (options, allowed), (k, threshold), [own] = self.options(len(ids)), self.limits(), self.places([ids])
        allowed[np.arange(len(ids)), own] = False
        found = self.index.nearest(ids, k, threshold=threshold, **options).to_dict()
        self.agrees(self.matrix()[own], allowed, k, threshold, self.places(found["ids"]), found["scores"])

    @rule(seed=SEEDS)
    def knn_graph(self, seed):
        self.stir(seed)
        size = len(self.model)
        (options, allowed), (k, threshold) = self.options(size), self.limits()
        graph = self.index.knn_graph(k, threshold=threshold, **options)
        assert graph.shape == (size, size)
        places, scores = (np.split(flat, graph.indptr[1:])[:-1] for flat in (graph.indices, graph.data))
        self.agrees(self.matrix(), allowed & ~np.eye(size, dtype=bool), k, threshold, places, scores)

    @rule(seed=SEEDS)
    def duplicates(self, seed):
        self.stir(seed)
        size = len(self.model)
        k, threshold = (
            self.pick([None, 1, 2]),
            self.pick({"cosine": [0.9, 1], "dot": [9], "l2": [0, 2]}[self.metric]),
        )
        pairs = self.index.duplicates(threshold, k, engine=self.pick(list(ENGINES)))
        first, second = np.array(self.places([pairs.first.tolist(), pairs.second.tolist()]), int)
        assert (np.diff(pairs.scores) * (1 if self.metric == "l2" else -1) >= 0).all()
        places, scores = ([flat[second == n] for n in range(size)] for flat in (first, pairs.scores))
        self.agrees(self.matrix(), np.tri(size, k=-1, dtype=bool), k, threshold, places, scores)
        labels = np.arange(size)
        for pair in zip(first, second, strict=True):
            low, high = sorted(labels[list(pair)])
            labels[labels == high] = low
        groups = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
        assert self.places(pairs.to_dict()["groups"]) == [group for group in groups if len(group) > 1]

    def holds(self, index, model):
        assert index.ids.tolist() == list(model)
        np.testing.assert_allclose(
            index.vector(list(model)).ravel(), np.ravel(list(model.values())), rtol=1e-6
        )

    @invariant()
    def knows_its_ids(self):
        """These calls let changes go on waiting."""
        assert (len(self.index), self.index.metric) == (len(self.model), self.metric)
        for one in [*self.gone[-3:], *list(self.model)[-3:]]:
            assert (one in self.index) == (one in self.model)


@pytest.mark.parametrize("metric", METRICS)
def test_any_run_of_calls_agrees_with_the_model(metric, monkeypatch):
    monkeypatch.setattr(items, "_FEWEST_ROWS", 2)
    monkeypatch.setattr(items, "_GROWTH", 2)
    monkeypatch.setattr(changes, "_MOST_WAITING_ROWS", 12)
    monkeypatch.setattr(rows, "_PAIRS_BATCH", 50)
    monkeypatch.setattr(Machine, "metric", metric)
    run_state_machine_as_test(Machine, settings=settings(max_examples=15, stateful_step_count=30))
