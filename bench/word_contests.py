"""Contests for the nearest words to words of the index, each of which is left out of its own answer."""

from functools import partial

import numpy as np

from vecsearch.benchmark import answers, peers
from vecsearch.benchmark.arena import Arena
from vecsearch.benchmark.contests import SINGLE_QUERIES, Contest, queries_a_call
from vecsearch.index.gensim_calls import flat_index
from vecsearch.index.words import Index, contents
from vecsearch.runtime.arrays import Ints


def random_rows(index: Index, count: int, seed: int = 0) -> Ints:
    """Rows with a vector, all different if there are enough."""
    rows = np.flatnonzero(contents(index).store.norms)
    return np.random.default_rng([seed, count]).choice(rows, count, replace=count > len(rows))


class WordArena(Arena):
    def rows(self, batch: int) -> Ints:
        """The query words of a contest."""
        return random_rows(self.index, SINGLE_QUERIES if batch == 1 else batch)

    def exact(self, batch: int, k: int = 10) -> Contest:
        """`index.nearest` alone, for `batch` random words a call."""
        judge = partial(answers.agreement, self.unit, self.unit[self.rows(batch)])
        contest = self.contest(queries_a_call(batch), batch, "queries", judge)
        words = self.names.take(self.rows(batch))
        contest.add_ours(lambda some: self.index.nearest(words[some], k).ids)
        return contest

    def nearest(self, batch: int, k: int = 10) -> Contest:
        """`exact`, and the peers."""
        contest, rows, unit = self.exact(batch, k), self.rows(batch), self.unit
        k, vectors, own = contest.ours.answer.shape[1], unit[rows], rows[:, None]
        variants = peers.faiss_variants(flat_index(unit), vectors, k, own, batch)
        contest.add_peer("FAISS", *variants, sample=peers.FAISS_SAMPLE)
        sample = peers.numpy_sample(unit)
        contest.add_peer("NumPy", lambda i: peers.numpy_search(unit, vectors[i], k, own[i]), sample=sample)
        if peers.HAS_GENSIM:
            gensim, sample = peers.gensim_vectors(self.index.words, unit), peers.gensim_sample(unit)
            terms = [([word], []) for word in self.names.take(rows)]
            contest.add_peer("gensim", lambda i: peers.gensim_search(gensim, terms[i], k), sample=sample)
        return contest
