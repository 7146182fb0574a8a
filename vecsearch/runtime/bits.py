"""Primitives for kernels that read bytes many at a time. None of them checks the bounds of its array."""

from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types

from vecsearch.runtime.lanes import I32, broadcast, call_llvm, pointer_to, primitive

MASK_BYTES = 64

signed = cast(type[int], np.int64)
"""The cast that kernels need before arithmetic: in Numba, unsigned and signed numbers do not mix."""


@primitive(types.uint64, Any, types.intp)
def eight_bytes(builder: Any, data: Any, place: Any) -> Any:
    """The little-endian number at a place that need not be aligned."""
    return builder.load(pointer_to(builder, data, place, ir.IntType(64)), align=1)


@primitive(types.int64, Any, types.intp, types.uint8, types.uint8)
def bytes_between(builder: Any, data: Any, place: Any, first: Any, last: Any) -> Any:
    """A bit for each of `MASK_BYTES` bytes from `place` on: whether it is from `first` to `last`."""
    text = builder.load(pointer_to(builder, data, place, ir.VectorType(first.type, MASK_BYTES)), align=1)
    least, span = (broadcast(builder, byte, MASK_BYTES) for byte in (first, builder.sub(last, first)))
    return builder.bitcast(builder.icmp_unsigned("<=", builder.sub(text, least), span), ir.IntType(64))


@primitive(types.int64, types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@primitive(types.void, Any, types.intp)
def prefetch(builder: Any, data: Any, place: Any) -> None:
    """Start to fetch the element at a flat place into every level of the cache."""
    address = pointer_to(builder, data, place, ir.IntType(8))
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))
