"""A segment's rows as small integers: building them, and keeping them in its cache.

docs/architecture.md has the layout. It is the same on every processor.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import run_tasks, spans
from vecsearch.search.metrics import Metric
from vecsearch.search.screen.arguments import UInts
from vecsearch.search.screen.axes import (
    SAMPLE_ROWS,
    STEP,
    WIDEST_TO_TURN,
    Axes,
    are_orthogonal,
    cheapest_cuts,
    in_stages,
    plain_axes,
    strongest_first,
)
from vecsearch.search.screen.kernels.kernel import BLOCK, STRIP
from vecsearch.search.screen.order import clustered
from vecsearch.store import spools
from vecsearch.store.segment import Segment

PLAIN, BEST = "codes8.1/plain", "codes8.1/best"
"""Codes that were quick to build, and those for which the principal axes were tried."""
READERS = "readers"
"""With a metric's tag, the key in `Segment.notes` of whatever refers to its codes."""
_HEADER_NUMBERS = 64
_FLOATS_A_TASK, _PLACES_AT_ONCE = 2**17, 2**16

_building = new_lock()


class RowCodes(NamedTuple):
    axes: Axes
    places: npt.NDArray[np.int32]
    """The place of the row at each *position* of the codes. Those that pad the last block lie past every stop."""
    words: Floats
    """For each block and stage two *planes*: each number's first four bits, and its last three."""


def has_codes(segment: Segment, metric: Metric) -> bool:
    return metric.codes_tag + BEST in segment.cache or metric.codes_tag + PLAIN in segment.cache


def may_turn(segment: Segment) -> bool:
    return len(segment) >= SAMPLE_ROWS and segment.dimensions <= WIDEST_TO_TURN


def row_codes(segment: Segment, metric: Metric, best: bool, threads: int) -> RowCodes:
    """The codes of a segment's directions, read-only. They are built on first use, and replace any others."""
    cache, best_tag, plain_tag = segment.cache, metric.codes_tag + BEST, metric.codes_tag + PLAIN
    with _building:
        for tag in (best_tag,) if best else (best_tag, plain_tag):
            if tag in cache and (codes := _parts(cache[tag], segment)) is not None:
                return codes
        segment.notes.pop((READERS, metric.codes_tag), None)  # Two sets of codes are never held at once.
        for tag in [tag for tag in cache if tag.startswith(metric.codes_tag + "codes")]:
            del cache[tag]
        turned = _turned(segment, metric, threads) if best and may_turn(segment) else None
        axes, order = turned or (plain_axes(segment.dimensions), None)
        buffer = cache[best_tag if best else plain_tag] = encoded(segment, metric, axes, order, threads)
    codes = _parts(buffer, segment)
    assert codes is not None
    return codes


@single_threaded_blas
def _turned(segment: Segment, metric: Metric, threads: int) -> tuple[Axes, Ints] | None:
    """The principal axes in stages, and an order for the rows, unless they would not pay."""
    frame = metric.frame(segment, threads)
    sample = frame.directions(segment, np.arange(SAMPLE_ROWS) * len(segment) // SAMPLE_ROWS)
    cuts = cheapest_cuts(sample, axes := strongest_first(sample), len(segment))
    if len(cuts) == 2 or not are_orthogonal(axes):
        return None
    return in_stages(axes, cuts), clustered(segment, frame, sample, axes, threads)


def code_words(count: int, dimensions: int, stages: int = 1) -> int:
    return 2 * -(-count // BLOCK) * BLOCK * (-(-dimensions // STEP) + stages)


def _starts(segment: Segment, mixed: int, stages: int) -> tuple[int, int, int]:
    """The words at which the places and the codes start, and at which those end."""
    height, start = -(-len(segment) // BLOCK) * BLOCK, _HEADER_NUMBERS + -(-(mixed**2) // STRIP) * STRIP
    return start, start + height, start + height + code_words(height, segment.dimensions, stages)


def _parts(buffer: Bytes, segment: Segment) -> RowCodes | None:
    """None if the buffer is not one of `encoded`'s for such a segment."""
    header = buffer[: 4 * _HEADER_NUMBERS].view(np.int32).astype(np.int64)
    places, start, end = _starts(segment, mixed := int(header[0]), stages := int(header[1]))
    if len(buffer) != 4 * end:
        return None
    words = buffer.view(np.float32)
    axes = Axes(words[_HEADER_NUMBERS:][: mixed**2].reshape(mixed, mixed), header[2 : stages + 3])
    return RowCodes(axes, words[places:start].view(np.int32), words[start:])


def encoded(segment: Segment, metric: Metric, axes: Axes, order: Ints | None, threads: int) -> Bytes:
    """The mixer's size, the number of stages and the cuts as int32, then the mixer, the places and the codes."""
    places, start, end = _starts(segment, len(axes.mixer), len(axes.cuts) - 1)
    buffer, frame = spools.room(4 * end), metric.frame(segment, threads)
    words = buffer.view(np.uint32)
    words[:places] = 0
    for first, last in spans(start - places, _PLACES_AT_ONCE):
        words[places + first : places + last] = np.arange(first, last)
    words[: len(axes.cuts) + 2] = len(axes.mixer), len(axes.cuts) - 1, *axes.cuts
    words[_HEADER_NUMBERS:][: axes.mixer.size] = axes.mixer.ravel().view(np.uint32)
    if order is not None:
        words[places:][: len(order)] = order

    def directions(some: slice) -> Floats:
        return frame.directions(segment, some if order is None else order[some].astype(np.int64))

    fill_codes(words[start:], directions, len(segment), axes, threads)
    segment.check()
    buffer.flags.writeable = False
    return buffer


@single_threaded_blas
def fill_codes(
    words: UInts, directions: Callable[[slice], Floats], count: int, axes: Axes, threads: int
) -> None:
    """Encode the unit vectors at so many positions into `code_words` words."""
    from vecsearch.search.screen.quantizing import encode_rows

    def fill(span: tuple[int, int]) -> None:
        turned = axes.turned(directions(slice(*span)))
        encode_rows(turned, axes.cuts, axes.rounding, words, span[0], np.empty(axes.width, np.uint32))

    run_tasks(fill, spans(count, -(-_FLOATS_A_TASK // axes.width // BLOCK) * BLOCK), threads)
