"""Vectors as small integers, with the length of what the rounding lost. docs/architecture.md has the layouts."""

from functools import cache
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Bytes, Floats, aligned_empty
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import run_tasks, spans
from vecsearch.store.segment import Store

STRIP = 16
"""Rows whose codes are interleaved, four dimensions at a time, in one cache line."""
BLOCK = 256
"""Rows that the scan takes at a time. Codes are padded to whole blocks."""
GROUP = 8
"""Queries that the scan multiplies at a time. Their codes are padded to whole groups."""

FINE, COARSE = 7, 4
"""Bits a number. Seven leave room to add two codes in a byte. Four halve the memory that a query reads."""

_TAGS = {FINE: "codes7.1", COARSE: "codes4.1"}

_building = new_lock()

Int32s = npt.NDArray[np.int32]


class RowCodes(NamedTuple):
    """Row i is `scales[i]` times its integers, plus a remainder of length `errors[i]`."""

    packed: Bytes
    scales: Floats
    errors: Floats
    excess: Int32s
    """The row's share of what paired multiplication adds to a product."""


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
    size = max(size for size in range(1, 33) if width % size == 0)
    angles = 2 * np.pi / size * np.outer(np.arange(size), np.arange(size))
    signs = np.where(np.arange(size) ** 2 % 7 < 2, -1, 1)[
        :, None
    ]  # Or a constant run would become one spike.
    mixer: Floats = (signs * (np.cos(angles) + np.sin(angles)) / size**0.5).astype(np.float32)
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
        step = peaks / 63
        mixed /= step
        np.rint(mixed, out=integers)
    else:
        # Midway between the step that clips nothing and the one that is best for normal values.
        step = np.sqrt(peaks * (0.335 / 8 / width**0.5)) / 2
        mixed /= 2 * step
        np.floor(mixed, out=integers).clip(-8, 7, out=integers)
        integers *= 2
        integers += 1
        mixed *= 2
    mixed -= integers
    mixed *= step
    return integers, step[:, 0], mixed


def _paired(integers: Floats, steps: int) -> list[Int32s]:
    """Over `steps` runs of twelve dimensions: the sums of the first four, the second four, and their products."""
    # As one 16-byte item, four dimensions are copied in one move.
    runs = integers.view(np.complex128)[:, : steps * 3]
    # Whole numbers add exactly in float32 up to 2**24, which 4,000 products of codes cannot pass.
    exact = np.float32 if steps <= 1000 else np.float64
    first, second = (runs[:, i::3].copy().view(np.float32).astype(exact, copy=False) for i in (0, 1))
    ones = np.ones(steps * 4, exact)
    return [np.vecdot(a, b).astype(np.int32) for a, b in ((first, ones), (second, ones), (first, second))]


@cache
def _paired_shifts(steps: int) -> Floats:
    """What makes one of a paired multiplication's two sums an unsigned byte, and the other a signed one."""
    return np.tile(np.repeat(np.array([-64, 64, 0], np.float32), 4), steps)


def encode_queries(vectors: Floats, bits: int, steps: int) -> tuple[QueryCodes, Floats]:
    """Seven-bit codes of unit vectors, to meet rows of `bits` bits with `steps` paired steps, and the remainders."""
    height = -(-len(vectors) // GROUP) * GROUP
    integers, scales, remainders = _quantize(vectors, height, _width(vectors.shape[1], bits), FINE)
    excess = integers.sum(axis=1).astype(np.int32)
    if bits == COARSE:
        excess *= 15
    else:
        excess *= 64
        if steps:
            first, second, cross = _paired(integers, steps)
            excess += cross + 64 * (first - second)
            integers[:, : steps * 12] += _paired_shifts(steps)
    words = integers.astype(np.int8).view(np.int32).reshape(height // GROUP, GROUP, -1)
    errors = np.sqrt(np.vecdot(remainders, remainders))
    return QueryCodes(words.transpose(0, 2, 1).ravel(), scales, errors, excess), remainders


def _layout(buffer: Bytes, height: int) -> RowCodes:
    scales, errors, excess = buffer[-12 * height :].reshape(3, -1)
    return RowCodes(
        buffer[: -12 * height], scales.view(np.float32), errors.view(np.float32), excess.view(np.int32)
    )


def _shape(store: Store, bits: int) -> tuple[int, int]:
    """Padded rows, and the bytes of packed codes in each."""
    return -(-len(store) // BLOCK) * BLOCK, _width(store.dimensions, bits) // (1 if bits == FINE else 2)


def has_codes(store: Store, bits: int) -> bool:
    return _TAGS[bits] in store.cache


def row_codes(store: Store, bits: int, threads: int) -> RowCodes:
    """The store's codes, read-only. They are built on first use and kept in its cache."""
    height, size = _shape(store, bits)
    ready = store.cache.get(_TAGS[bits])
    if ready is None or len(ready) != height * (size + 12):
        with _building:
            if store.cache.get(_TAGS[bits]) is ready:
                store.cache[_TAGS[bits]] = _encode_rows(store, bits, threads)
    buffer = store.cache[_TAGS[bits]].view()
    buffer.flags.writeable = False
    return _layout(buffer, height)


def _encode_rows(store: Store, bits: int, threads: int) -> Bytes:
    height, size = _shape(store, bits)
    buffer = aligned_empty(height * (size + 12))
    codes = _layout(buffer, height)
    strips = codes.packed.view(np.uint32).reshape(height // STRIP, size // 4, STRIP)

    def fill(span: tuple[int, int]) -> None:
        part, count = slice(*span), span[1] - span[0]
        width = _width(store.dimensions, bits)
        integers, codes.scales[part], remainders = _quantize(store.rows(part), count, width, bits)
        codes.errors[part] = np.sqrt(np.vecdot(remainders, remainders))
        small = integers.astype(np.int8)
        if bits == FINE:
            _, second, cross = _paired(integers, width // 12)
            codes.excess[part] = cross + 128 * second
            small += 64
            words = small.view(np.uint32)
        else:
            codes.excess[part] = 0
            small += 15
            small >>= 1
            words = small.view(np.uint32)
            words = words[:, 0::2] | (words[:, 1::2] << np.uint32(4))
        strips[span[0] // STRIP : span[1] // STRIP] = words.reshape(-1, STRIP, size // 4).transpose(0, 2, 1)

    single_threaded_blas(run_tasks)(
        fill, spans(height, max(1, 2**17 // store.dimensions // STRIP) * STRIP), threads
    )
    return buffer
