"""A plain float64 statement of every search, and data that is hard to search."""

import numpy as np

from vecsearch.search.request import Formula


def exact_scores(segment, request):
    """queries x rows, with -inf for the rows that may not answer. Also the size of what was rounded on the way."""
    queries, (stop, banned, excluded, before, _) = request.queries, request.filter
    rows, basis = segment.floats.astype(np.float64), queries.basis.astype(np.float64)
    size = 1
    if queries.terms is not None:
        weights, cosines = queries.weights.astype(np.float64), (basis @ rows.T)[queries.terms]
        each = zip(basis[queries.terms], cosines, weights, strict=True)
        scores = np.array([one_query(queries.formula, *one) for one in each])
    elif request.metric.name == "cosine":
        scores = basis @ rows.T
    else:
        rows *= segment.norms[:, None] if segment.is_unit else 1
        scores, size = basis @ rows.T, np.linalg.norm(basis, axis=1).max() * segment.norms.max()
        if request.metric.is_distance:
            scores = -np.square(basis[:, None] - rows).sum(axis=2)
    if segment.is_unit:
        scores[:, segment.norms == 0] = -np.inf
    if stop is not None:
        scores[:, stop:] = -np.inf
    if banned is not None:
        scores[:, banned] = -np.inf
    if excluded is not None:
        scores[excluded.owners, excluded.values] = -np.inf
    if before is not None:
        scores[np.arange(len(rows)) >= before[:, None]] = -np.inf
    return scores, size


def one_query(formula, vectors, cosines, weights):
    if formula is Formula.SUM:
        length = np.linalg.norm(weights @ vectors)
        return weights @ cosines / length if length else np.full(cosines.shape[1], -np.inf)
    if formula is Formula.PRODUCT:
        shifted = (1 + cosines) / 2
        return shifted[weights > 0].prod(axis=0) / (shifted[weights < 0].prod(axis=0) + 1e-6)
    if formula is Formula.DIRECTION:
        return (cosines[0] - weights[0]) / np.sqrt(np.maximum(2 - 2 * cosines[1], 1e-6))
    return cosines[1] / (1 + np.exp(-weights[0] * cosines[0] - weights[1]))


def assert_exact(hits, segment, request, tolerance=5e-6):
    """The hits are the best rows in order, up to float32 rounding, and equal scores are in row order."""
    everything, size = exact_scores(segment, request)
    assert len(hits.rows.lengths) == len(everything)
    for query, scores in enumerate(everything):
        part = slice(*hits.rows.offsets[query : query + 2])
        rows, found = hits.rows.values[part], hits.scores[part]
        best = np.sort(scores[np.isfinite(scores)])[::-1][: request.k]
        slack = tolerance * max([size, *np.abs(best[:1]), *np.abs(best[-1:])])
        floor = -np.inf if request.floor is None else request.floor
        assert (best >= floor + slack).sum() <= len(rows) <= (best >= floor - slack).sum()
        assert len(set(rows)) == len(rows)
        assert np.abs(scores[rows] - best[: len(rows)]).max(initial=0) <= 2 * slack
        assert np.abs(scores[rows] - found).max(initial=0) <= slack
        assert ((np.diff(found) < 0) | ((np.diff(found) == 0) & (np.diff(rows) > 0))).all()


def assert_same(hits, other):
    np.testing.assert_array_equal(hits.rows.offsets, other.rows.offsets)
    np.testing.assert_array_equal(hits.rows.values, other.rows.values)
    np.testing.assert_array_equal(hits.scores, other.scores)


KINDS = ("random", "clustered", "duplicates", "near_ties", "spike", "signs", "sparse", "rising", "zeros")


def make_vectors(kind, rows, width, rng):
    noise = rng.standard_normal((rows, width))
    centres = rng.standard_normal((max(rows // 50, 2), width))
    own = centres[rng.integers(len(centres), size=rows)]
    if kind == "clustered":
        return (own + 0.4 * noise) * rng.uniform(0.1, 8, (rows, 1))
    if kind == "duplicates":
        return own
    if kind == "near_ties":
        return centres[0] + noise * 10.0 ** rng.integers(-7, -1, (rows, 1))
    if kind == "spike":
        noise[:, 0] += 300
    if kind == "signs":
        return np.sign(noise)
    if kind == "sparse":
        return noise * (rng.random((rows, width)) < 2 / width) + 1e-3 * (np.arange(width) == 0)
    if kind == "rising":  # Each row is nearer to the last ones than all before it, so floors keep moving.
        return centres[0] + noise * np.linspace(2, 0.1, rows)[:, None]
    if kind == "zeros":
        noise[1::3] = 0
    return noise
