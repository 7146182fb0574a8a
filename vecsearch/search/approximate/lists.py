"""`engine="ivf"`: inverted lists of the exact engine's codes, each row in two.

The image is three uint32 (the number of lists, the rows that they were built on, and a checksum that names them), the
lists' means, and two homes for each of the first rows. The codes follow from those, so they are in the segment's cache.
"""

from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING
from zlib import crc32

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Mask, aligned_empty
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import Progress
from vecsearch.search.approximate import clusters
from vecsearch.search.approximate.breadths import setting_for
from vecsearch.search.approximate.proposer import Proposer, Route
from vecsearch.search.approximate.tuning import MOST_EXCLUDED, Sample, Setting, shuffled_rows
from vecsearch.search.metrics import Metric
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
_FIRST_LISTS, _FIRST_LISTS_FOR_A_FLOOR, _FIRST_ROWS_A_NEIGHBOUR = 2, 4, 4
_LEAST_ALLOWED_SHARE = 1 / 16
_ROWS_A_NEIGHBOUR = 16
"""And half as many more as there are neighbours, since the work on each grows with their number."""
_WIDENING_POWER = 0.2
"""A larger k or a filter lowers the k-th score, which widens the search by itself, but not quite enough."""
_DEEPENING_POWER = 0.5
"""Past excluded rows, no easy neighbours make up for the hard ones."""

_building = new_lock()


def _image(means: Floats, homes: SmallInts, built_on: int) -> Bytes:
    body = np.concatenate([part.ravel().view(np.uint8) for part in (means, homes)])
    return np.concatenate((np.array((len(means), built_on, crc32(body.data)), "<u4").view(np.uint8), body))


class Lists(Proposer):
    version = 2

    def __init__(self, segment: Segment, metric: Metric, image: Bytes) -> None:
        super().__init__(segment, metric, image)
        self.count, self.built_on, name = map(int, image[:12].view("<u4"))
        self.tag, end = (
            f"{_TAG}{name:08x}/{metric.codes_tag}{PLAIN}",
            12 + 4 * self.count * segment.dimensions,
        )
        self.means: Floats = image[12:end].view(np.float32).reshape(self.count, segment.dimensions)
        self.homes: SmallInts = image[end:].view(np.int32).reshape(-1, 2)
        self.covered = len(self.homes)
        if not self.count or self.covered > min(len(segment), self.built_on):
            raise ValueError("its lists are not of these vectors")
        self._layout: Layout | None = None

    @staticmethod
    def build(segment: Segment, threads: int, progress: Progress) -> Bytes:
        rows = shuffled_rows(segment)[1]
        means = clusters.trained(segment, rows, threads, lambda done, of: progress(2 * done, 3 * of))
        homes = clusters.homes_of(segment, means, threads, lambda done, of: progress(2 * of + done, 3 * of))
        return _image(means, homes, len(segment))

    def without(self, removed: Mask | None) -> Bytes:
        """The image for a segment in which the rows that are not removed have moved up."""
        homes = self.homes if removed is None else self.homes[~removed[: self.covered]]
        return _image(self.means, homes, self.built_on)

    def nbytes(self, segment: Segment) -> int:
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
            from vecsearch.search.approximate.visits import Layout
            from vecsearch.search.screen.passes import Coded, frozen, rows_of

            buffer, axes = self.encoded(segment, threads), plain_axes(segment.dimensions)
            starts = buffer[: 8 * (self.count + 1)].view(np.int64).copy()
            frame = self.metric.frame(segment, threads)
            first, last = self._sections(positions := int(starts[-1]))
            codes = RowCodes(axes, buffer[first:last].view(np.int32), buffer[last:].view(np.float32))
            coded = Coded(rows_of(segment, frame, codes, positions), axes, True, {})
            centres = self.means.copy() if frame.centre is None else self.means - frame.centre
            lengths = normalize(centres, centres)
            sides = np.zeros((2, -(-self.count // BLOCK) * BLOCK), np.float32)
            # A loose cluster has a short mean, but also rows far from it. The root weighs one against the other.
            sides[0, : self.count] = np.sqrt(lengths) if segment.is_unit else lengths
            sides[1, : self.count] = 0 if frame.biases is None else -(lengths**2)
            sides[1, self.count :] = -np.inf
            words = aligned_empty(4 * code_words(self.count, segment.dimensions)).view(np.uint32)
            fill_codes(words, centres.__getitem__, self.count, axes, threads)
            self._layout = Layout(coded, starts, frozen(words.view(np.float32)), sides)
        return self._layout

    @staticmethod
    def can_run() -> bool:
        return active_kernel().multiplies

    def tuned(self, segment: Segment, samples: list[Sample], target: float, threads: int) -> Setting | None:
        from vecsearch.search.approximate.visits import first_look

        layout = self.layout(segment, threads)
        first = max(_FIRST_LISTS, self._fewest_lists(samples[0].request.k or 0))
        looks = [first_look(segment, layout, self.homes, sample, first, threads) for sample in samples]
        return setting_for(looks, target, first, max(layout.most_lists, first))

    def _fewest_lists(self, k: int) -> int:
        return ceil(_FIRST_ROWS_A_NEIGHBOUR * k * self.count / self.built_on)

    def route(
        self, segment: Segment, request: Request, setting: Setting, tuned_k: int, how: How
    ) -> Route | None:
        k, allowed = max(request.k or 0, tuned_k), request.filter.allowed_rows()
        excluded = request.filter.excluded
        # A query's excluded rows may be its nearest. Tuning has met a few.
        depth = k + (0 if excluded is None else max(excluded.longest - MOST_EXCLUDED, 0))
        is_few = allowed < max(_LEAST_ALLOWED_SHARE * self.built_on, depth * (_ROWS_A_NEIGHBOUR + depth // 2))
        if is_few or k > LARGEST_K or not self.can_run():
            return None
        first = max(
            setting.breadth,
            self._fewest_lists(depth),
            0 if request.floor is None else _FIRST_LISTS_FOR_A_FLOOR,
        )
        setting = setting if first == setting.breadth else replace(setting, breadth=first)
        widening = (k / tuned_k * self.built_on / allowed) ** _WIDENING_POWER
        widening *= (depth / k) ** _DEEPENING_POWER
        return self.layout(segment, how.threads).route(
            segment, len(request.queries), k, setting, widening, how
        )
