"""Each formula as `score(offset(b, a), c)` on sixteen rows at a time, for the scan.

A score rises with the cosines of b and c and falls with that of a, so putting in the ends of their ranges gives
the ends of its range. DIRECTION and LOGISTIC do so only where they are positive, and count as 0 elsewhere.
"""

import numpy as np

from vecsearch.runtime.jit import inlined
from vecsearch.runtime.lanes import Lanes, exp, larger, splat, sqrt
from vecsearch.search.request import COSMUL_EPSILON, SAME_DIRECTION, Formula
from vecsearch.search.screen.arguments import DIRECT, Asked

SUM, PRODUCT, DIRECTION = int(Formula.SUM), int(Formula.PRODUCT), int(Formula.DIRECTION)


@inlined
def weight_of(asked: Asked, query: int, which: int) -> float:
    return asked.weights[np.uint64(2 * np.int64(query) + which)]  # type: ignore[no-any-return]


@inlined
def offset(formula: int, b: Lanes, a: Lanes) -> Lanes:
    if formula == SUM:
        return b - a
    if formula == PRODUCT:
        zero, one = splat(0), splat(1)
        return larger(one + b, zero) / (splat(2) * larger(one + a, zero) + splat(4 * COSMUL_EPSILON))
    return b


@inlined
def score(formula: int, asked: Asked, query: int, offset: Lanes, c: Lanes) -> Lanes:
    if formula == DIRECT:
        return c + splat(asked.shifts[np.uint64(query), 0])
    zero, one, weight = splat(0), splat(1), splat(weight_of(asked, query, 0))
    if formula == SUM:
        return (offset + c) * weight
    if formula == PRODUCT:
        return offset * larger(one + c, zero)
    if formula == DIRECTION:
        return larger(offset - weight, zero) / sqrt(larger(splat(2) * (one - c), splat(SAME_DIRECTION**2)))
    return larger(c, zero) / (one + exp(zero - weight * offset - splat(weight_of(asked, query, 1))))


@inlined
def term_margin(formula: int, asked: Asked, line: int, own: Lanes, each: Lanes) -> Lanes:
    """How far a line's estimates may be off. Sums take one margin for the whole, which is tighter."""
    return splat(0) if formula <= SUM else own + each * splat(asked.codes.errors[line])


@inlined
def sum_margin(formula: int, asked: Asked, query: int, own: Lanes, each: Lanes) -> Lanes:
    if formula == DIRECT:
        own = own * splat(weight_of(asked, query, 0))
    return own + each * splat(weight_of(asked, query, 1)) if formula <= SUM else splat(0)


@inlined
def bound(
    formula: int, asked: Asked, query: int, b: Lanes, a: Lanes, c: Lanes, own: Lanes, each: Lanes
) -> Lanes:
    """The most that a query can score, from estimates and their margins. With those negated, the least."""
    if formula <= SUM:
        margin = sum_margin(formula, asked, query, own, each)
        return score(formula, asked, query, offset(formula, b, a), c) + margin
    b = b + term_margin(formula, asked, asked.terms[query, 0], own, each)
    a = a - term_margin(formula, asked, asked.terms[query, 1], own, each)
    c = c + term_margin(formula, asked, asked.terms[query, 2], own, each)
    return score(formula, asked, query, offset(formula, b, a), c)


@inlined
def holds_below(formula: int, lower: float) -> bool:
    """Whether `lower`, from `bound`, is a true lower bound."""
    return formula <= SUM or lower > 0
