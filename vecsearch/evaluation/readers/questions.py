"""A set of analogy questions, held as numbers for its distinct words."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Ints, Ragged
from vecsearch.runtime.caching import cached_property

T = TypeVar("T", bound=Hashable)

MAX_QUESTIONS = 10_000_000
UNNAMED = "unnamed"
"""The section of questions that their file puts in none."""


def numbered(items: Sequence[T]) -> tuple[list[T], Ints]:
    """The distinct items in order of first use, and each item's place among them."""
    places: dict[T, int] = defaultdict(count().__next__)
    numbers = np.fromiter(map(places.__getitem__, items), np.int64, len(items))
    return list(places), numbers


def check_size(name: object, questions: int) -> None:
    if not questions:
        raise InputError(f"{name} holds no analogy questions. Each is a line of four words: a b c d.")
    if questions > MAX_QUESTIONS:
        raise InputError(f"{name} has at least {questions:,} questions, and the limit is {MAX_QUESTIONS:,}")


@dataclass(frozen=True, eq=False, repr=False)
class AnalogySet:
    """Question `i` asks `inputs[i]` (a, b, c), and accepts any word in list `expected[i]` of `answers`."""

    name: str
    words: list[str]
    inputs: Ints
    answers: Ragged
    expected: Ints
    section_names: list[str]
    sections: Ints
    groups: dict[str, str] = field(default_factory=dict)
    """The group of each section that has one."""
    files: tuple[Path, ...] = ()
    is_generated: bool = False
    """The questions were made from pairs, so some may accept nothing but their own inputs."""

    @classmethod
    def of_words(cls, name: str, quads: Sequence[Sequence[str]], sections: list[str]) -> "AnalogySet":
        """The set of these (a, b, c, d), each in the section of the given name."""
        check_size(name, len(quads))
        words, numbers = numbered(list(chain.from_iterable(quads)))
        answers = Ragged.from_matrix(np.arange(len(words))[:, None])
        return cls(name, words, numbers.reshape(-1, 4)[:, :3], answers, numbers[3::4], *numbered(sections))

    def __len__(self) -> int:
        return len(self.inputs)

    def __repr__(self) -> str:
        return f"<AnalogySet {self.name!r}: {len(self):,} questions in {len(self.section_names)} sections>"

    @cached_property
    def quads(self) -> Ints:
        """Each question's a, b, c and first answer."""
        return np.column_stack((self.inputs, self.answers.values[self.answers.offsets[self.expected]]))

    @cached_property
    def answer_words(self) -> list[tuple[str, ...]]:
        """`answers`, spelled out."""
        spelled = [self.words[word] for word in self.answers.values.tolist()]
        offsets = self.answers.offsets.tolist()
        return [tuple(spelled[start:stop]) for start, stop in pairwise(offsets)]
