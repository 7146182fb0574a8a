"""`engine="ivf"`: inverted lists of the exact engine's codes, each row in two.

The image is the number of lists and a checksum that names them, their means, and each row's two homes. The lists'
codes follow from those, so they are in the segment's cache.
"""

from functools import cache, lru_cache, partial
from importlib import import_module
from math import ceil, inf
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints, aligned_empty
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import Progress, processors, run_tasks, spans
from vecsearch.search.approximate import clusters
from vecsearch.search.approximate.ladder import Look, ladders, setting_for
from vecsearch.search.approximate.proposer import NONE_DOUBTFUL, Proposed, Proposer, Route, in_chunks
from vecsearch.search.approximate.tuning import Sample, Setting, shuffled_rows
from vecsearch.search.job import Job, given_floor
from vecsearch.search.metrics import Metric
from vecsearch.search.ranking import rank
from vecsearch.search.request import How, Request
from vecsearch.search.screen.arguments import LARGEST_K, SmallInts
from vecsearch.search.screen.axes import plain_axes
from vecsearch.search.screen.codes import PLAIN, RowCodes, code_words, fill_codes
from vecsearch.search.screen.kernels import active_kernel
from vecsearch.search.screen.kernels.kernel import BLOCK
from vecsearch.store.segment import Segment, normalize

if TYPE_CHECKING:
    from vecsearch.search.approximate.visits import Layout

_TAG = "lists/"
_FIRST_LISTS, _FIRST_ROWS_A_NEIGHBOUR = 4, 6
_LISTS_FOR_EXACT = 3
"""A query that needs more than one in so many lists is answered sooner by the exact engine."""
_LEAST_ALLOWED_SHARE = 1 / 16
_ROWS_A_NEIGHBOUR = 16
"""And half as many more as there are neighbours, since the work on each grows with their number."""
_FEWEST_ROWS_A_LIST = 8
"""A segment with fewer is searched exactly, as its tiles would be mostly padding."""
_DISTANCES_A_CHUNK, _RESULTS_A_CHUNK, _MOST_A_CHUNK = 2**24, 2**19, 2048
_ASKERS_A_LIST = 1.5
"""With fewer, queries go one by one and start with the first four bits."""
_BYTES_A_THREAD, _FEWEST_ABREAST = 2**19, 512
"""With fewer queries, threads share the lists: as many threads as get so many bytes each."""
_MOST_LADDERS = 64

_building = new_lock()
_ladders = lru_cache(_MOST_LADDERS)(ladders)


@cache
def _visits() -> Any:
    return import_module("vecsearch.search.approximate.visits")


def _image(means: Floats, homes: SmallInts) -> Bytes:
    body = np.concatenate([part.ravel().view(np.uint8) for part in (means, homes)])
    return np.concatenate((np.array((len(means), crc32(body.data)), "<u4").view(np.uint8), body))


class Lists(Proposer):
    version = 2

    def __init__(self, segment: Segment, metric: Metric, image: Bytes) -> None:
        super().__init__(segment, metric, image)
        count, name = image[:8].view("<u4").tolist()
        self.count, self.tag, end = count, f"{_TAG}{name:08x}/{PLAIN}", 8 + 4 * count * segment.dimensions
        if not count or len(image) != end + 8 * len(segment):
            raise ValueError("its lists are not of these vectors")
        self.means: Floats = image[8:end].view(np.float32).reshape(count, -1)
        self.homes: SmallInts = image[end:].view(np.int32).reshape(-1, 2)
        self._layout: Layout | None = None

    @staticmethod
    def build(segment: Segment, threads: int, progress: Progress) -> Bytes:
        rows = shuffled_rows(segment)[1]
        means = clusters.trained(segment, rows, threads, lambda done, of: progress(2 * done, 3 * of))
        homes = clusters.homes_of(segment, means, threads, lambda done, of: progress(2 * of + done, 3 * of))
        return _image(means, homes)

    def extended(self, segment: Segment, kept: Ints, threads: int) -> Bytes:
        """The same clusters for a segment that has the `kept` rows of this one, and then others."""
        added = clusters.homes_of(segment.view(np.arange(len(kept), len(segment))), self.means, threads)
        return _image(self.means, np.concatenate((self.homes[kept], added)))

    def suits(self, segment: Segment) -> bool:
        """Whether another segment is large enough for lists with these clusters."""
        return len(segment) >= _FEWEST_ROWS_A_LIST * self.count

    def nbytes(self, segment: Segment) -> int:
        if not active_kernel().multiplies:
            return len(self.image)
        (rows, *_), _, centres, _ = self.layout(segment, 1)
        return sum(
            one.nbytes for one in (self.image, rows.codes, rows.places, rows.lengths, rows.biases, centres)
        )

    def encoded(self, segment: Segment, threads: int) -> Bytes:
        """Where the lists start, and then end, as int64, the place at each position as int32, and the codes."""
        with _building:
            if self.tag not in segment.cache:
                for tag in [tag for tag in segment.cache if tag.startswith(_TAG)]:
                    del segment.cache[tag]
                starts, order = clusters.by_list(self.homes, self.count)
                first, last = self._sections(len(order))
                buffer = aligned_empty(last + 4 * code_words(len(order), segment.dimensions))
                buffer[:last], places = 0, buffer[first:last].view(np.int32)
                buffer[: starts.nbytes], places[: len(order)] = starts.view(np.uint8), order
                frame, axes = self.metric.frame(segment, threads), plain_axes(segment.dimensions)
                words = buffer[last:].view(np.uint32)
                fill_codes(
                    words, lambda some: frame.directions(segment, order[some]), len(order), axes, threads
                )
                segment.check()
                buffer.flags.writeable = False
                segment.cache[self.tag] = buffer
            return segment.cache[self.tag]

    def _sections(self, positions: int) -> tuple[int, int]:
        first = -(-(self.count + 1) // 8) * 64
        return first, first + 4 * -(-positions // BLOCK) * BLOCK

    def layout(self, segment: Segment, threads: int) -> "Layout":
        if self._layout is None:
            from vecsearch.search.screen.passes import Coded, frozen, rows_of

            buffer, axes = self.encoded(segment, threads), plain_axes(segment.dimensions)
            starts, frame = (
                buffer[: 8 * (self.count + 1)].view(np.int64).copy(),
                self.metric.frame(segment, threads),
            )
            first, last = self._sections(positions := int(starts[-1]))
            codes = RowCodes(axes, buffer[first:last].view(np.int32), buffer[last:].view(np.float32))
            coded = Coded(rows_of(segment, frame, codes, positions), axes, True, {})
            centres = self.means.copy() if frame.centre is None else self.means - frame.centre
            lengths = normalize(centres, centres)
            sides = np.zeros((2, -(-self.count // BLOCK) * BLOCK), np.float32)
            # A loose cluster has a short mean, but also rows far from it. The root weighs one against the other.
            sides[0, : self.count] = np.sqrt(lengths) if segment.is_unit else lengths
            sides[1, : self.count], sides[1, self.count :] = (
                0 if frame.biases is None else -(lengths**2),
                -np.inf,
            )
            words = aligned_empty(4 * code_words(self.count, segment.dimensions)).view(np.uint32)
            fill_codes(words, centres.__getitem__, self.count, axes, threads)
            self._layout = _visits().Layout(coded, starts, frozen(words.view(np.float32)), sides)
        return self._layout

    @single_threaded_blas
    def tuned(self, segment: Segment, samples: list[Sample], target: float, threads: int) -> Setting | None:
        if not active_kernel().multiplies:
            return None
        first = self._first_breadth(segment, samples[0].request.k or 0)
        looks = [self._look(segment, sample, first, threads) for sample in samples]
        return setting_for(looks, target, first, self.count // _LISTS_FOR_EXACT)

    def _first_breadth(self, segment: Segment, k: int) -> int:
        return max(_FIRST_LISTS, ceil(_FIRST_ROWS_A_NEIGHBOUR * k * self.count / len(segment)))

    def _look(self, segment: Segment, sample: Sample, first: int, threads: int) -> Look:
        layout, only_first = self.layout(segment, threads), ladders(Setting(first), first, first)[:1]

        def look(span: tuple[int, int]) -> tuple[Floats, Ints]:
            job = Job(segment, sample.request.take(slice(*span)).for_segment(segment))
            visitor = _visits().Visitor(job, layout, False, only_first)
            is_whole = visitor.survivors(job, 1) is not None
            true, distances = sample.exact.rows.take(slice(*span)), visitor.rating.distances
            homes = self.homes[true.values]
            nearest = distances[true.owners[:, None], np.where(homes < 0, homes[:, :1], homes)].min(axis=1)
            counts = np.array([np.bincount(own, minlength=256) for own in distances])
            scores, lengths = visitor.scan.tally.best[:, visitor.scan.tally.k - 1], job.probes.lengths
            with np.errstate(all="ignore"):
                signs = np.stack((scores, scores - visitor.rating.around)) / (
                    1 if lengths is None else lengths
                )
            signs[:, ~(np.isfinite(signs).all(axis=0) & is_whole)] = -inf
            return signs.T, 1 + (counts.cumsum(axis=1) - counts)[true.owners, nearest]

        parts = spans(len(sample), min(self._chunk(sample.request.k or 0), -(-len(sample) // threads)))
        return Look(sample, *map(np.concatenate, zip(*run_tasks(look, parts, threads), strict=True)))

    def _chunk(self, k: int) -> int:
        return max(min(_DISTANCES_A_CHUNK // self.count, _RESULTS_A_CHUNK // k, _MOST_A_CHUNK), 1)

    def route(
        self, segment: Segment, request: Request, setting: Setting, tuned_k: int, how: How
    ) -> Route | None:
        count, k, allowed = len(request.queries), max(request.k or 0, tuned_k), request.filter.allowed_rows()
        is_few = allowed < max(_LEAST_ALLOWED_SHARE * len(segment), k * (_ROWS_A_NEIGHBOUR + k // 2))
        if is_few or k > LARGEST_K or not active_kernel().multiplies:
            return None
        layout, visits = self.layout(segment, how.threads), _visits()
        steps = _ladders(setting, first := self._first_breadth(segment, k), self.count // _LISTS_FOR_EXACT)
        usual = max(setting.by_score[len(setting.by_score) * 2 // 3][1] if setting.by_score else 0, first)
        worth = 1 + count * usual * layout.coded.rows.codes.nbytes // (2 * self.count * _BYTES_A_THREAD)
        threads = min(how.threads, processors(), worth)

        def one(own: Request) -> Proposed:
            job = Job(segment, own if own.k == k else own._replace(k=k), threads)
            make = partial(visits.Visitor, job, layout, True, steps)
            return _ranked(job, own, visits.by_kept_pass(job, layout.coded, make, id(steps)))

        def many(own: Request) -> Proposed:
            job = Job(segment, own._replace(k=k), threads if count < _FEWEST_ABREAST else 1)
            visitor = visits.Visitor(job, layout, len(job) * usual < _ASKERS_A_LIST * self.count, steps)
            return _ranked(job, own, visitor.survivors(job, job.threads))

        if count == 1 and how.progress is None:
            return one
        abreast = how._replace(threads=1) if count < _FEWEST_ABREAST else how
        return partial(single_threaded_blas(in_chunks), many, most=self._chunk(k), how=abreast)


def _ranked(job: Job, request: Request, pairs: tuple[Ints, Ints] | None) -> Proposed:
    if pairs is None:
        return Proposed.nothing(len(job.floor))
    hits, floor = rank([(*pairs, job.score(*pairs))], count := len(job.floor), request.k), job.floor
    doubtful = NONE_DOUBTFUL if count == 1 and floor.item() < inf else (floor == inf).nonzero()[0]
    return Proposed(hits if request.floor is None else hits.reaching(request.floor), doubtful)
