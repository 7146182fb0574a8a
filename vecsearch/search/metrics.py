"""The metrics. Each gives a pair its final score, the larger the better, and casts that as a product for engines."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import faiss
import numpy as np

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.openmp import on_this_thread
from vecsearch.search.rounding import close_by, nearly_one
from vecsearch.store import spools
from vecsearch.store.segment import Segment, by_blocks, normalize

_LARGEST_SCORE = 1e37
"""A little under float32's limit, which leaves room for the arithmetic on bounds."""
_ROWS_FOR_A_CENTRE = 1024
_MINUS_ONE = np.float32(-1)
_PAIR_PRODUCT = faiss.pairwise_indexed_inner_product


def pair_products(
    left: Floats, left_rows: Ints, right: Floats, right_rows: Ints, measure: Any = None
) -> Floats:
    """`left[left_rows[i]] . right[right_rows[i]]`, or another `measure` of FAISS's. It does not check the rows."""
    results = np.empty(len(left_rows), np.float32)
    if len(results):
        arrays = [*map(np.ascontiguousarray, (left, left_rows, right, right_rows)), results]
        pointers = map(faiss.swig_ptr, arrays)  # They keep no array alive.
        on_this_thread(measure or _PAIR_PRODUCT, left.shape[1], len(results), *pointers)
    return results


def all_products(rows: Floats, vectors: Floats, measure: Any = None) -> Floats:
    """`rows @ vectors.T`, with the same bits as `pair_products`, which BLAS would not give."""
    left, right = (vectors, rows) if len(vectors) == 1 else (rows, vectors)
    results = np.empty((len(left), len(right)), np.float32)
    numbers = np.empty(results.shape, np.int64)
    numbers[:] = np.arange(len(right))
    pointers = map(faiss.swig_ptr, (results, left, right, numbers))
    on_this_thread(measure or faiss.fvec_inner_products_by_idx, *pointers, left.shape[1], *results.shape)
    return results.reshape(len(rows), len(vectors))


def pair_cosines(left: Floats, left_rows: Ints, right: Floats, right_rows: Ints) -> Floats:
    """`pair_products` of unit vectors as cosines: never outside -1 to 1, and exactly 1 for a vector and its copy.

    Near 1 a product is blurred by the rounding of the lengths, so there the cosine comes from the distance.
    """
    cosines = np.maximum(pair_products(left, left_rows, right, right_rows), _MINUS_ONE)
    if len(near := (cosines > nearly_one(left.shape[1])).nonzero()[0]):
        squares = pair_products(left, left_rows[near], right, right_rows[near], faiss.pairwise_indexed_L2sqr)
        cosines[near] = np.where(squares < close_by(left.shape[1]), 1 - squares / 2, cosines[near])
    return cosines


class Frame(NamedTuple):
    """A segment as engines see it: a score is `probe . (floats - centre) * scale + bias + offset`.

    Rows have the scale and the bias, and queries the probe and the offset. What is None plays no part.
    """

    lengths: Floats | None = None
    """Of each `(floats - centre) * scale`, unless all are 1."""
    scales: Floats | None = None
    centre: Floats | None = None
    biases: Floats | None = None

    def rows(self, segment: Segment, places: Ints | slice) -> Floats:
        return segment.rows(places) if self.centre is None else segment.rows(places) - self.centre

    def directions(self, segment: Segment, places: Ints | slice) -> Floats:
        """`rows` at unit length."""
        if segment.is_unit:
            return segment.rows(places)
        rows = self.rows(segment, places)
        normalize(rows, directions := np.empty_like(rows))
        return directions

    def finish(self, products: Floats, places: slice) -> None:
        """Scale and bias rows x queries of products, in place."""
        if self.scales is not None:
            products *= self.scales[places, None]
        if self.biases is not None:
            products += self.biases[places, None]


class Probes(NamedTuple):
    """Queries as engines see them: see `Frame`."""

    vectors: Floats
    lengths: Floats | None = None
    offsets: Floats | None = None


class Metric(ABC):
    name: str
    takes_directions = False
    """Whether lengths play no part, so that queries and new segments are brought to unit length."""
    is_distance = False
    """Whether users get the smallest score first."""
    codes_tag = ""
    """Metrics with one tag give the rows the same directions, and so share their codes."""

    def prepared(self, segment: Segment, vectors: Floats) -> Segment:
        """The segment to search for these queries, which are refused if their scores could overflow."""
        return segment

    def __reduce__(self) -> str:
        return self.name.upper()

    @abstractmethod
    def pairs(self, vectors: Floats, queries: Ints, segment: Segment, places: Ints) -> Floats:
        """The final scores of (query, place) pairs."""

    @abstractmethod
    def table(self, vectors: Floats, segment: Segment, places: slice) -> Floats:
        """The final scores of places x queries."""

    def frame(self, segment: Segment, threads: int) -> Frame:
        return Frame()

    def probes(self, vectors: Floats, frame: Frame) -> Probes:
        return Probes(vectors)

    def floor(self, threshold: float) -> float:
        """The least score that meets a user's threshold."""
        return threshold

    def shown(self, scores: Floats) -> Floats:
        """Scores as users get them."""
        return scores

    def _refuse_beyond_range(self, largest: float) -> None:
        if largest > _LARGEST_SCORE:
            raise InputError(
                f"These vectors' {self.name} scores are too large for float32. Scale them down, or use the cosine."
            )


class Cosine(Metric):
    name, takes_directions = "cosine", True

    def pairs(self, vectors: Floats, queries: Ints, segment: Segment, places: Ints) -> Floats:
        return pair_cosines(vectors, queries, segment.floats, segment.row_numbers(places))

    def table(self, vectors: Floats, segment: Segment, places: slice) -> Floats:
        rows, width = segment.rows(places), segment.dimensions
        if len(rows) and rows[0] @ vectors[0] > nearly_one(
            width
        ):  # They may all be, and then distances suffice.
            squares = all_products(rows, vectors, faiss.fvec_L2sqr_by_idx)
            if squares.max() < close_by(width):
                return np.float32(1) - squares / np.float32(2)
        cosines = np.maximum(all_products(rows, vectors), _MINUS_ONE)
        if len(near := (cosines.ravel() > nearly_one(width)).nonzero()[0]):
            lines, queries = np.divmod(near, len(vectors))
            cosines.put(near, pair_cosines(vectors, queries, rows, lines))
        return cosines


class Dot(Metric):
    name = "dot"

    def prepared(self, segment: Segment, vectors: Floats) -> Segment:
        self._refuse_beyond_range(float(normalize(vectors, None).max(initial=0)) * max(segment.longest, 1))
        return segment

    def pairs(self, vectors: Floats, queries: Ints, segment: Segment, places: Ints) -> Floats:
        products = pair_products(vectors, queries, segment.floats, segment.row_numbers(places))
        return products * segment.norms[places] if segment.is_unit else products

    def table(self, vectors: Floats, segment: Segment, places: slice) -> Floats:
        products = all_products(segment.rows(places), vectors)
        self.frame(segment, 1).finish(products, places)
        return products

    def frame(self, segment: Segment, threads: int) -> Frame:
        return Frame(segment.norms, segment.norms if segment.is_unit else None)

    def probes(self, vectors: Floats, frame: Frame) -> Probes:
        return Probes(vectors, normalize(vectors, None))


class SquaredL2(Metric):
    """-|q - x|^2 = 2 q.x - |x|^2 - |q|^2, from the rows' centre, so that data far from the origin loses no digits."""

    name, is_distance, codes_tag = "squared_l2", True, "centred.1/"

    def prepared(self, segment: Segment, vectors: Floats) -> Segment:
        self._refuse_beyond_range(
            4 * max(float(normalize(vectors, None).max(initial=0)), segment.longest) ** 2
        )
        return segment.unscaled

    def pairs(self, vectors: Floats, queries: Ints, segment: Segment, places: Ints) -> Floats:
        rows = segment.row_numbers(places)
        return self._scores(
            pair_products(vectors, queries, segment.floats, rows, faiss.pairwise_indexed_L2sqr)
        )

    def table(self, vectors: Floats, segment: Segment, places: slice) -> Floats:
        return self._scores(all_products(segment.rows(places), vectors, faiss.fvec_L2sqr_by_idx))

    def _scores(self, squares: Floats) -> Floats:
        return -squares

    def frame(self, segment: Segment, threads: int) -> Frame:
        """It is kept with the codes, which are only right for this very centre."""
        tag, width = f"{self.codes_tag}frame", segment.dimensions
        if tag not in segment.cache:
            sample = segment.rows(np.arange(0, len(segment), -(-len(segment) // _ROWS_FOR_A_CENTRE)))
            made = spools.empty(width + 2 * len(segment), np.float32)
            centre, lengths, biases = np.split(made, (width, width + len(segment)))
            centre[:] = sample.mean(axis=0, dtype=np.float64)
            by_blocks(
                lambda some: np.copyto(lengths[some], normalize(segment.rows(some) - centre, None)),
                len(segment),
                width,
                threads,
            )
            np.negative(np.square(lengths, out=biases), out=biases)
            segment.cache.setdefault(tag, made.view(np.uint8))
        kept = segment.cache[tag].view(np.float32)
        lengths, biases = kept[width:].reshape(2, len(segment))
        return Frame(lengths, None, kept[:width], biases)

    def probes(self, vectors: Floats, frame: Frame) -> Probes:
        lengths = normalize(centred := vectors - frame.centre, None)  # type: ignore[operator]
        return Probes(2 * centred, 2 * lengths, -(lengths**2))

    def floor(self, threshold: float) -> float:
        return -threshold

    def shown(self, scores: Floats) -> Floats:
        return 0 - scores


class Euclidean(SquaredL2):
    name = "l2"

    def _scores(self, squares: Floats) -> Floats:
        return -np.square(np.sqrt(squares))  # Distances that come out equal then tie.

    def floor(self, threshold: float) -> float:
        radius = np.float32(min(abs(threshold), _LARGEST_SCORE**0.5))
        return -float(radius * radius) if threshold >= 0 else 1

    def shown(self, scores: Floats) -> Floats:
        return np.sqrt(0 - scores)


COSINE, DOT, L2, SQUARED_L2 = Cosine(), Dot(), Euclidean(), SquaredL2()
METRICS = {metric.name: metric for metric in (COSINE, DOT, L2)}
