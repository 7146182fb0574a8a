"""The logistic regressions of LRCos: one for each pair left out of a relation, all fitted at once.

BATS takes 2,000 of them. On 300,000 x 300 vectors and one thread, scoring it takes 0.95 s with these, and 3.8 s
with scikit-learn's LogisticRegression, besides a second to import that. Both get 50,183 questions right.
"""

import numpy as np

from vecsearch.runtime.arrays import Floats, Mask

_TOLERANCE = 1e-7
_MOST_STEPS = 2000


def fit_logistic(samples: Floats, positive: Mask, included: Mask) -> Floats:
    """The normal and then the intercept of one classifier for each line of `included` (fits x samples).

    Each minimizes |normal|^2 / 2 plus the log loss of its samples, with both classes weighted to half of
    their number. The fits differ in a few samples, so one bound on the curvature serves them all: a step
    of all fits is three matrix products, and always descends.
    """
    totals = included.sum(axis=1, keepdims=True)
    positives = (included & positive).sum(axis=1, keepdims=True)
    weights = included * totals / (2 * np.where(positive, positives, totals - positives))

    # The normals lie in the span of the samples, which is often narrower than the vectors.
    span, coordinates = np.linalg.qr(samples.T.astype(np.float64))
    features = np.column_stack((coordinates.T, np.ones(len(samples))))
    penalty = np.append(np.ones(len(coordinates)), 0)
    inverse = np.linalg.inv(np.diag(penalty) + (features.T * weights.max(axis=0) / 4) @ features)

    solutions = np.zeros((len(included), features.shape[1]))
    for _ in range(_MOST_STEPS):
        errors = (1 + np.tanh(solutions @ features.T / 2)) / 2 - positive
        step = ((weights * errors) @ features + penalty * solutions) @ inverse
        solutions -= step
        if np.abs(step).max() < _TOLERANCE:
            break
    return np.column_stack((solutions[:, :-1] @ span.T, solutions[:, -1])).astype(np.float32)
