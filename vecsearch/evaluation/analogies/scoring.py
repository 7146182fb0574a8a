"""`score_analogies`: ask a whole set of questions in one search, and count the right answers."""

import time

import numpy as np

from vecsearch.errors import InputError
from vecsearch.evaluation.analogies.methods import Solver
from vecsearch.evaluation.analogies.protocol import Protocol
from vecsearch.evaluation.analogies.results import AnalogyReport, Predictions
from vecsearch.evaluation.matching import DEFAULT_VOCABULARY, Matches, first_values, nothing_known
from vecsearch.evaluation.readers.analogy_sets import AnalogySource, read_analogies
from vecsearch.evaluation.readers.questions import AnalogySet
from vecsearch.index.words import Index, contents, threads_for
from vecsearch.runtime.arrays import Ints, Mask, Ragged, distinct_rows
from vecsearch.runtime.parallel import Progress
from vecsearch.search.request import How
from vecsearch.search.result import Hits

MAX_CANDIDATES = 100_000_000


def score_analogies(
    index: Index,
    questions: AnalogySource = "google",
    *,
    method: str = "3cosadd",
    k: int = 1,
    restrict_vocab: int | None = DEFAULT_VOCABULARY,
    case_sensitive: bool = False,
    keep_inputs: bool = False,
    seed: int | None = None,
    engine: str = "auto",
    threads: int | None = None,
    encoding: str = "utf-8",
    progress: Progress | None = None,
) -> AnalogyReport:
    """Score "a is to b as c is to ?" questions: a built-in name, a file, a folder or a list of (a, b, c, d).

    The defaults are gensim's protocol. A question is right if an accepted answer is among the best `k`
    words. Questions with a word beyond the first `restrict_vocab` (None for all) are counted apart.
    """
    started = time.perf_counter()
    embeddings = contents(index)
    protocol = Protocol(restrict_vocab, bool(case_sensitive), method, k, bool(keep_inputs), seed)
    protocol.check_engine(engine)
    protocol = protocol.applied_to(embeddings)
    questions = read_analogies(questions, encoding)
    matches = Matches(embeddings, protocol, questions.words)
    key, missing = _AnswerKey(questions, matches), matches.missing(questions.quads)
    answered, self_answering = key.askable(apart=questions.is_generated and not keep_inputs)
    asked = np.flatnonzero(answered)
    if self_answering.all():
        raise InputError(f"Every question of {questions.name} has only its own inputs as answers")
    if not len(asked):
        raise nothing_known(embeddings.name, f"question of {questions.name} ({protocol})", missing)
    if len(asked) * min(protocol.k, matches.stop) > MAX_CANDIDATES:
        raise InputError(f"With {len(asked):,} questions, k can be at most {MAX_CANDIDATES // len(asked):,}")

    how = How(engine, threads_for(index, threads), progress)
    best, scores = Solver(embeddings, matches, protocol, how).solve(questions, asked).spread(answered)
    ranks = key.ranks(best, matches.earliest(best.values))
    rows, places = distinct_rows(best.values, matches.stop)
    hits, found = Hits(Ragged(best.offsets, places), scores), embeddings.names.texts(rows)
    predictions = Predictions(questions, answered, self_answering, ranks, hits, found)
    [overall] = predictions.tallies([questions.name] * len(questions.section_names)).values()
    return AnalogyReport(
        **vars(overall),
        model=embeddings.name,
        is_sample=embeddings.is_sample,
        protocol=protocol,
        candidates=protocol.candidates or matches.stop,
        engine=engine,
        seconds=time.perf_counter() - started,
        predictions=predictions,
        missing_words=missing,
    )


class _AnswerKey:
    """Which words each question accepts. A word goes by its earliest row, or by a number past the rows."""

    def __init__(self, questions: AnalogySet, matches: Matches) -> None:
        rows, stop = matches.rows, matches.stop
        self.questions, self.stop, self.size = questions, stop, stop + len(rows) + 1  # One spare for -1.
        self.numbers = np.where(rows >= 0, rows, stop + np.arange(len(rows)))
        self.keys = np.unique(questions.answers.owners * self.size + self.numbers[questions.answers.values])

    def accepts(self, lists: Ints, words: Ints) -> Mask:
        keys = lists * self.size + words
        found: Mask = self.keys.take(self.keys.searchsorted(keys), mode="clip") == keys
        return found

    def askable(self, apart: bool) -> tuple[Mask, Mask]:
        """The questions that can be asked, and those set `apart` for accepting only their own inputs."""
        expected = self.questions.expected
        a, b, c = self.numbers[self.questions.inputs].T
        lists, words = np.divmod(self.keys, self.size)
        own = np.zeros(len(expected), np.int64)
        if apart:
            own += self.accepts(expected, a)
            own += self.accepts(expected, b) & (b != a)
            own += self.accepts(expected, c) & (c != a) & (c != b)
        has_answer = np.bincount(lists, words < self.stop)[expected] > own
        return has_answer & (np.maximum(np.maximum(a, b), c) < self.stop), np.bincount(lists)[expected] == own

    def ranks(self, best: Ragged, words: Ints) -> Ints:
        """The first accepted place in each list of `best`, from 1, or 0. `words` are those of its values."""
        places = Ragged(best.offsets, np.arange(len(words)) - best.offsets[best.owners] + 1)
        return first_values(places.only(self.accepts(self.questions.expected[best.owners], words)), 0)
