"""One job timed for vecsearch and for each peer, through public calls, with the answers compared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from vecsearch.benchmark import answers, peers
from vecsearch.benchmark.process import MemoryGrowth
from vecsearch.benchmark.timing import Call, Timing, best_variant, measure, measure_each, measure_peer
from vecsearch.index.gensim_calls import flat_index
from vecsearch.index.words import Index, contents, default_threads
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.caching import cached_property

OURS = "vecsearch"
SINGLE_QUERIES = 500

_FAISS_SAMPLE = 4096
_NUMPY_SAMPLE_SCORES = 2**26
_GENSIM_SAMPLE_NUMBERS = 2**30


class Entry(NamedTuple):
    """One contestant's result."""

    timing: Timing
    memory: int | None
    """How far the process's peak memory rose while it ran."""
    agreement: float | None = None
    """The share of its answers that equal those of our exact engine."""
    recall: float | None = None


@dataclass
class Contest:
    """`items` things of one kind, done by each contestant. Ours have names that start with vecsearch."""

    job: str
    items: int
    unit: str
    entries: dict[str, Entry] = field(default_factory=dict)

    def enter(
        self, name: str, timed: Callable[[], Timing], compare: Callable[[Any], float] | None = None
    ) -> Timing:
        with MemoryGrowth() as growth:
            timing = timed()
        self.entries[name] = Entry(timing, growth.size, compare(timing.answer) if compare else None)
        return timing

    @property
    def ours(self) -> Timing:
        return self.entries[OURS].timing

    @property
    def peers(self) -> dict[str, Timing]:
        return {name: entry.timing for name, entry in self.entries.items() if not name.startswith(OURS)}

    @property
    def agreement(self) -> float | None:
        """The lowest of the peers'."""
        return min(
            (one.agreement for one in self.entries.values() if one.agreement is not None), default=None
        )


def has_gensim() -> bool:
    return find_spec("gensim") is not None


def random_rows(index: Index, count: int, seed: int = 0) -> Ints:
    """Rows with a vector, all different if there are enough."""
    rows = np.flatnonzero(contents(index).store.norms)
    return np.random.default_rng([seed, count]).choice(rows, count, replace=count > len(rows))


class Arena:
    """An index, and its peers over the same rows. Each contestant gets about `budget` seconds a job."""

    def __init__(self, index: Index, budget: float = 1.0, stop: int | None = None) -> None:
        self.index, self.budget, self.unit = index, budget, contents(index).store.unit[:stop]

    @cached_property
    def faiss(self) -> Any:
        return flat_index(self.unit)

    @cached_property
    def gensim(self) -> Any:
        return peers.gensim_vectors(self.index.words[: len(self.unit)], self.unit) if has_gensim() else None

    def exact(self, batch: int, k: int = 10) -> Contest:
        """`index.nearest` alone, for `batch` random words a call."""
        contest = Contest(f"{batch:,} {'query' if batch == 1 else 'queries'} a call", batch, "queries")
        contest.enter(OURS, partial(self._time_engine, batch, k, "auto"))
        return contest

    def nearest(self, batch: int, k: int = 10) -> Contest:
        """`exact`, and the peers."""
        contest, rows = self.exact(batch, k), self.rows(batch)
        k = contest.ours.answer.shape[1]
        words, vectors, own = contents(self.index).names.take(rows), self.unit[rows], rows[:, None]
        flat, gensim = self.faiss, self.gensim
        if batch == 1:
            self.add_peer(
                contest, "FAISS", lambda i: peers.without_own(flat.search(vectors[i], k + 1)[1], own[i], k)
            )
        else:
            with peers.peer_threads(default_threads(self.index)):
                contest.enter(
                    "FAISS", partial(self._faiss_at_its_best, vectors, k, own), self._judge(contest)
                )
        sample = max(_NUMPY_SAMPLE_SCORES // len(self.unit), 16)
        self.add_peer(
            contest, "NumPy", lambda i: peers.numpy_search(self.unit, vectors[i], k, own[i]), sample
        )
        if gensim is not None:
            self.add_peer(
                contest, "gensim", lambda i: peers.gensim_nearest(gensim, words[i], k), self._gensim_sample
            )
        return contest

    def rows(self, batch: int) -> Ints:
        """The query words of a contest. Single queries are for a new word each time."""
        return random_rows(self.index, SINGLE_QUERIES if batch == 1 else batch)

    def add_peer(
        self, contest: Contest, name: str, call: Callable[[slice], Any], sample: int | None = None
    ) -> None:
        """Add a peer to a contest from `exact`. `call` answers a slice of `rows`: at most `sample`."""
        if contest.items == 1:
            timed = partial(self._one_by_one, call)
        else:
            timed = partial(self._sampled, call, contest.items, sample or contest.items)
        with peers.peer_threads(default_threads(self.index)):
            contest.enter(name, timed, self._judge(contest))

    def add_engine(self, contest: Contest, name: str, engine: str) -> None:
        """Add one of our approximate engines to a contest from `exact`."""
        exact = contest.ours.answer
        timing = contest.enter(name, partial(self._time_engine, contest.items, exact.shape[1], engine))
        recall = answers.recall(self.unit, self.unit[self.rows(contest.items)], timing.answer, exact)
        contest.entries[name] = contest.entries[name]._replace(recall=recall)

    def analogies(self, job: str, ours: Call, answered: Callable[[Any], Ints], triples: Ints) -> Contest:
        """`ours` answers the lines (a, b, c) of `triples`, and `answered` reads the rows from its result."""
        contest, count = Contest(job, len(triples), "questions"), len(triples)
        order = np.random.default_rng(0).permutation(count)  # A slow peer's sample is then a fair one.
        mixed = triples[order]
        vectors = peers.analogy_vectors(self.unit, mixed)
        gensim, _ = self.gensim, self.faiss
        with peers.peer_threads(default_threads(self.index)):
            timing = contest.enter(OURS, partial(measure, ours, budget=self.budget))
            same = partial(answers.agreement, self.unit, vectors, answered(timing.answer)[order])
            contest.enter("FAISS", partial(self._faiss_at_its_best, vectors, 1, mixed), same)
            table = partial(peers.numpy_table_analogies, self.unit, triples)
            contest.enter(
                "NumPy, shared-word table",
                partial(measure_peer, table, budget=self.budget),
                lambda found: same(found[order]),
            )
            if gensim is not None:
                loop = lambda some: peers.gensim_analogies(gensim, mixed[some])  # noqa: E731
                contest.enter("gensim", partial(self._sampled, loop, count, self._gensim_sample), same)
        return contest

    @property
    def _gensim_sample(self) -> int:
        return min(max(_GENSIM_SAMPLE_NUMBERS // self.unit.size, 4), 500)

    def _judge(self, contest: Contest) -> Callable[[Any], float]:
        return partial(answers.agreement, self.unit, self.unit[self.rows(contest.items)], contest.ours.answer)

    def _time_engine(self, batch: int, k: int, engine: str) -> Timing:
        words = contents(self.index).names.take(self.rows(batch))

        def ask(some: slice) -> Any:
            return self.index.nearest(words[some], k, engine=engine).ids

        return (
            self._one_by_one(ask) if batch == 1 else measure(partial(ask, slice(batch)), budget=self.budget)
        )

    def _one_by_one(self, call: Callable[[slice], Any]) -> Timing:
        timing = measure_each(call, [slice(i, i + 1) for i in range(SINGLE_QUERIES)], self.budget)
        return Timing(timing.runs, np.concatenate(timing.answer))

    def _sampled(self, call: Callable[[slice], Any], count: int, sample: int) -> Timing:
        """A peer's time for `count` items, from that for the first `sample`."""
        sample = min(sample, count)
        return measure_peer(partial(call, slice(sample)), budget=self.budget).scaled(count / sample)

    def _faiss_at_its_best(self, vectors: Floats, k: int, own: Ints) -> Timing:
        some = slice(_FAISS_SAMPLE)
        variants = peers.faiss_variants(self.faiss, vectors[some], k, own[some])
        return best_variant(variants, budget=2 * self.budget)[1].scaled(len(vectors) / len(vectors[some]))
