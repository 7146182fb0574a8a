"""Rows and queries in float16, laid out so that their product bounds the score.

    row     x   |x|     bias        1 if banned
    query   q   e |q|   c (1 - e)   BANNED

A bias is never positive, so this is the score plus `e` times the most that its terms' sizes can add up to.
Both sides are scaled to lengths far from float16's limits, whatever the data's own: rows to at most 1,024 and
queries to 4, so nothing overflows. A further term covers flushing every number below 2^-14 to zero.

The proof. Up to a query's constant, a score is `q.x + b`, with `b = -|x|^2` under L2 and 0 otherwise. By
Cauchy-Schwarz, no partial sum exceeds `T = |q||x| + |b|`. So rounding all the terms, or one partial sum, to float16
costs at most `uT`, with `u = 2^-11`. The inputs take two roundings, and the sum takes `r`. A float32 sum of `w` terms
errs by at most `gT`, with `g = (1.01w + 8) 2^-24`. We allow two on the processor, and four for the card, which may
truncate. So the error is below `eT`:

    e = 1.2 ((2 + r) u + 6g)      1.2 covers second-order terms while e <= 1/16

Sums that are made again in float32 round only the row, so there `2 + r` becomes 1. PyTorch's settings give `r`:

    w / 16   with `allow_fp16_reduced_precision_reduction`, the default. This assumes that cuBLAS splits sums no
             finer than one tensor-core instruction
    1        without that setting
    0        with `allow_fp16_accumulation`, on MPS, or if e is above 1/16: the rounded inputs are multiplied as float32
"""

import numpy as np
import torch

from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.parallel import spans
from vecsearch.search.engines.gpu import card
from vecsearch.search.job import Job
from vecsearch.search.metrics import Frame, Metric
from vecsearch.search.rounding import UNDERFLOW, blas_error
from vecsearch.store.segment import Segment

BANNED, LEAST = -(2.0**15), -(2.0**14)
"""Allowed pairs have products within about 2**13 of zero, so only they reach LEAST, and no sum overflows."""
ALIGNMENT = 16
"""Tensor cores want the sides of a matrix in multiples of this."""
MOST_DEPTH = 256
"""The rows in a group."""

_LONGEST_ROW, _LONGEST_QUERY = 2.0**10, 4.0
_SHORTEST = 1e-30
"""Lengths are scaled up from no less, so that the factor fits float32."""
_HALF_ULP, _HALF_TINY = 2.0**-11, 2.0**-14
"""Float16's relative error, and the size below which a card may flush it to zero."""
_MOST_ERROR, _SECOND_ORDER = 1 / 16, 1.2
"""Up to the first, the second covers the errors of errors."""
_FLOATS_AN_UPLOAD = 2**23


def error(width: int, roundings: int) -> float:
    """`e`, if a term is rounded to float16 so often.

    In float32 come the final score, the frame, and the card's sum, which may truncate and so counts fourfold.
    """
    return _SECOND_ORDER * (roundings * _HALF_ULP + 6 * blas_error(width))


def arithmetic(device: torch.device, width: int) -> tuple[torch.dtype, float]:
    """The type to multiply in, and its `e`. Where float16 sums bound too little, the same numbers go as float32."""
    roundings = card.half_roundings(device, width)
    if roundings is None or error(width, 2 + roundings) > _MOST_ERROR:
        return torch.float32, error(width, 2)
    return torch.float16, error(width, 2 + roundings)


class Rows:
    """The first `held` rows of a segment on the card. It has no link to the segment, so that it is freed with it."""

    def __init__(self, segment: Segment, frame: Frame, device: torch.device) -> None:
        self.device, self.width = device, -(-(segment.dimensions + 3) // ALIGNMENT) * ALIGNMENT
        self.longest = 1.0 if frame.lengths is None else max(float(frame.lengths.max()), _SHORTEST)
        self.room = card.free_bytes(device)
        self.work = min(card.MOST_WORK[device.type], self.room // 4)
        self.held, self.halves = min(len(segment), (self.room - 2 * self.work) // (2 * self.width)), None
        while self.held and self.halves is None:
            spare = ALIGNMENT * min(MOST_DEPTH, 1 + self.held // ALIGNMENT)  # For a tile to end in.
            self.halves = card.attempt(self._upload, segment, frame, 0, self.held, self.held + spare)
            if self.halves is None:
                self.held //= 2

    @classmethod
    def of(cls, segment: Segment, metric: Metric, device: torch.device, threads: int) -> "Rows":
        """They are uploaded once, or again if more of them would now fit."""
        key, frame = ("gpu", device, metric.name), metric.frame(segment, threads)
        with card.lock:
            rows: Rows | None = segment.notes.get(key)
            if rows is None or (rows.held < len(segment) and card.free_bytes(device) > rows.room):
                rows = segment.notes[key] = cls(segment, frame, device)
        return rows

    def tile(self, job: Job, start: int, stop: int, height: int) -> torch.Tensor:
        """Places `start` to `stop` with the job's bans, and then any finite rows up to `height`."""
        if self.halves is not None and stop <= self.held:
            tile = self.halves[start : start + height]
        else:
            tile = self._upload(job.segment, job.frame, start, stop, height)
        if job.banned is not None:
            tile[: stop - start, job.segment.dimensions + 2] = self.sent(job.banned[start:stop])
        return tile

    def sent(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, device=self.device)

    def _upload(self, segment: Segment, frame: Frame, start: int, stop: int, height: int) -> torch.Tensor:
        halves = torch.zeros((height, self.width), dtype=torch.float16, device=self.device)
        width, scale = segment.dimensions, _LONGEST_ROW / self.longest
        for first, last in spans(stop, max(min(_FLOATS_AN_UPLOAD, self.work // 4) // width, 1), start):
            places, part = slice(first, last), halves[first - start : last - start]
            factors = scale if frame.scales is None else self.sent(frame.scales[places, None] * scale)
            part[:, :width] = self.sent(frame.rows(segment, places)).mul_(factors)
            part[:, width] = scale if frame.lengths is None else self.sent(frame.lengths[places] * scale)
            if frame.biases is not None:
                part[:, width + 1] = self.sent(frame.biases[places] / self.longest * scale)
        segment.check()
        return halves


class Asked:
    """A job's queries. A final score, less its offset and times `gains`, lies within `slack` of the bounds."""

    def __init__(self, job: Job, rows: Rows, kind: torch.dtype, error: float) -> None:
        self.kind, self.error = kind, error
        self.job, self.rows, (vectors, lengths, offsets) = job, rows, job.probes
        lengths64 = np.ones(len(job)) if lengths is None else lengths.astype(np.float64)
        bias = 0 if job.frame.biases is None else rows.longest
        scales = _LONGEST_QUERY / np.maximum(lengths64, max(bias, _SHORTEST))
        self.vectors = vectors * scales.astype(np.float32)[:, None]
        self.sizes = np.array([lengths64 * scales, bias * scales], np.float32)
        self.gains = scales * _LONGEST_ROW / rows.longest
        self.offsets = np.zeros(len(job)) if offsets is None else offsets.astype(np.float64)
        rounded = 2 * blas_error(rows.width) * np.abs(self.offsets) + UNDERFLOW * (
            1 + lengths64 + rows.longest
        )
        flushed = _HALF_TINY * (2 * _LONGEST_QUERY * rows.width**0.5 + 2 * rows.width / ALIGNMENT)
        self.slack = rounded * self.gains + flushed

    def cuts(self) -> Floats:
        """The least upper bound with which a row could reach the job's floor."""
        cuts: Floats = ((self.job.floor - self.offsets) * self.gains - self.slack).clip(LEAST, -LEAST)
        return cuts.astype(np.float32)

    def upload(self) -> tuple[torch.Tensor, ...]:
        """Upper bounds by matrix product; lower and upper ones by float32 sums; and twice the slack."""
        rows, width = self.rows, self.vectors.shape[1]
        vectors, (lengths, biases) = rows.sent(self.vectors), rows.sent(self.sizes)
        narrow = error(rows.width, 1)
        probes = vectors.new_zeros((3, len(vectors), rows.width))
        errors = rows.sent(np.array([[self.error], [-narrow], [narrow]], np.float32))
        probes[:, :, :width] = vectors
        probes[:, :, width] = errors * lengths
        probes[:, :, width + 1] = (1 - errors) * biases
        probes[0, :, width] += _HALF_TINY * 2 * rows.width**0.5  # For what the query loses by flushing.
        slack = rows.sent((2 * self.slack).clip(max=-BANNED).astype(np.float32))
        return probes[0].half().to(self.kind), probes[1], probes[2], slack
