"""`score_sts`: how well the cosines of sentence pairs follow people's scores."""

import logging
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from vecsearch.errors import InputError, is_real
from vecsearch.evaluation.correlation import Doubles, correlations
from vecsearch.evaluation.matching import nothing_known
from vecsearch.evaluation.readers.scored_pairs import PairSource, ScoredPairs
from vecsearch.evaluation.readers.sts_sets import read_sentence_pairs
from vecsearch.runtime.files import PathLike
from vecsearch.sentences.encoder import SentenceEncoder
from vecsearch.text.folding import fold

log = logging.getLogger(__name__)

SCALE = 5
TOLERANCE = 0.2
_LEAST_TRAINING_PAIRS = 10
_FLOAT32_ERROR = 1e-6
_COSINE_DECIMALS = 5
_USUAL_HIGHEST = 0.5, 1.1
"""Where a set's highest score lies, as shares of the top of its scale."""


@dataclass(frozen=True)
class Calibration:
    """How cosines were mapped to the human scale."""

    name: str
    pairs: int
    """The pairs that the map was fitted on."""
    shared: int
    """How many more were left out, because the test set has them too."""
    pearson: float
    """Of the mapped cosines."""


@dataclass(frozen=True, eq=False)
class StsReport:
    name: str
    vectors: str
    weighting: str
    pairs: int
    unscored: int
    """The pairs that were left out for a blank score."""
    pearson: float
    spearman: float
    coverage: float
    """The share of the words that have a vector."""
    empty: int
    """The sentences with no known word. Their pairs count, with a cosine of 0."""
    within: float
    """The share of the pairs whose `predicted` score lies within `tolerance` of the human one."""
    tolerance: float
    calibration: Calibration | None
    gold: Doubles = field(repr=False)
    cosines: Doubles = field(repr=False)
    predicted: Doubles = field(repr=False)
    """5 x cosine, or the calibrated score."""

    def to_dict(self) -> dict[str, Any]:
        """All but the arrays."""
        figures = {name: value for name, value in vars(self).items() if not isinstance(value, np.ndarray)}
        return {**figures, "calibration": self.calibration and asdict(self.calibration)}


def score_sts(
    encoder: SentenceEncoder,
    path: PairSource,
    *,
    gold: PathLike | None = None,
    tolerance: float = TOLERANCE,
    calibrate: PairSource | None = None,
    encoding: str = "utf-8",
) -> StsReport:
    """Score a file of sentence pairs, or rows of (score, sentence, sentence).

    For SemEval's input file, the gold one is found beside it.
    With `calibrate`, another set, the predicted scores are cosines mapped by a curve fitted on that.
    """
    training = None if calibrate is None else read_sentence_pairs(calibrate, encoding)
    pairs = read_sentence_pairs(path, encoding, gold)
    warn_about_scale(pairs, training)
    return score_sentence_pairs(encoder, pairs, tolerance, training)


def warn_about_scale(pairs: ScoredPairs, training: ScoredPairs | None) -> None:
    """The share within the tolerance takes scores from 0 to 5, or else on the scale of `training`."""
    low, high = pairs.gold.min(), pairs.gold.max()
    top = SCALE if training is None else training.gold.max()
    if not top * _USUAL_HIGHEST[0] <= high <= top * _USUAL_HIGHEST[1] or (training is None and low < 0):
        log.warning(
            "%s has scores from %g to %g, but the predicted ones go up to %g, so the share within the tolerance "
            "means nothing. Use --calibrate (calibrate= in Python) with another set on the same scale, and a "
            "--tolerance to suit it. The correlations hold on any scale.",
            *(pairs.name, low, high, top),
        )


def score_sentence_pairs(
    encoder: SentenceEncoder,
    pairs: ScoredPairs,
    tolerance: float = TOLERANCE,
    training: ScoredPairs | None = None,
) -> StsReport:
    if not isinstance(encoder, SentenceEncoder):
        raise InputError(f"encoder must be a SentenceEncoder, not {type(encoder).__name__}")
    if not is_real(tolerance) or not 0 <= tolerance < np.inf:
        raise InputError(f"tolerance must be a number, at least 0, not {tolerance!r}")
    found, coverage = encoder.compare(pairs.left, pairs.right)
    cosines, vectors = found.astype(np.float64), encoder._model.embeddings.name
    if coverage.empty and not cosines.any():
        words = list(dict.fromkeys(" ".join(pairs.left[:50] + pairs.right[:50]).split()))
        missing = [word for word, known in zip(words, encoder.known_words(words), strict=True) if not known]
        raise nothing_known(vectors, f"pair of {pairs.name}", missing)
    pearson, spearman = correlations(pairs.gold, cosines, pairs.name)
    predicted, calibration = SCALE * cosines, None
    if training is not None:
        predicted, calibration = _calibrated(encoder, training, pairs, cosines)
    return StsReport(
        name=pairs.name,
        vectors=vectors,
        weighting=encoder.weighting,
        pairs=len(cosines),
        unscored=pairs.unscored,
        pearson=pearson,
        spearman=spearman,
        coverage=coverage.found / (coverage.found + coverage.unknown),
        empty=coverage.empty,
        within=float(np.mean(np.abs(predicted - pairs.gold) <= tolerance + _FLOAT32_ERROR)),
        tolerance=float(tolerance),
        calibration=calibration,
        gold=pairs.gold,
        cosines=cosines,
        predicted=predicted,
    )


def _calibrated(
    encoder: SentenceEncoder, training: ScoredPairs, test: ScoredPairs, cosines: Doubles
) -> tuple[Doubles, Calibration]:
    """Map `cosines` by a rising curve: lines between the steps of an isotonic regression on `training`."""
    from scipy.optimize import isotonic_regression

    tested = set(map(_identity, test.left, test.right))
    kept = [n for n, pair in enumerate(map(_identity, training.left, training.right)) if pair not in tested]
    shared = len(training.gold) - len(kept)
    if len(kept) < _LEAST_TRAINING_PAIRS:
        raise InputError(
            f"Calibrating takes at least {_LEAST_TRAINING_PAIRS} pairs, but {training.name} has {len(kept)} "
            f"besides the {shared:,} that it shares with {test.name}. Calibrate on another set."
        )
    found, _ = encoder.compare([training.left[n] for n in kept], [training.right[n] for n in kept])
    # Rounded, or else equal sentences would fall into steps of their own by the last bit of their cosine.
    fitted, cosines = found.astype(np.float64).round(_COSINE_DECIMALS), cosines.round(_COSINE_DECIMALS)
    levels, groups, sizes = np.unique(fitted, return_inverse=True, return_counts=True)
    fit = isotonic_regression(np.bincount(groups, training.gold[kept]) / sizes, weights=sizes)
    starts = fit.blocks[:-1]
    if len(starts) < 2:
        raise InputError(f"The scores of {training.name} do not rise with the cosines. Use another set.")
    predicted = np.interp(cosines, np.add.reduceat(levels * sizes, starts) / fit.weights, fit.x[starts])
    pearson, _ = correlations(test.gold, predicted, test.name)
    return predicted, Calibration(training.name, len(kept), shared, pearson)


def _identity(left: str, right: str) -> frozenset[str]:
    """What two copies of a pair share, whatever their order, case, spaces and punctuation."""
    return frozenset("".join(filter(str.isalnum, fold(sentence))) for sentence in (left, right))
