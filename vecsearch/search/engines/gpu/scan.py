"""The pass on the card: a tile's products, the peaks of its groups, and a second look where a peak is high enough.

1. Multiply in float16, which gives an upper bound for each score.
2. Take the maximum of each group of up to 256 rows.
3. Sum the 2k highest again in float32, for lower bounds. The k-th is a floor.
4. Search only the groups that reach it, and bound their survivors again in float32.
5. Give the rest to the last step, which all engines share.
"""

import logging
from typing import NamedTuple

import numpy as np
import torch

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.parallel import spans
from vecsearch.search.engines.engine import Pass, Task
from vecsearch.search.engines.gpu import card
from vecsearch.search.engines.gpu.halves import ALIGNMENT, BANNED, LEAST, MOST_DEPTH, Asked, Rows, arithmetic
from vecsearch.search.engines.tiles import Tiles
from vecsearch.search.job import Job
from vecsearch.search.ranking import Finalists

log = logging.getLogger(__name__)

_LEAST_WORK = 2**22
"""In bytes. With smaller tiles the processor is quicker."""
_GROUPS_A_NEIGHBOUR, _LEADERS_A_NEIGHBOUR, _SURVIVORS_A_NEIGHBOUR = 32, 2, 4
_WORK_A_SPARE_SURVIVOR, _WORK_A_MEMBER, _WORK_A_TERM = 512, 256, 40
"""Bytes of a tile for each survivor kept, and each score or term of a second look. These add a quarter to it."""
_BYTES_TO_CONVERT = 6
"""For each number of a row that is not on the card in the type to multiply in."""


class Survivors(NamedTuple):
    queries: Ints
    places: Ints
    bounds: Floats


class Search:
    """What the threads of one search share: the rows, and the bytes that a tile may take."""

    def __init__(self, task: Task, device: torch.device) -> None:
        self.rows = Rows.of(task.segment, task.request.metric, device, task.threads)
        self.kind, self.error = arithmetic(device, self.rows.width)
        self.work = max(self.rows.work, _LEAST_WORK)

    def start(self, job: Job, finalists: Finalists) -> Pass:
        return Scan(job, finalists, self)

    def shrink(self, failed: int) -> None:
        self.work = min(self.work, failed // 2)
        if self.work < _LEAST_WORK:
            log.warning("The GPU has no memory to spare, so this search goes on without it.")


class Scan(Pass):
    """Float32 tiles on the processor take over where a crowd survives, since they know about copies and clusters."""

    def __init__(self, job: Job, finalists: Finalists, search: Search) -> None:
        super().__init__(job, finalists)
        self.search, self.rows, self.processor = search, search.rows, Tiles(job, finalists)
        self.asked = Asked(job, search.rows, search.kind, search.error)
        self.cuts = self.asked.cuts()
        self.probes: tuple[torch.Tensor, ...] = ()
        self.best: torch.Tensor | None = None
        """For each query, lower bounds of k allowed rows."""
        self.waiting: list[Survivors] = []
        """They are held back, since later tiles raise the cuts."""

    def scan(self, start: int, stop: int) -> None:
        job, search, rows = self.job, self.search, self.rows
        while start < stop and (work := search.work) >= _LEAST_WORK:
            is_ready = start < rows.held and search.kind == torch.float16
            each_row = len(job) * search.kind.itemsize + (0 if is_ready else rows.width * _BYTES_TO_CONVERT)
            last = min(start + max(work // each_row, 1), stop, rows.held if start < rows.held else stop)
            most = work // _WORK_A_SPARE_SURVIVOR + len(job) * (job.k or 1) * _SURVIVORS_A_NEIGHBOUR
            self.cuts = np.maximum(self.cuts, self.asked.cuts())
            is_screened = card.attempt(self._screen, start, last, work, most)
            if is_screened is None:
                search.shrink(work)
                continue
            if not is_screened:
                self.processor.scan(start, last)
            elif sum(len(part.places) for part in self.waiting) > most:
                self.finish()
            start = last
        self.processor.scan(start, stop)

    def finish(self) -> None:
        if self.waiting:
            queries, places, bounds = map(np.concatenate, zip(*self.waiting, strict=True))
            alive, self.waiting = bounds >= self.cuts[queries], []
            self.finalists.add(queries[alive], places[alive])

    def _screen(self, start: int, stop: int, work: int, most: int) -> bool:
        """Keep a tile's survivors, unless they are more than `most`. If it fails, it has changed nothing."""
        job, k = self.job, self.job.k
        self.probes = self.probes or self.asked.upload()
        coarse, lower, upper, slack = self.probes
        depth = min(max((stop - start) // (_GROUPS_A_NEIGHBOUR * (k or 1)), 1), MOST_DEPTH)
        groups = -(-(stop - start) // (depth * ALIGNMENT)) * ALIGNMENT
        tile, cuts, best = (
            self.rows.tile(job, start, stop, depth * groups),
            self.rows.sent(self.cuts),
            self.best,
        )
        # A group takes every `groups`-th row, so that the similar rows of a sorted file each make a peak.
        scores = self._products(coarse, tile, start, stop).view(len(job), depth, groups)
        peaks = scores.amax(dim=1)
        if k is not None:
            leading = peaks.topk(min(_LEADERS_A_NEIGHBOUR * k, groups), sorted=False).indices
            heights, members = scores.gather(2, leading[:, None].expand(-1, depth, -1)).max(dim=1)
            owners = torch.arange(len(job), device=tile.device)[:, None].expand_as(leading)
            bounds = _sums(lower, owners.flatten(), tile, (members * groups + leading).flatten(), work)
            bounds = bounds.view_as(leading).masked_fill_(heights < LEAST, BANNED)
            best = bounds.new_full((len(job), k), BANNED) if best is None else best
            best = torch.cat((best, bounds), dim=1).topk(k, sorted=False).values
            cuts = torch.maximum(cuts, best.amin(dim=1) - slack)
        found, reaching = [], (peaks >= cuts[:, None]).nonzero()
        for first, last in spans(len(reaching), max(work // (_WORK_A_MEMBER * depth), 1)):
            queries, group = reaching[first:last].unbind(dim=1)
            pairs, members = (scores[queries, :, group] >= cuts[queries, None]).nonzero().unbind(dim=1)
            queries, lines = queries[pairs], members * groups + group[pairs]
            bounds = _sums(upper, queries, tile, lines, work)
            alive = (bounds >= cuts[queries]).nonzero()[:, 0]
            if (most := most - len(alive)) < 0:
                return False
            found.append(Survivors(*(one[alive].cpu().numpy() for one in (queries, lines + start, bounds))))
        self.cuts, self.best = cuts.cpu().numpy(), best
        self.waiting += found
        return True

    def _products(self, probes: torch.Tensor, tile: torch.Tensor, start: int, stop: int) -> torch.Tensor:
        """Queries x rows of upper bounds, which are below LEAST for the pairs that may not answer."""
        job, sent = self.job, self.rows.sent
        probes[:, job.segment.dimensions + 2] = 0 if job.banned is None else BANNED
        scores = probes.new_empty((len(job), len(tile)))
        torch.mm(probes, tile.to(probes.dtype).T, out=scores)  # With `out`, a caller's autocast has no say.
        scores[:, stop - start :] = BANNED
        if job.before is not None and (first := max(int(job.before.min()), start)) < stop:
            is_late = torch.arange(first, stop, device=tile.device) >= sent(job.before)[:, None]
            scores[:, first - start : stop - start].masked_fill_(is_late, BANNED)
        if job.excluded is not None:
            excluded = job.excluded.between(start, stop)
            scores.view(-1)[sent(excluded.owners * len(tile) + excluded.values)] = BANNED
        return scores


def _sums(
    probes: torch.Tensor, queries: torch.Tensor, tile: torch.Tensor, lines: torch.Tensor, work: int
) -> torch.Tensor:
    """The product of each (query, line) pair in float32. It is no matrix product, so no setting touches it."""
    size = max(work // (_WORK_A_TERM * tile.shape[1]), 1)
    parts = zip(queries.split(size), lines.split(size), strict=True)
    return torch.cat([probes.index_select(0, q).mul_(tile.index_select(0, x)).sum(dim=1) for q, x in parts])
