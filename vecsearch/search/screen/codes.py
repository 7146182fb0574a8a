"""Vectors as small integers, with the length of what the rounding lost. docs/architecture.md has the layouts."""

from functools import cache
from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, aligned_empty
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import run_tasks, spans
from vecsearch.search.metrics import Metric
from vecsearch.search.rounding import blas_error
from vecsearch.search.screen.kernels.kernel import BLOCK, FINE, GROUP, STRIP, Int32s, Kernel
from vecsearch.store.segment import Segment, normalize

_MIXED_AT_ONCE = 32
MIXING_ERROR = 2 * _MIXED_AT_ONCE**0.5 * blas_error(_MIXED_AT_ONCE)
"""What rounding adds when the dimensions are rotated, on both sides."""

_FINE_PEAK, _COARSE_PEAK = 63, 15
_FINE_ZERO = 64
"""Rows' codes are stored unsigned, with this added."""
_BEST_COARSE_STEP = 0.335
"""For normal values, in standard deviations (Max 1960)."""
_BYTES_BESIDE_CODES = 12
_FLOATS_A_TASK = 2**17

_building = new_lock()


class RowCodes(NamedTuple):
    """The direction of place i is `scales[i]` times its integers, plus a remainder of length `errors[i]`."""

    packed: Bytes
    scales: Floats
    errors: Floats
    excess: Int32s
    """The row's share of what the kernel's way of multiplying adds to a product."""


class QueryCodes(NamedTuple):
    """The same for queries. `packed` has one 32-bit word for each four dimensions."""

    packed: Int32s
    scales: Floats
    errors: Floats
    excess: Int32s


def _width(dimensions: int, bits: int) -> int:
    multiple = 4 if bits == FINE else 8
    return -(-dimensions // multiple) * multiple


@cache
def _mixer(width: int) -> Floats:
    """An orthogonal (Hartley) matrix whose size, 32 at most, divides `width`."""
    size = max(size for size in range(1, _MIXED_AT_ONCE + 1) if width % size == 0)
    angles = 2 * np.pi / size * np.outer(np.arange(size), np.arange(size))
    signs = np.where(np.arange(size) ** 2 % 7 < 2, -1, 1)  # Or a constant run would become one spike.
    mixer: Floats = (signs[:, None] * (np.cos(angles) + np.sin(angles)) / size**0.5).astype(np.float32)
    return mixer


def _quantize(vectors: Floats, height: int, width: int, bits: int) -> tuple[Floats, Floats, Floats]:
    """Integers (as floats), scales and remainders of `vectors`, padded with zeros to height x width.

    Runs of dimensions are first rotated, which changes no product but spreads out a large component that would
    set a coarse scale. Seven bits give -63 to 63. Four give the odd numbers from -15 to 15, and clip the rest.
    """
    if vectors.shape != (height, width):
        padded = np.zeros((height, width), np.float32)
        padded[: len(vectors), : vectors.shape[1]] = vectors
        vectors = padded
    mixer = _mixer(width)
    mixed = (vectors.reshape(-1, len(mixer)) @ mixer).reshape(height, width)
    integers = np.abs(mixed)
    peaks = np.maximum(integers.view(np.int32).max(axis=1, keepdims=True).view(np.float32), 1e-10)
    if bits == FINE:
        step = peaks / _FINE_PEAK
        mixed /= step
        np.rint(mixed, out=integers)
    else:
        # Midway between the step that clips nothing and the one that is best for normal values.
        step = np.sqrt(peaks * (_BEST_COARSE_STEP / 8 / width**0.5)) / 2
        mixed /= 2 * step
        np.floor(mixed, out=integers).clip(-8, 7, out=integers)
        integers *= 2
        integers += 1
        mixed *= 2
    mixed -= integers
    mixed *= step
    return integers, step[:, 0], mixed


def encode_queries(
    vectors: Floats, lengths: Floats | None, kernel: Kernel, bits: int
) -> tuple[QueryCodes, Floats]:
    """Seven-bit codes to meet rows of `bits` bits, and what they lose. Without `lengths`, all are 1."""
    if lengths is not None:
        normalize(vectors, vectors := np.empty_like(vectors))
    height = -(-len(vectors) // GROUP) * GROUP
    integers, scales, remainders = _quantize(vectors, height, _width(vectors.shape[1], bits), FINE)
    excess = integers.sum(axis=1).astype(np.int32) * (_FINE_ZERO if bits == FINE else _COARSE_PEAK)
    if bits == FINE:
        excess += kernel.shape_queries(integers)
    words = integers.astype(np.int8).view(np.int32).reshape(height // GROUP, GROUP, -1)
    errors = np.sqrt(np.vecdot(remainders, remainders))
    if lengths is not None:
        scales[: len(lengths)] *= lengths
        errors[: len(lengths)] *= lengths
    return QueryCodes(words.transpose(0, 2, 1).ravel(), scales, errors, excess), remainders


def _parts(buffer: Bytes, height: int) -> RowCodes:
    packed = buffer[: -_BYTES_BESIDE_CODES * height]
    scales, errors, excess = buffer[len(packed) :].reshape(3, -1)
    return RowCodes(packed, scales.view(np.float32), errors.view(np.float32), excess.view(np.int32))


def has_codes(segment: Segment, metric: Metric, kernel: Kernel, bits: int) -> bool:
    return any(metric.codes_tag + tag in segment.cache for tag in kernel.tags(bits))


def row_codes(segment: Segment, metric: Metric, kernel: Kernel, bits: int, threads: int) -> RowCodes:
    """The codes of a segment's directions, read-only. They are built on first use, and kept in its cache."""
    tags = [metric.codes_tag + tag for tag in kernel.tags(bits)]
    height = -(-len(segment) // BLOCK) * BLOCK
    size = _width(segment.dimensions, bits) // (1 if bits == FINE else 2)
    with _building:
        buffer = next((segment.cache[tag] for tag in tags if tag in segment.cache), None)
        if buffer is None or len(buffer) != height * (size + _BYTES_BESIDE_CODES):
            buffer = aligned_empty(height * (size + _BYTES_BESIDE_CODES))
            _encode_rows(segment, metric, kernel, bits, _parts(buffer, height), threads)
            buffer.flags.writeable = False
            segment.cache[tags[0]] = buffer
    return _parts(buffer, height)


@single_threaded_blas
def _encode_rows(
    segment: Segment, metric: Metric, kernel: Kernel, bits: int, codes: RowCodes, threads: int
) -> None:
    height, width = len(codes.scales), _width(segment.dimensions, bits)
    frame = metric.frame(segment, threads)
    strips = codes.packed.view(np.uint32).reshape(height // STRIP, -1, STRIP)

    def fill(span: tuple[int, int]) -> None:
        part = slice(*span)
        directions = frame.directions(segment, part)
        integers, codes.scales[part], remainders = _quantize(directions, span[1] - span[0], width, bits)
        codes.errors[part] = np.sqrt(np.vecdot(remainders, remainders))
        codes.excess[part] = kernel.row_excess(integers) if bits == FINE else 0
        small = integers.astype(np.int8)
        small += _FINE_ZERO if bits == FINE else _COARSE_PEAK
        words = small.view(np.uint32)
        if bits != FINE:  # The bytes are even, so they can be halved four at a time.
            words = words[:, 0::2] >> np.uint32(1) | words[:, 1::2] << np.uint32(3)
        own = strips[span[0] // STRIP : span[1] // STRIP]
        own[:] = words.reshape(len(own), STRIP, -1).transpose(0, 2, 1)

    run_tasks(fill, spans(height, max(1, _FLOATS_A_TASK // width // STRIP) * STRIP), threads)
