"""`score_analogies`: ask a whole set of questions in one search, and count the right answers."""

import time
from functools import partial

import numpy as np

from vecsearch.errors import InputError
from vecsearch.evaluation.analogies.methods import Solver, earliest_rows
from vecsearch.evaluation.analogies.protocol import Protocol
from vecsearch.evaluation.analogies.results import AnalogyReport, Predictions, tally_fields
from vecsearch.evaluation.matching import DEFAULT_VOCABULARY, missing_words
from vecsearch.evaluation.readers.analogy_sets import AnalogySource, read_analogies
from vecsearch.evaluation.readers.questions import AnalogySet
from vecsearch.index.words import Index, contents, threads_for
from vecsearch.runtime.arrays import Ints, Mask, Ragged, distinct_rows
from vecsearch.runtime.parallel import Progress
from vecsearch.search.request import Hits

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
    protocol = Protocol(restrict_vocab, bool(case_sensitive), method, k, bool(keep_inputs), seed)
    protocol.check_engine(engine)
    questions = read_analogies(questions, encoding)
    protocol = protocol.applied_to(index)
    rows, spellings = protocol.match(index, questions.words)
    stop = protocol.stop(index)
    key = _AnswerKey(questions, rows, stop)
    answered, self_answering = key.askable(apart=questions.is_generated and not keep_inputs)
    missing = missing_words(questions.words, questions.quads, rows)
    asked = np.flatnonzero(answered)
    if self_answering.all():
        raise InputError(f"Every question of {questions.name} has only its own inputs as answers")
    if not len(asked):
        raise protocol.nothing_known(index, f"question of {questions.name}", missing)
    if len(asked) * min(protocol.k, stop) > MAX_CANDIDATES:
        raise InputError(f"With {len(asked):,} questions, k can be at most {MAX_CANDIDATES // len(asked):,}")

    run = partial(index._run, engine=engine, threads=threads, progress=progress)
    unit = contents(index).store.unit[:stop]
    pieces, threads = contents(index).names.pieces, threads_for(index, threads)
    hits = Solver(
        questions, asked, rows, spellings, protocol, unit, pieces=pieces, threads=threads, run=run
    ).solve()

    best = hits.spread(answered).rows
    ranks = key.ranks(Ragged(best.offsets, earliest_rows(rows, spellings, stop)[best.values]))
    found, places = distinct_rows(best.values, stop)
    spelled = Hits(Ragged(best.offsets, places), hits.scores)
    predictions = Predictions(
        questions, answered, self_answering, ranks, spelled, contents(index).names.texts(found)
    )
    return AnalogyReport(
        questions.name,
        *tally_fields(predictions.section_counts),
        model=contents(index).name,
        is_sample=contents(index).is_sample,
        protocol=protocol,
        candidates=protocol.candidates or stop,
        engine=engine,
        seconds=time.perf_counter() - started,
        predictions=predictions,
        missing_words=missing,
    )


class _AnswerKey:
    """Which words each question accepts. A word goes by its earliest row, or by a number past the rows."""

    def __init__(self, questions: AnalogySet, rows: Ints, stop: int) -> None:
        self.questions, self.stop, self.size = questions, stop, stop + len(rows)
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

    def ranks(self, best: Ragged) -> Ints:
        """For each question's list of words (-1 for one that is not in the set), the first accepted place."""
        places = np.flatnonzero(best.values >= 0)
        owners = best.owners[places]
        accepted = self.accepts(self.questions.expected[owners], best.values[places])
        places, owners = places[accepted], owners[accepted]
        first = np.diff(owners, prepend=-1) > 0
        ranks = np.zeros(len(self.questions), np.int64)
        ranks[owners[first]] = places[first] - best.offsets[owners[first]] + 1
        return ranks
