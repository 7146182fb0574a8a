"""The fast path of the text reader. It takes only lines whose meaning and rounding are beyond doubt."""

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats
from vecsearch.runtime.bits import eight_bytes, signed
from vecsearch.runtime.jit import inlined, kernel
from vecsearch.runtime.lanes import lowest_bit

_TAB, _LF, _CR, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _FIRST_LETTER, _E = b"\t\n\r +-.0Ae"
_MAX_POWER = 99
_POWERS = np.array([float(f"1e{power}") for power in range(-_MAX_POWER, _MAX_POWER + 1)])
_MAX_NUMBER_BYTES = 48
_DOUBT = 2.0**-45
"""More than the relative error of a number of `_MAX_NUMBER_BYTES`: two roundings of 2**-53 a digit."""


@inlined
def _byte(text: Bytes, at: int) -> int:
    return signed(eight_bytes(text, at)) & 255


@inlined
def _is_digit(byte: int) -> bool:
    return (byte >= _ZERO) & (byte <= _ZERO + 9)


@inlined
def _ends_field(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _LF) | (byte == _TAB) | (byte == _CR)


@inlined
def _number(text: Bytes, start: int) -> tuple[float, int]:
    """The number at `start` and the place after it, which is -1 if the field needs a closer look.

    The value is within `_DOUBT` of the true one, and is taken only if that cannot change its float32.
    """
    byte = _byte(text, start)
    sign = 1.0 - 2.0 * (byte == _MINUS)
    at = first = start + ((byte == _MINUS) | (byte == _PLUS))
    value, power = 0.0, 0
    while _is_digit(_byte(text, at)):
        value = value * 10 + (_byte(text, at) - _ZERO)
        at += 1
    digits = at - first
    if _byte(text, at) == _POINT:
        at += 1
        count = 8
        while count == 8:
            # Up to eight digits at once: count them, shift the rest out, and add neighbours pairwise.
            lanes = signed(eight_bytes(text, at)) ^ 0x3030303030303030
            count = lowest_bit(((lanes + 0x7676767676767676) | lanes) & ~0x7F7F7F7F7F7F7F7F) >> 3
            lanes = lanes << (32 - 4 * count) << (32 - 4 * count)
            lanes = (lanes * 10 + (lanes >> 8)) & 0x00FF00FF00FF00FF
            lanes = (lanes * 100 + (lanes >> 16)) & 0x0000FFFF0000FFFF
            lanes = (lanes * 10000 + (lanes >> 32)) & 0xFFFFFFFF
            value = value * _POWERS[_MAX_POWER + count] + lanes
            at += count
            power -= count
        digits -= power
    if _byte(text, at) | 32 == _E:
        byte = _byte(text, at + 1)
        at = first = at + 1 + ((byte == _MINUS) | (byte == _PLUS))
        exponent = 0
        while _is_digit(_byte(text, at)) & (at - first < 4):
            exponent = exponent * 10 + _byte(text, at) - _ZERO
            at += 1
        power += -exponent if byte == _MINUS else exponent
        if at == first or abs(power) > _MAX_POWER:
            return 0.0, -1
    if digits == 0 or at - start > _MAX_NUMBER_BYTES or not _ends_field(_byte(text, at)):
        return 0.0, -1
    value *= sign * _POWERS[_MAX_POWER + power]
    if np.float32(value * (1 - _DOUBT)) - np.float32(value * (1 + _DOUBT)) != 0:  # Also if both overflow.
        return 0.0, -1
    return value, at


@kernel
def parse_plain_lines(
    text: Bytes,
    line: int,
    end: int,
    vectors: Floats,
    row: int,
    lines: int,
    words: Bytes,
    tabbed: bool,
    wordless: bool,
) -> tuple[int, int, int, int]:
    """Parse `text[line:end]` into `vectors[row:]`, until the end or a line that is not plain.

    That text ends in a line end, and at least 16 more bytes can be read. `vectors` has a row to spare.
    Each word goes to `words` with a newline. Returns the new `line`, `row` and `lines`, and the words' size.
    """
    dimensions = vectors.shape[1]
    size = 0
    while line < end:
        at, word_start, word_stop, count = line, -1, -1, 0
        if tabbed:
            while (_byte(text, at) != _TAB) & (_byte(text, at) != _LF) & (_byte(text, at) != _CR):
                at += 1
            if at > line:
                if _byte(text, line) == _SPACE or _byte(text, at - 1) == _SPACE:
                    return line, row, lines, size
                word_start, word_stop = line, at
            elif _byte(text, at) == _TAB:
                return line, row, lines, size
        while True:
            byte = _byte(text, at)
            if (byte == _LF) | (byte == _CR):
                break
            if _ends_field(byte):
                at += 1
            elif wordless and word_start < 0:
                word_start = word_stop = at
            elif word_start < 0 or (count == 0 and byte >= _FIRST_LETTER and not (tabbed or wordless)):
                # The word, or more of it.
                if word_start < 0:
                    word_start = at
                while not _ends_field(_byte(text, at)):
                    at += 1
                word_stop = at
            else:
                value, at = _number(text, at)
                if at < 0 or count == dimensions:
                    return line, row, lines, size
                vectors[np.uint64(row), np.uint64(count)] = value
                count += 1
                at += _byte(text, at) == _SPACE
        if word_start >= 0:
            if count < dimensions:
                return line, row, lines, size
            for place in range(word_start, word_stop):
                words[size] = text[place]
                size += 1
            words[size] = _LF
            size += 1
            row += 1
        line = at + 1 + (byte == _CR and at + 1 < end and _byte(text, at + 1) == _LF)
        lines += 1
    return line, row, lines, size
