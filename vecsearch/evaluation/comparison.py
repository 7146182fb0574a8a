"""Compares models on the items that all of them can answer, with a bootstrap over word pairs."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import permutations
from typing import Any, TypeVar

import numpy as np

from vecsearch.errors import InputError, whole_number
from vecsearch.evaluation.analogies.results import AnalogyReport
from vecsearch.evaluation.correlation import Doubles, correlations, weighted_pearson, weighted_ranks
from vecsearch.evaluation.names import distinct_names
from vecsearch.evaluation.pairs import PairReport
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.parallel import spans

R = TypeVar("R", AnalogyReport, PairReport)

RESAMPLES = 2000
LEAST_PAIRS = 20
"""Resampling fewer word pairs than this gives intervals that are far too narrow."""
_UNEVEN_CANDIDATES_RATIO = 1.5
_SIGNIFICANCE = 0.05
_Z_95 = 1.959963984540054
_WEIGHTS_AT_ONCE = 2**19
_QUESTIONS_AT_ONCE = 512
_RESAMPLES_AT_ONCE = 16, 256
"""The least and the most."""


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval, if there are enough word pairs for one."""

    value: float
    low: float | None = None
    high: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Difference(Estimate):
    """One model's score minus another's."""

    p_value: float | None = None
    """Two-sided, for this difference alone. Below 0.05 exactly when the interval leaves out 0."""
    adjusted_p_value: float | None = None
    """Corrected, by Holm's method, for testing every two of the models."""

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p_value is not None and self.adjusted_p_value < _SIGNIFICANCE


@dataclass(frozen=True)
class Comparison:
    """Several models on the `common` questions or pairs of the set `name`."""

    name: str
    measure: str
    common: int
    word_pairs: int
    """How many units were resampled."""
    scores: dict[str, Estimate]
    """By model, in the order given."""
    differences: dict[str, dict[str, Difference]]
    """`differences[a][b]` is a's score minus b's."""
    answered: dict[str, int]
    """How many items each model can answer by itself."""
    candidates: dict[str, int] = field(default_factory=dict)
    """For analogies, how many words each model chose its answers from."""

    @property
    def items(self) -> str:
        return "questions" if self.measure == "accuracy" else "pairs"

    def caveats(self, names: Mapping[str, str] | None = None) -> list[str]:
        """What would make the ranking mislead. `names` gives the models other names."""
        names, found = names or {model: model for model in self.scores}, []
        most = max(self.answered.values())
        for model, count in self.answered.items():
            if 2 * count < most:
                remedy = " Leave it out to compare the others on more." * (len(names) > 2)
                found.append(
                    f"{names[model]} shrinks the shared {self.items}: it can answer {count:,}, where another "
                    f"model can answer {most:,}.{remedy}"
                )
        if self.word_pairs < LEAST_PAIRS:
            found.append(
                f"Too few word pairs for intervals or a verdict: {self.word_pairs}, where it takes {LEAST_PAIRS}."
            )
        sizes = sorted((size, names[model]) for model, size in self.candidates.items())
        if sizes and sizes[-1][0] >= _UNEVEN_CANDIDATES_RATIO * sizes[0][0]:
            (fewest, small), (largest, large) = sizes[0], sizes[-1]
            found.append(
                f"{small} picks its answers from {fewest:,} words and {large} from {largest:,}. Fewer candidates "
                f"make the questions easier. For a fair comparison, use --restrict-vocab {fewest}."
            )
        return found

    @property
    def ranking(self) -> list[str]:
        """The models, best first."""
        return sorted(self.scores, key=lambda model: -self.scores[model].value)

    def __repr__(self) -> str:
        scores = ", ".join(f"{model} {self.scores[model].value:.4f}" for model in self.ranking)
        return f"<Comparison {self.name!r}, {self.measure} on {self.common:,} in common: {scores}>"

    def to_dict(self) -> dict[str, Any]:
        models = {}
        for model, score in self.scores.items():
            versus = {other: gap.to_dict() for other, gap in self.differences[model].items()}
            models[model] = {**score.to_dict(), "candidates": self.candidates.get(model), "versus": versus}
        facts = {"measure": self.measure, "common": self.common, "caveats": self.caveats()}
        return {"set": self.name, **facts, "word_pairs": self.word_pairs, "models": models}


def compare_analogies(
    reports: Iterable[AnalogyReport] | Mapping[str, AnalogyReport],
    *,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Comparison:
    """Compare the accuracies in `score_analogies` reports on one set. A mapping gives each its name.

    Questions that share a word pair succeed and fail together, so pairs are resampled and not questions:
    each pair is drawn Poisson(1) times, and a question counts the product of its two pairs' draws.
    """
    named = _named(reports, AnalogyReport)
    outcomes = [report.predictions for report in named.values()]
    questions = outcomes[0].questions
    _check_same([(one.questions.name, one.questions.words, one.questions.quads) for one in outcomes])
    common = np.logical_and.reduce([outcome.answered for outcome in outcomes])
    answered = {model: report.answered for model, report in named.items()}
    if not common.any():
        counts = ", ".join(f"{model} (which answers {count:,})" for model, count in answered.items())
        raise InputError(f"No question of {questions.name} can be answered by all of {counts}")
    first, second, units = _word_pairs(questions.quads[common])
    right = np.array([*(outcome.ranks[common] > 0 for outcome in outcomes), np.ones(len(first))], np.float32)

    def count(draws: Floats) -> Doubles:
        draws = np.vstack((draws, np.ones_like(draws[:1])))
        totals = np.zeros((len(right), draws.shape[1]))
        for start, stop in spans(len(first), _QUESTIONS_AT_ONCE):
            totals += right[:, start:stop] @ (draws[first[start:stop]] * draws[second[start:stop]])
        return totals

    totals = _resample(count, units, resamples, seed)
    with np.errstate(invalid="ignore"):
        accuracies = totals[:-1] / totals[-1]
    observed = right[:-1].mean(axis=1, dtype=np.float64)
    candidates = {model: report.candidates for model, report in named.items()}
    summary = _summarize(list(named), observed, accuracies, totals[-1] / len(first), units, widest=1)
    return Comparison(questions.name, "accuracy", len(first), units, *summary, answered, candidates)


def compare_pairs(
    reports: Iterable[PairReport] | Mapping[str, PairReport], *, resamples: int = RESAMPLES, seed: int = 0
) -> Comparison:
    """Compare the Spearman correlations in `score_pairs` reports on one set."""
    named = _named(reports, PairReport)
    pairs = next(iter(named.values())).pairs
    _check_same([(one.name, one.pairs.left + one.pairs.right, one.pairs.gold) for one in named.values()])
    common = np.logical_and.reduce([report.known for report in named.values()])
    gold = pairs.gold[common]
    sides = [report.similarities[common[report.known]] for report in named.values()]
    name = f"{pairs.name}, on the pairs that all models know"
    _, observed = np.transpose([correlations(gold, side, name) for side in sides])

    def correlate(draws: Floats) -> Doubles:
        weights = draws.T.astype(np.float64, order="C")
        ranks = weighted_ranks(gold, weights)
        return np.array([weighted_pearson(ranks, weighted_ranks(side, weights), weights) for side in sides])

    resampled = _resample(correlate, len(gold), resamples, seed)
    summary = _summarize(list(named), observed, resampled, np.ones(resamples), len(gold), widest=2)
    answered = {model: report.answered for model, report in named.items()}
    return Comparison(pairs.name, "spearman", len(gold), len(gold), *summary, answered)


def _named(reports: Iterable[R] | Mapping[str, R], kind: type[R]) -> dict[str, R]:
    given = reports.values() if isinstance(reports, Mapping) else reports
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed or not all(isinstance(report, kind) for report in listed):
        raise InputError(f"A comparison takes a list or a dict of {kind.__name__}s: score each model first")
    names = map(str, reports) if isinstance(reports, Mapping) else (report.model for report in listed)
    return dict(zip(distinct_names(names), listed, strict=True))


def _check_same(sets: list[tuple[str, list[str], Any]]) -> None:
    """Each set is its name, its words and its numbers."""
    name, words, numbers = sets[0]
    for other, other_words, other_numbers in sets[1:]:
        if words != other_words or not np.array_equal(numbers, other_numbers):
            raise InputError(f"Reports compare only on the same test set, but {name} and {other} differ")


def _word_pairs(quads: Ints) -> tuple[Ints, Ints, int]:
    """Each question's two pairs, whichever way round their words stand, and the number of pairs.

    The number itself stands for no second pair: a question that shares nothing is a single unit.
    """
    ends = quads.reshape(-1, 2)
    keys = ends.min(axis=1) * (quads.max() + 1) + ends.max(axis=1)
    _, numbers, uses = np.unique(keys, return_inverse=True, return_counts=True)
    first, second = numbers.reshape(-1, 2).T
    alone = (first == second) | ((uses[first] == 1) & (uses[second] == 1))
    used = np.zeros(len(uses), np.bool_)
    used[first] = used[second[~alone]] = True
    renumbered, units = used.cumsum() - 1, int(used.sum())
    return renumbered[first], np.where(alone, units, renumbered[second]), units


def _resample(statistic: Callable[[Floats], Doubles], units: int, resamples: int, seed: int) -> Doubles:
    """`statistic` turns draws (units x resamples) into values (any number x resamples)."""
    random = np.random.default_rng(whole_number("seed", seed, 0))
    block = int(np.clip(_WEIGHTS_AT_ONCE // units, *_RESAMPLES_AT_ONCE))
    blocks = spans(whole_number("resamples", resamples, 100), block)
    draws = (random.poisson(1, (units, stop - start)).astype(np.float32) for start, stop in blocks)
    # On a busy machine, BLAS threads make many small products far slower.
    return np.hstack([single_threaded_blas(statistic)(some) for some in draws])


def _gap(value: float, draws: Doubles, sizes: Doubles, widest: float) -> Difference:
    """The interval is all gaps that the test does not reject.

    A gap g is tested by (value - g) over the spread of (draws - g) * sizes. For independent questions
    and g = 0, that is McNemar's test. The g at which it is 1.96 solve a quadratic, as in Fieller's method.
    """
    draws, sizes = draws[~np.isnan(draws)], sizes[~np.isnan(draws)]
    (own, joint), (_, of_sizes) = (_Z_95**2 * np.cov((draws - value) * sizes, sizes, bias=True)).tolist()
    if of_sizes >= 1:  # A few pairs carry most of the questions, and so the test bounds nothing.
        return Difference(value, -widest, widest, 1.0)
    reach = math.sqrt(joint**2 + own * (1 - of_sizes))
    low, high = (value + (side - joint) / (1 - of_sizes) for side in (-reach, reach))
    spread = float(np.std(draws * sizes))
    p_value = math.erfc(abs(value) / spread / math.sqrt(2)) if spread else float(value == 0)
    return Difference(value, max(low, -widest), min(high, widest), p_value)


def _summarize(
    names: list[str], observed: Doubles, draws: Doubles, sizes: Doubles, units: int, widest: float
) -> tuple[dict[str, Estimate], dict[str, dict[str, Difference]]]:
    """`sizes` are the resamples' sizes as shares of the set's. `widest` is the largest gap there can be."""
    scores = {name: Estimate(value) for name, value in zip(names, observed.tolist(), strict=True)}
    gaps = {(a, b): Difference(scores[a].value - scores[b].value) for a, b in permutations(names, 2)}
    if units >= LEAST_PAIRS:
        drawn = dict(zip(names, draws, strict=True))
        bounds = np.nanpercentile(np.column_stack((draws, observed)), [2.5, 97.5], axis=1)
        scores = dict(zip(names, map(Estimate, observed.tolist(), *bounds.tolist()), strict=True))
        gaps = {(a, b): _gap(gap.value, drawn[a] - drawn[b], sizes, widest) for (a, b), gap in gaps.items()}
    tests = sorted((gap.p_value, a, b) for (a, b), gap in gaps.items() if a < b and gap.p_value is not None)
    adjusted = 0.0
    for place, (p_value, a, b) in enumerate(tests):
        adjusted = min(1.0, max(adjusted, (len(tests) - place) * p_value))
        for both in ((a, b), (b, a)):
            gaps[both] = replace(gaps[both], adjusted_p_value=adjusted)
    return scores, {a: {b: gaps[a, b] for b in names if b != a} for a in names}
