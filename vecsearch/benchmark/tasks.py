"""The tasks of `vecsearch bench`. Each runs on any index, and yields its contests."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vecsearch.benchmark.contests import OURS, Arena, Contest, has_gensim, random_rows
from vecsearch.benchmark.timing import Timing, measure, measure_peer
from vecsearch.errors import InputError
from vecsearch.evaluation.analogies.scoring import score_analogies
from vecsearch.evaluation.matching import DEFAULT_VOCABULARY
from vecsearch.evaluation.readers.analogy_sets import read_analogies
from vecsearch.formats.export import export
from vecsearch.index.gensim_calls import keyed_vectors
from vecsearch.index.loading import load
from vecsearch.index.lookup import find_rows
from vecsearch.index.words import APPROXIMATE_ENGINES, Index, contents, default_threads, index_of
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.sentences.encoder import SentenceEncoder
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.vocabulary import Vocabulary

BATCHES = (1, 16, 256, 4096)
RECALLS = (0.9, 0.95, 0.99)

_MOST_LOADED = 100_000
_FEWEST_QUESTIONS = 100
_SENTENCES = 20_000
_PEER_SENTENCES = 2000
_SENTENCE_WORDS = 12


def loading(arena: Arena) -> Iterator[Contest]:
    """Up to the first 100,000 words, from a word2vec binary file and from each library's own mapped file."""
    index = arena.index
    words = [word for word in index.words[:_MOST_LOADED] if word.split() == [word] and word.isprintable()]
    if not words:
        return
    part = Embeddings(Vocabulary(words), contents(index).store.take(contents(index).names.rows(words)))
    probes = words[:: max(len(words) // 10, 1)]

    def same(vectors: Floats) -> float:
        return _share_alike(vectors, index[probes])

    def opening(reader: Callable[..., Any], path: str, **options: Any) -> Callable[[], Timing]:
        return partial(measure_peer, lambda: np.array(reader(path, **options)[probes]), budget=arena.budget)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        binary, ours, theirs = (str(Path(folder, name)) for name in ("a.bin", "a.vecsearch", "a.kv"))
        export(part, binary)
        index_of(part, default_threads(index)).save(ours)
        reading = Contest(f"{len(words):,} words, word2vec binary", len(words), "words")
        mapping = Contest(f"{len(words):,} words, saved index", len(words), "words")
        reading.enter(OURS, opening(load, binary, threads=default_threads(index)))
        mapping.enter(OURS, opening(load, ours, threads=default_threads(index)))
        if has_gensim():
            from gensim.models import KeyedVectors

            index_of(part).to_gensim().save(theirs, separately=["vectors"])
            reading.enter("gensim", opening(KeyedVectors.load_word2vec_format, binary, binary=True), same)
            mapping.enter("gensim", opening(KeyedVectors.load, theirs, mmap="r"), same)
    yield from (reading, mapping)


def analogies(arena: Arena) -> Iterator[Contest]:
    """The Google set on the first 300,000 words, or random questions for vectors that do not know it."""
    index = arena.index
    stop, google = min(len(index), DEFAULT_VOCABULARY), read_analogies("google")
    # The peers leave out only a question's own rows, so on cased vectors we are held to the same.
    cased = bool((contents(index).names.spellings(google.words).lengths > 1).any())
    rows = (
        contents(index).names.rows(google.words) if cased else find_rows(contents(index).names, google.words)
    )
    quads = rows[google.quads]
    questions: Any = "google"
    if ((quads >= 0) & (quads < stop)).all(axis=1).sum() < _FEWEST_QUESTIONS:
        pool = random_rows(index, 900)
        pool = pool[pool < stop]
        quads = np.random.default_rng(0).choice(pool, (len(google), 4))
        questions, cased = [tuple(contents(index).names.take(quad)) for quad in quads], True
    ours = partial(score_analogies, index, questions, case_sensitive=cased)
    asked = ours().predictions.answered

    def answered(report: Any) -> Ints:
        predicted = [one.predicted or "" for one in report.predictions.take(np.flatnonzero(asked))]
        return contents(index).names.rows(predicted)

    job = f"{asked.sum():,} {'Google' if questions == 'google' else 'random'} questions"
    among = arena if stop == len(index) else Arena(index, arena.budget, stop)
    yield among.analogies(job, ours, answered, quads[asked, :3])


def nearest(arena: Arena) -> Iterator[Contest]:
    """The 10 nearest words to random words, by batch size."""
    yield from map(arena.nearest, BATCHES)


def approximate(arena: Arena) -> Iterator[Contest]:
    """Each approximate engine, tuned to several recalls, beside the exact one."""
    copy = index_of(replace(contents(arena.index), attachments={}), default_threads(arena.index))
    scratch = Arena(copy, arena.budget)
    contests = [scratch.exact(batch) for batch in (1, 1024)]
    for kind in APPROXIMATE_ENGINES:
        for recall in RECALLS:
            copy.build_approximate(kind, recall)
            for contest in contests:
                scratch.add_engine(contest, f"{OURS} {kind} {recall}", kind)
    yield from contests


def sentences(arena: Arena) -> Iterator[Contest]:
    """The mean word vector of made-up sentences, whose words follow Zipf's law."""
    index, random = arena.index, np.random.default_rng(0)
    known = contents(index).names.take(np.flatnonzero(contents(index).store.norms)[:50_000])
    plain = [word for word in known if word.isascii() and word.isalpha() and word.islower()]
    pool = plain or known
    ranks = (len(pool) ** random.random((_SENTENCES, _SENTENCE_WORDS))).astype(np.int64) - 1
    tokens = [[pool[rank] for rank in line] for line in ranks.tolist()]
    # Everyone splits plain words alike. Any others are handed over already split.
    texts: list[Any] = [" ".join(line) for line in tokens] if plain else tokens
    split: Callable[[Any], list[str]] = str.split if plain else list
    contest = Contest(f"{_SENTENCES:,} sentences of {_SENTENCE_WORDS} words", _SENTENCES, "sentences")
    # A model's own tokenizer would cut the words up, which the peers cannot do.
    as_words = index_of(replace(contents(index), tokenizer=None), default_threads(index))
    encode = SentenceEncoder(as_words, "mean", phrases=False).encode
    ours = contest.enter(OURS, partial(measure, partial(encode, texts), budget=arena.budget))
    same = partial(_share_alike, ours.answer[:_PEER_SENTENCES])
    rows, matrix = dict(zip(pool, range(len(pool)), strict=True)), index[pool]

    def loop(mean: Callable[[list[str]], Any]) -> Timing:
        timing = measure_peer(
            lambda: [mean(split(text)) for text in texts[:_PEER_SENTENCES]], budget=arena.budget
        )
        return timing.scaled(_SENTENCES / _PEER_SENTENCES)

    def numpy_mean(words: list[str]) -> Any:
        return matrix[[rows[word] for word in words if word in rows]].mean(axis=0)

    contest.enter("NumPy", partial(loop, numpy_mean), same)
    if has_gensim():
        gensim_mean = partial(keyed_vectors(pool, matrix).get_mean_vector, pre_normalize=False)
        contest.enter("gensim", partial(loop, gensim_mean), same)
    yield contest


TASKS = {task.__name__: task for task in (loading, analogies, nearest, approximate, sentences)}


def check_size(index: Index) -> None:
    if (count := np.count_nonzero(contents(index).store.norms)) < 20:
        raise InputError(f"A benchmark needs at least 20 words with a vector, but there are {count}")


def _share_alike(first: Any, second: Any) -> float:
    """The share of rows that are equal to float32 rounding."""
    ours, theirs = np.asarray(first), np.asarray(second)
    return float((np.linalg.norm(ours - theirs, axis=1) <= 1e-5 * np.linalg.norm(ours, axis=1)).mean())
