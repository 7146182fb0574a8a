"""What scoring an analogy set returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from vecsearch.evaluation.analogies.protocol import Protocol
from vecsearch.evaluation.analogies.word_forms import is_near_miss
from vecsearch.evaluation.readers.questions import AnalogySet, numbered
from vecsearch.runtime.arrays import Ints, Mask
from vecsearch.runtime.caching import cached_property
from vecsearch.search.result import Hits


@dataclass(frozen=True, eq=False)
class Tally:
    """The counts of a section, a group of sections or a whole set. A share of nothing is None."""

    name: str
    correct: int
    """Questions with an accepted answer among the best `k` words."""
    answered: int
    total: int
    self_answering: int
    """Questions that were not asked because their only answers are their own inputs."""
    correct_at_1: int
    reciprocal_ranks: float

    @property
    def unknown(self) -> int:
        """Questions that were not asked because a word has no vector."""
        return self.total - self.answered - self.self_answering

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.answered if self.answered else None

    @property
    def accuracy_over_all(self) -> float:
        return self.correct / self.total

    @property
    def accuracy_at_1(self) -> float | None:
        return self.correct_at_1 / self.answered if self.answered else None

    @property
    def mrr(self) -> float | None:
        """The mean of 1 / rank over the answered questions, with 0 for an answer beyond `k`."""
        return self.reciprocal_ranks / self.answered if self.answered else None

    def __repr__(self) -> str:
        share = "" if self.accuracy is None else f" ({self.accuracy:.2%})"
        counts = f"{self.correct:,} correct of {self.answered:,} answered{share}, {self.total:,} in all"
        return f"<{type(self).__name__} {self.name!r}: {counts}>"

    def to_dict(self) -> dict[str, Any]:
        counts = ("correct", "answered", "total", "unknown", "self_answering", "correct_at_1")
        shares = ("accuracy", "accuracy_over_all", "accuracy_at_1", "mrr")
        return {name: getattr(self, name) for name in ("name", *counts, *shares)}


@dataclass(frozen=True, slots=True)
class Prediction:
    """One question, and what was answered."""

    section: str
    a: str
    b: str
    c: str
    expected: tuple[str, ...]
    """The accepted answers."""
    status: str
    """One of correct, wrong, unknown and self-answering."""
    predicted: str | None
    score: float | None
    rank: int | None
    """The place of the first accepted answer in `candidates`, from 1."""
    candidates: tuple[str, ...]
    """The best `k` words."""

    @property
    def correct(self) -> bool:
        return self.rank is not None

    @property
    def near_miss(self) -> bool:
        """The answer is wrong, but spelled like an accepted word with another ending, or an irregular form."""
        return self.status == "wrong" and is_near_miss(self.predicted or "", self.expected)

    def to_dict(self) -> dict[str, Any]:
        return {**{name: getattr(self, name) for name in self.__slots__}, "near_miss": self.near_miss}


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Sequence[Prediction]):
    """Every question's outcome, in the set's order. It holds nothing of the vectors but the words found."""

    questions: AnalogySet
    answered: Mask
    self_answering: Mask
    ranks: Ints
    """For each question, the rank of its first accepted answer, or 0."""
    hits: Hits
    """For each question, the best words, as places in `found`."""
    found: list[str]

    def __len__(self) -> int:
        return len(self.questions)

    def __repr__(self) -> str:
        return f"<Predictions for {len(self):,} questions>"

    @overload
    def __getitem__(self, place: int) -> Prediction: ...
    @overload
    def __getitem__(self, place: slice) -> list[Prediction]: ...
    def __getitem__(self, place: int | slice) -> Prediction | list[Prediction]:
        places = range(len(self))[place]
        return self.take(places) if isinstance(places, range) else self._at(places)

    @property
    def wrong(self) -> list[Prediction]:
        """The questions that were answered, but not correctly."""
        return self.take(np.flatnonzero(self.answered & (self.ranks == 0)))

    def take(self, places: Iterable[int]) -> list[Prediction]:
        return [self._at(place) for place in places]

    def _at(self, place: int) -> Prediction:
        questions, rank = self.questions, self.ranks.item(place)
        if self.answered[place]:
            status = "correct" if rank else "wrong"
        else:
            status = "self-answering" if self.self_answering[place] else "unknown"
        start, stop = self.hits.rows.offsets[place : place + 2].tolist()
        best = tuple([self.found[word] for word in self.hits.rows.values[start:stop].tolist()])
        predicted, score = (best[0], self.hits.scores.item(start)) if best else (None, None)
        a, b, c = [questions.words[word] for word in questions.inputs[place].tolist()]
        section = questions.section_names[questions.sections[place]]
        asked = section, a, b, c, questions.answer_words[questions.expected[place]]
        return Prediction(*asked, status, predicted, score, rank or None, best)

    def tallies(self, names: Sequence[str | None]) -> dict[str, Tally]:
        """The counts under each name. `names` has one for each section, or None to leave it out."""
        distinct, numbers = numbered(names)
        parts, ranks = numbers[self.questions.sections], self.ranks
        counted = (ranks > 0, self.answered, None, self.self_answering, ranks == 1)
        counts = [np.bincount(parts, which).astype(int).tolist() for which in counted]
        reciprocals = np.bincount(parts, (ranks > 0) / np.maximum(ranks, 1)).tolist()
        tallies = map(Tally, distinct, *counts, reciprocals)
        return {tally.name: tally for tally in tallies if tally.name is not None}


@dataclass(frozen=True, eq=False, repr=False)
class AnalogyReport(Tally):
    """One model's result on one set, whose name is `name`."""

    model: str
    is_sample: bool
    protocol: Protocol
    candidates: int
    """How many words the answers were chosen from."""
    engine: str
    seconds: float
    predictions: Predictions
    missing_words: tuple[str, ...]
    """The set's words that have no vector, the most used first."""

    @property
    def accuracy(self) -> float:
        return self.correct / self.answered

    @property
    def questions_per_second(self) -> float:
        return self.answered / self.seconds

    @cached_property
    def sections(self) -> dict[str, Tally]:
        """By name, in the set's order."""
        return self.predictions.tallies(self.predictions.questions.section_names)

    @cached_property
    def groups(self) -> dict[str, Tally]:
        """Semantic and syntactic for Google's sections, the folders of BATS, the parts of speech of MSR."""
        questions = self.predictions.questions
        return self.predictions.tallies([questions.groups.get(name) for name in questions.section_names])

    def to_dict(self) -> dict[str, Any]:
        counts = super().to_dict()
        facts = ("candidates", "is_sample", "engine", "seconds", "questions_per_second")
        return {
            "model": self.model,
            "set": counts.pop("name"),
            **counts,
            "protocol": self.protocol.to_dict(),
            **{name: getattr(self, name) for name in facts},
            "groups": {name: tally.to_dict() for name, tally in self.groups.items()},
            "sections": {name: tally.to_dict() for name, tally in self.sections.items()},
        }
