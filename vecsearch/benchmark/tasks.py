"""The tasks of `vecsearch bench`. Each gives its contests."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vecsearch.benchmark import answers, peers
from vecsearch.benchmark.approximate_peers import FaissFastScan, FaissHnsw, Scann, SymphonyQg, UsearchHnsw
from vecsearch.benchmark.arena import Arena
from vecsearch.benchmark.contests import Contest
from vecsearch.benchmark.peers import FaissFlat, Gensim, Numpy, ScikitLearn, UsearchExact
from vecsearch.benchmark.searchers import Exact, Gpu, Hnsw, Ivf
from vecsearch.benchmark.trials import Trials
from vecsearch.benchmark.workload import Workload
from vecsearch.evaluation.analogies.scoring import score_analogies
from vecsearch.evaluation.matching import DEFAULT_VOCABULARY
from vecsearch.evaluation.readers.analogy_sets import read_analogies
from vecsearch.formats.export import export
from vecsearch.index.gensim_calls import flat_index, keyed_vectors
from vecsearch.index.loading import load
from vecsearch.index.lookup import find_rows
from vecsearch.index.words import Index, index_of
from vecsearch.sentences.encoder import SentenceEncoder
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.vocabulary import Vocabulary

BATCHES = (1, 16, 256, 4096)

_APPROXIMATE_BATCH = 1024
_MOST_LOADED = 100_000
_FEWEST_QUESTIONS = 100
_QUESTION_WORDS = 900
"""About as many as the Google set has."""
_SENTENCES = 20_000
_PEER_SENTENCES = 2000
_SENTENCE_WORDS = 12
_SENTENCE_VOCABULARY = 50_000


@dataclass(frozen=True)
class Job:
    """What the command was asked. Each contestant gets about `budget` seconds for each figure."""

    name: str
    shape: tuple[int, ...]
    words: Index | None
    work: Workload | None
    recalls: Sequence[float]
    budget: float
    threads: int


def loading(arena: Arena) -> Iterator[Contest]:
    """Up to the first 100,000 words, from a word2vec binary file and from each library's own mapped file."""
    first = arena.index.words[:_MOST_LOADED]
    words = [word for word in first if word.split() == [word] and word.isprintable()]
    if not words:
        return
    part = Embeddings(Vocabulary(words), arena.embeddings.store.take(arena.names.rows(words)))
    probes = words[:: max(len(words) // 10, 1)]
    reading, mapping = (
        arena.contest(f"{len(words):,} words, {kind}", len(words), "words", answers.equal_vectors)
        for kind in ("word2vec binary", "saved index")
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        binary, ours, theirs = (str(Path(folder, name)) for name in ("a.bin", "a.vecsearch", "a.kv"))
        export(part, binary)
        index_of(part, arena.threads).save(ours)
        reading.add_ours(lambda _: load(binary, threads=arena.threads)[probes])
        mapping.add_ours(lambda _: load(ours, threads=arena.threads)[probes])
        if peers.HAS_GENSIM:
            from gensim.models import KeyedVectors

            index_of(part).to_gensim().save(theirs, separately=["vectors"])
            read = partial(KeyedVectors.load_word2vec_format, binary, binary=True)
            reading.add_peer("gensim", lambda _: read()[probes])
            mapping.add_peer("gensim", lambda _: KeyedVectors.load(theirs, mmap="r")[probes])
    yield from (reading, mapping)


def analogies(arena: Arena) -> Iterator[Contest]:
    """The Google set on the first 300,000 words, or random questions for vectors that do not know it."""
    names, unit, google = arena.names, arena.unit[:DEFAULT_VOCABULARY], read_analogies("google")
    rows, random = np.arange(len(unit)), np.random.default_rng(0)
    if names.pieces is not None:  # We search whole words alone, so the peers get only those.
        rows = rows[~names.pieces[rows]]
        unit = unit[rows]
    # The peers leave out only a question's own rows, so on cased vectors we are held to the same.
    cased = bool((names.spellings(google.words).lengths > 1).any())
    quads = (names.rows(google.words) if cased else find_rows(names, google.words))[google.quads]
    questions: Any = "google"
    if np.isin(quads, rows).all(axis=1).sum() < _FEWEST_QUESTIONS:
        quads = random.choice(random.permutation(rows)[:_QUESTION_WORDS], (len(google), 4))
        questions, cased = [tuple(names.texts(quad)) for quad in quads], True
    ours = partial(score_analogies, arena.index, questions, case_sensitive=cased)
    predictions = ours().predictions
    asked = np.flatnonzero(predictions.answered)
    order = random.permutation(len(asked))  # A slow peer's sample is then a fair one.
    best = rows.searchsorted(names.rows([one.predicted or "" for one in predictions.take(asked[order])]))
    triples = rows.searchsorted(quads[asked, :3])
    mixed = triples[order]
    vectors = peers.analogy_vectors(unit, mixed)

    job = f"{len(asked):,} {'Google' if questions == 'google' else 'random'} questions"
    same = partial(answers.agreement, unit, vectors, best)
    contest = arena.contest(job, len(asked), "questions", lambda _, found: same(found))
    contest.add_ours(lambda _: ours())
    contest.add_peer(
        "FAISS", *peers.faiss_variants(flat_index(unit), vectors, 1, mixed), sample=peers.FAISS_SAMPLE
    )
    contest.add_peer("NumPy, shared-word table", lambda _: peers.numpy_table_analogies(unit, triples)[order])
    if peers.HAS_GENSIM:
        gensim, sample = peers.gensim_vectors(names.take(rows), unit), peers.gensim_sample(unit)
        terms = [([b, c], [a]) for a, b, c in mixed.tolist()]
        contest.add_peer("gensim", lambda some: peers.gensim_search(gensim, terms[some], 1), sample=sample)
    yield contest


def nearest(job: Job, work: Workload, left_out: dict[str, str]) -> list[Contest]:
    """Exact search, by batch size."""
    trials = Trials(work, work, BATCHES, (), job.budget, job.threads)
    return trials.run((Exact, Gpu, FaissFlat, Numpy, ScikitLearn, Gensim, UsearchExact), left_out)


def approximate(job: Job, work: Workload, left_out: dict[str, str]) -> list[Contest]:
    """Each approximate index at each recall, beside our exact engine."""
    work, tuning = work.split()
    batches = sorted({1, min(_APPROXIMATE_BATCH, len(work.queries))})
    trials = Trials(work, tuning, batches, job.recalls, job.budget, job.threads)
    return trials.run((Exact, Ivf, Hnsw, FaissFastScan, FaissHnsw, Scann, SymphonyQg, UsearchHnsw), left_out)


def sentences(arena: Arena) -> Iterator[Contest]:
    """The mean word vector of made-up sentences, whose words follow Zipf's law."""
    known = arena.names.take(np.flatnonzero(arena.embeddings.store.norms)[:_SENTENCE_VOCABULARY])
    plain = [word for word in known if word.isascii() and word.isalpha() and word.islower()]
    pool = plain or known
    ranks = len(pool) ** np.random.default_rng(0).random((_SENTENCES, _SENTENCE_WORDS)) - 1
    tokens = [[pool[rank] for rank in line] for line in ranks.astype(np.int64).tolist()]
    # Everyone splits plain words alike. Any others are handed over already split.
    texts: list[Any] = [" ".join(line) for line in tokens] if plain else tokens
    split: Callable[[Any], list[str]] = str.split if plain else list
    # A model's own tokenizer would cut the words up, which the peers cannot do.
    as_words = index_of(replace(arena.embeddings, tokenizer=None), arena.threads)
    encoder = SentenceEncoder(as_words, "mean", phrases=False)
    rows, matrix = {word: row for row, word in enumerate(pool)}, arena.index[pool]

    def loop(mean: Callable[[list[str]], Any], some: slice) -> list[Any]:
        return [mean(split(text)) for text in texts[some]]

    def numpy_mean(words: list[str]) -> Any:
        return matrix[[rows[word] for word in words if word in rows]].mean(axis=0)

    job = f"{_SENTENCES:,} sentences of {_SENTENCE_WORDS} words"
    contest = arena.contest(job, _SENTENCES, "sentences", answers.equal_vectors)
    contest.add_ours(lambda _: encoder.encode(texts))
    contest.add_peer("NumPy", partial(loop, numpy_mean), sample=_PEER_SENTENCES)
    if peers.HAS_GENSIM:
        gensim_mean = partial(keyed_vectors(pool, matrix).get_mean_vector, pre_normalize=False)
        contest.add_peer("gensim", partial(loop, gensim_mean), sample=_PEER_SENTENCES)
    yield contest


ON_WORDS = {task.__name__: task for task in (loading, analogies, sentences)}
ON_VECTORS = {task.__name__: task for task in (nearest, approximate)}
