"""Contests for the nearest words in one index, through public calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vecsearch.benchmark import answers, peers
from vecsearch.benchmark.contests import SINGLE_QUERIES, Contest, Contestant
from vecsearch.benchmark.peers import without_own
from vecsearch.index.gensim_calls import flat_index
from vecsearch.index.words import Index, contents, threads_for
from vecsearch.runtime.arrays import Ints


def random_rows(index: Index, count: int, seed: int = 0) -> Ints:
    """Rows with a vector, all different if there are enough."""
    rows = np.flatnonzero(contents(index).store.norms)
    return np.random.default_rng([seed, count]).choice(rows, count, replace=count > len(rows))


class Arena:
    """An index, and its peers over the same rows. Each contestant gets about `budget` seconds a job."""

    def __init__(self, index: Index, budget: float = 1.0) -> None:
        self.index, self.budget, self.threads = index, budget, threads_for(index, None)
        self.embeddings = contents(index)
        self.names, self.unit = self.embeddings.names, self.embeddings.store.unit

    def contest(self, job: str, items: int, unit: str, judge: Callable[[Any, Any], float]) -> Contest:
        return Contest(job, items, unit, judge, self.budget, self.threads)

    def rows(self, batch: int) -> Ints:
        """The query words of a contest."""
        return random_rows(self.index, SINGLE_QUERIES if batch == 1 else batch)

    def exact(self, batch: int, k: int = 10) -> Contest:
        """`index.nearest` alone, for `batch` random words a call."""
        job = f"{batch:,} {'query' if batch == 1 else 'queries'} a call"
        judge = partial(answers.agreement, self.unit, self.unit[self.rows(batch)])
        contest = self.contest(job, batch, "queries", judge)
        contest.add_ours(self._engine("auto", batch, k))
        return contest

    def nearest(self, batch: int, k: int = 10) -> Contest:
        """`exact`, and the peers."""
        contest, rows, unit = self.exact(batch, k), self.rows(batch), self.unit
        k, flat = contest.ours.answer.shape[1], flat_index(unit)
        vectors, own = unit[rows], rows[:, None]
        if batch == 1:
            contest.add_peer("FAISS", lambda i: without_own(flat.search(vectors[i], k + 1)[1], own[i], k))
        else:
            contest.add_peer("FAISS", *peers.faiss_variants(flat, vectors, k, own), sample=peers.FAISS_SAMPLE)
        sample = peers.numpy_sample(unit)
        contest.add_peer("NumPy", lambda i: peers.numpy_search(unit, vectors[i], k, own[i]), sample=sample)
        if peers.HAS_GENSIM:
            gensim, sample = peers.gensim_vectors(self.index.words, unit), peers.gensim_sample(unit)
            terms: list[Any] = [([word], []) for word in self.names.take(rows)]
            contest.add_peer("gensim", lambda i: peers.gensim_search(gensim, terms[i], k), sample=sample)
        return contest

    def add_engine(self, contest: Contest, name: str, engine: str) -> None:
        """Add one of our approximate engines to a contest from `exact`."""
        exact, queries = contest.ours.answer, self.unit[self.rows(contest.items)]
        entry = contest.add_ours(self._engine(engine, contest.items, exact.shape[1]), name)
        entry.recall = answers.recall(self.unit, queries, entry.timing.answer, exact)

    def _engine(self, engine: str, batch: int, k: int) -> Contestant:
        words = self.names.take(self.rows(batch))
        return lambda some: self.index.nearest(words[some], k, engine=engine).ids
