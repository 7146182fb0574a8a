"""Each bound of the scan, on vectors whose rounding errors all push one way, so that they nearly reach it.

The floor is the true score itself. A margin that is a fifth too small then loses the row.
"""

import numpy as np
import pytest
from search.test_engines import forced

from vecsearch.search.engines.exhaustive import Exhaustive
from vecsearch.search.metrics import DOT
from vecsearch.search.request import Formula, Queries, Request
from vecsearch.search.screen import codes
from vecsearch.search.screen.kernels.kernel import COARSE, FINE
from vecsearch.search.screen.passes import Screen
from vecsearch.store.segment import Segment

WIDTH = 128
SIGNS = np.where(np.random.default_rng(0).random(WIDTH) < 0.5, -1.0, 1.0)


def unmixed(numbers):
    """The unit vector whose rotated dimensions, which the codes round, are in proportion to `numbers`."""
    mixer = codes._mixer(WIDTH).astype(np.float64)
    vector = (np.reshape(numbers, (-1, len(mixer))) @ mixer.T).ravel()
    return (vector / np.linalg.norm(vector)).astype(np.float32)


EXACT = unmixed(SIGNS)
"""Its seven-bit codes lose nothing."""


def lossy(push, seed):
    """A vector whose seven-bit codes lose nearly half a step in every dimension, along `push` times EXACT."""
    numbers = np.random.default_rng(seed).integers(-20, 20, WIDTH) + 0.49 * push * SIGNS
    numbers[0] = 63
    return unmixed(numbers)


def assert_kept(row, queries, bits=FINE, length=None):
    """The estimate is too low, and the upper bound must still reach the true score."""
    segment = Segment.from_vectors(np.array([row]) * np.float32(length or 1))
    request = Request(queries, 1) if length is None else Request(Queries(queries.basis * 7), 1, metric=DOT)
    true = forced(lambda job: Exhaustive, segment, request).scores
    assert true[0] > 0 or queries.formula is Formula.SUM
    found = forced(
        lambda job: Screen(job, queries.terms is not None, bits),
        segment,
        request._replace(k=None, floor=true),
    )
    assert found.scores.tolist() == true.tolist()


@pytest.mark.parametrize("length", [None, 40])
def test_the_error_of_a_row(length):
    assert_kept(lossy(1, 0), Queries(EXACT[None]), length=length)


@pytest.mark.parametrize("length", [None, 40])
def test_the_error_of_a_query(length):
    assert_kept(EXACT, Queries(lossy(1, 0)[None]), length=length)


def test_the_error_of_a_row_in_four_bits():
    row = Segment.from_vectors(np.random.default_rng(0).standard_normal((1, WIDTH))).floats
    lost = codes._quantize(row, 1, WIDTH, COARSE)[2][0]
    assert_kept(row[0], Queries(unmixed(np.rint(63 * lost / np.abs(lost).max()))[None]), COARSE)


def test_both_errors_at_once():
    first, second = SIGNS * (np.arange(WIDTH) % 2), SIGNS * (1 - np.arange(WIDTH) % 2)
    # Each is whole where the other loses, and their peaks set a coarse step.
    row, query = 20 * first + 0.49 * second, 20 * second + 0.49 * first
    row[1], query[0] = 63 * SIGNS[1], 63 * SIGNS[0]
    assert_kept(unmixed(row), Queries(unmixed(query)[None]))


def of_terms(formula, weights, *basis):
    return Queries(np.array(basis), np.arange(len(basis))[None], np.float32([weights]), formula)


@pytest.mark.parametrize("formula", [Formula.SUM, Formula.PRODUCT])
@pytest.mark.parametrize("lossy_terms", ["bac", "b", "a", "c"])
def test_the_errors_of_an_analogy_s_words(formula, lossy_terms):
    b, a, c = (
        lossy(push * (name in lossy_terms), ord(name)) for name, push in zip("bac", (1, -1, 1), strict=True)
    )
    assert_kept(EXACT, of_terms(formula, (1, -1, 1), b, a, c))


@pytest.mark.parametrize("formula", [Formula.SUM, Formula.PRODUCT])
def test_the_error_of_a_row_in_an_analogy(formula):
    assert_kept(lossy(1, 0), of_terms(formula, (1, -1, 1), EXACT, -EXACT, EXACT))


@pytest.mark.parametrize(("formula", "weights"), [(Formula.DIRECTION, (-0.5, 0)), (Formula.LOGISTIC, (8, 0))])
@pytest.mark.parametrize("pushes", [(1, 1), (1, 0), (0, 1)])
def test_the_errors_of_two_terms(formula, weights, pushes):
    seeds = [seed for seed in range(20) if lossy(0, seed) @ EXACT > 0.05]
    assert_kept(EXACT, of_terms(formula, weights, *map(lossy, pushes, seeds)))


def test_float32_rounding_when_the_codes_lose_nothing():
    for seed in range(40):
        assert_kept(lossy(0, seed), Queries(lossy(0, seed + 40)[None]))


def test_an_estimate_that_is_too_high_does_not_shut_out_a_better_row():
    flattered, rivals = lossy(-1, 0), np.array([lossy(1, seed) for seed in range(1, 600)])
    better = rivals[rivals @ EXACT > flattered @ EXACT]
    segment = Segment.from_vectors(np.array([flattered, better[(better @ EXACT).argmin()]]))
    found = forced(lambda job: Screen(job, False), segment, Request(Queries(EXACT[None]), 1))
    assert found.rows.values.tolist() == [1]
