"""The file under a saved index: a directory, and aligned sections with checksums.

Numbers are little-endian. Every checksum is the CRC-32 of zlib.

    offset   bytes
    0        8       MAGIC
    8        4       the format version
    12       4       the directory's size, D
    16       8       the file's size
    24       D       the directory, as JSON
    24 + D   4       the checksum of all the bytes before it

The body starts at the next multiple of 64, and holds the sections in the directory's order. All padding is zero. The
directory's `sections` maps each name to its `offset` from the start of the body, its `size` and its `crc32`. A section
starts at a multiple of 64, except `vectors`, which starts 19 bytes past one so that its floats do.

An optional section `checks/vectors` or `checks/subwords` holds uint32s: the checksum of that section up to its first
float, then up to the end of each part. A part is as many rows as fit 4,096 bytes, and at least one, and is checked
when it is first read. Without this, a section is checked whole.

Readers ignore keys and sections that they do not know. The version rises only for a change that older readers would
misread. saved.py and saved_items.py list the keys and sections of versions 1 and 2.
"""

import json
import mmap
import os
import struct
import weakref
from collections.abc import Callable, Mapping
from itertools import accumulate, islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from vecsearch.errors import InputError, file_error
from vecsearch.runtime.arrays import Bytes, Ints
from vecsearch.runtime.checking import Guard, Rows
from vecsearch.runtime.parallel import Progress, run_tasks, spans, thread_count
from vecsearch.store.spools import empty

try:
    from isal.isal_zlib import crc32
except ImportError:  # It has no wheel for Windows on Arm.
    from zlib import crc32

MAGIC = b"\x89VECSRCH"
VERSION = 2
"""The newest that can be read. Only a file with a metric needs it, so that earlier releases open the others."""
ALIGNMENT = 64
HEADER_ROOM = 4096
"""What a writer leaves free at the start of a file, if it puts the first section in its place before `write`."""

_PRELUDE = struct.Struct("<8sIIQ")
_CHECKSUM = struct.Struct("<I")
_PIECE = 2**23
_PART_BYTES = 4096
_PARTS_AT_ONCE = 2**16
_FETCHED_BYTES = 2**17
"""Linux may fetch no more than this of one run."""
_CAN_ADVISE = hasattr(mmap, "MADV_RANDOM")
CHECKS = "checks/"


class Section(NamedTuple):
    offset: int
    """From the end of the padded header."""
    size: int
    crc32: int


def checksum(data: Bytes | memoryview, start: int = 0) -> int:
    for first in range(0, len(data), _PIECE):
        start = crc32(data[first : first + _PIECE], start)
    return start


def running_checksums(matrix: Bytes, lead: int, row_bytes: int) -> Bytes:
    """The checksum of a section's first `lead` bytes, and of all up to the end of each part after them.

    Any run of parts can then be checked in one call, from the value before it to the value after it.
    """
    data, size = matrix.data, _part_rows(row_bytes) * row_bytes
    parts = (data[start : start + size] for start in range(lead, len(data), size))
    sums = accumulate(parts, lambda before, part: crc32(part, before), initial=crc32(data[:lead]))
    kept = empty(1 + -(-(len(data) - lead) // size), "<u4")
    for start, stop in spans(len(kept), _PARTS_AT_ONCE):
        kept[start:stop] = np.fromiter(islice(sums, stop - start), "<u4")
    return kept.view(np.uint8)


def _part_rows(row_bytes: int) -> int:
    return max(_PART_BYTES // row_bytes, 1)


def _padded(size: int) -> int:
    return size + -size % ALIGNMENT


def offset_after(end: int, lead: int) -> int:
    return _padded(end + lead) - lead


def write(
    file: BinaryIO,
    fields: Mapping[str, Any],
    sections: Mapping[str, Bytes],
    leads: Mapping[str, int],
    progress: Progress | None,
    placed: str | None = None,
) -> None:
    """Write `sections` so that the byte at `leads[name]`, by default the first, of each is aligned.

    The section `placed` is in the file already, as the first of a body that starts at `HEADER_ROOM`.
    """

    def summed(name: str) -> int:
        running = sections.get(CHECKS + name)
        return checksum(sections[name]) if running is None else int(running.view("<u4")[-1])

    names = sorted(sections, key=lambda name: name != placed)
    places, end = {}, 0
    for name, value in zip(names, run_tasks(summed, names, thread_count(None)), strict=True):
        places[name] = Section(offset_after(end, leads.get(name, 0)), len(sections[name]), value)
        end = places[name].offset + places[name].size
    directory = json.dumps(
        {**fields, "sections": {name: place._asdict() for name, place in places.items()}}
    ).encode()
    if placed is not None:
        directory = directory.ljust(HEADER_ROOM - _PRELUDE.size - _CHECKSUM.size)
        file.seek(0)
    body = _padded(_PRELUDE.size + len(directory) + _CHECKSUM.size)
    assert placed is None or body == HEADER_ROOM
    header = (
        _PRELUDE.pack(MAGIC, VERSION if "metric" in fields else 1, len(directory), body + end) + directory
    )
    file.write((header + _CHECKSUM.pack(crc32(header))).ljust(body, b"\0"))
    written = 0
    for name, (offset, size, _) in places.items():
        file.write(bytes(offset - written))
        written = offset + size
        if name == placed:
            file.seek(body + written)
            continue
        for start, stop in spans(size, _PIECE):
            file.write(sections[name][start:stop].data)
            if progress is not None:
                progress(offset + stop, end)


class Container:
    """A mapped file with a sound header. Its sections lie inside it, and are read and checked when asked for."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        try:
            self._descriptor = os.dup(descriptor)
            weakref.finalize(self, os.close, self._descriptor)
            self._stamp, self._changed = self._stamp_now(), False
            self._map = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
            self.data = np.frombuffer(self._map, np.uint8)
        except OSError as error:
            raise file_error(error, name, "map") from None
        if len(self.data) < _PRELUDE.size:
            raise self.damaged("it is cut short, inside its header")
        _, version, length, size = _PRELUDE.unpack_from(self.data.data)
        if version > VERSION:
            raise InputError(
                f"{name} is a saved index of version {version}, and this release reads up to {VERSION}. "
                "Upgrade vecsearch."
            )
        if len(self.data) != size:
            cut = "it is cut short: " * (len(self.data) < size)
            raise self.damaged(f"{cut}it has {len(self.data):,} bytes where {size:,} are expected")
        stop = _PRELUDE.size + length
        self._header_end = stop + _CHECKSUM.size
        if self.data[stop : self._header_end].tobytes() != _CHECKSUM.pack(crc32(self.data[:stop].data)):
            raise self.damaged("its header does not match its checksum")
        self._header = self.data[: self._header_end].tobytes()
        self._body = end = _padded(self._header_end)
        try:
            self.fields: dict[str, Any] = json.loads(self.data[_PRELUDE.size : stop].tobytes())
            listed = self.fields.pop("sections").items()
            self.sections = {
                key: Section(*(place[part] for part in Section._fields)) for key, place in listed
            }
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise self.damaged("its directory cannot be read") from None
        for key, place in self.sections.items():
            if (
                any(type(number) is not int or number < 0 for number in place)
                or self._body + place.offset < end
            ):
                raise self.damaged(f"its section {key!r} is out of place")
            end = self._body + place.offset + place.size
        if end != size:
            raise self.damaged("its sections do not fill it")

    def damaged(self, how: str) -> InputError:
        return InputError(
            f"{self.name} is a damaged saved index: {how}. Copy it again, or build it from its source."
        )

    def section(self, key: str, size: int | None = None, lead: int = 0) -> Bytes:
        """A section, unread. It must have `size` bytes, if that is given, and be aligned at byte `lead`."""
        place = self.sections.get(key)
        if place is None or size not in (None, place.size) or (place.offset + lead) % ALIGNMENT:
            raise self.damaged(f"its section {key!r} is missing, misplaced or of the wrong size")
        return self._bytes(place)

    def scattered(self, key: str) -> Bytes:
        """A section in a second map, for rows here and there. The first would read up to megabytes around each."""
        if not _CAN_ADVISE:
            return self._bytes(self.sections[key])
        try:
            second = mmap.mmap(self._descriptor, len(self.data), access=mmap.ACCESS_READ)
            second.madvise(mmap.MADV_RANDOM)
        except OSError as error:
            raise file_error(error, self.name, "map") from None
        offset, size, _ = self.sections[key]
        return np.frombuffer(second, np.uint8)[self._body + offset :][:size]

    def fetch(self, key: str, starts: Ints, stops: Ints) -> None:
        """Have the disk start on all these runs of a section's bytes, so that it is not asked for one after another."""
        if _CAN_ADVISE:
            first = self._body + self.sections[key].offset
            pages = (first + starts) // mmap.PAGESIZE * mmap.PAGESIZE
            for page, size in zip(pages.tolist(), (first + stops - pages).tolist(), strict=True):
                self._map.madvise(mmap.MADV_WILLNEED, page, size)

    def number(self, key: str, least: int, most: int, default: int | None = None) -> int:
        value = default if self.fields.get(key) is None else self.fields[key]
        if type(value) is not int or not least <= value <= most:
            raise self.damaged(f"its directory has no valid {key!r}")
        return value

    def deferred(self, key: str, kind: type, count: int) -> Callable[[], Any]:
        """A function that gives a checked copy of an array."""
        self.section(key, count * np.dtype(kind).itemsize)
        return lambda: self.checked(key, copy=True).view(kind)

    def _bytes(self, place: Section) -> Bytes:
        return self.data[self._body + place.offset :][: place.size]

    def _stamp_now(self) -> tuple[int, int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def confirm_unchanged(self) -> None:
        """Raise, from now on, if the file was written to since it was opened. A mere `touch` or rename does no harm."""
        stamp = self._stamp_now()
        # Reading past the end of a shortened file would kill the process. The header shows what a coarse clock hides.
        if stamp[0] != len(self.data) or self.data[: self._header_end].tobytes() != self._header:
            self._changed = True
        elif stamp != self._stamp and not self._changed:
            self._changed = not all(
                self._is_sound(key, self._bytes(place)) for key, place in self.sections.items()
            )
            self._stamp = stamp
        if self._changed:
            raise InputError(f"{self.name} was written over while it was open. Load it again.")

    def _is_sound(self, key: str, data: Bytes) -> bool:
        return checksum(data) == self.sections[key].crc32

    def mismatch(self, key: str) -> InputError:
        self.confirm_unchanged()
        return self.damaged(f"its section {key!r} does not match its checksum")

    def checked(self, key: str, copy: bool = False) -> Bytes:
        """A section that matches its checksum. A copy stays so, whatever then happens to the file."""
        self.confirm_unchanged()
        data = self._bytes(self.sections[key])
        if not self._is_sound(key, data := data.copy() if copy else data):
            raise self.mismatch(key)
        return data

    def verify(self) -> None:
        """Check every byte that opening the file did not."""
        run_tasks(self.checked, list(self.sections), thread_count(None))
        end = self._header_end
        for key, place in self.sections.items():
            if self.data[end : self._body + place.offset].any():
                raise self.damaged(f"the padding before its section {key!r} is not zero")
            end = self._body + place.offset + place.size


class SectionGuard(Guard):
    """Checks a section's rows a part at a time, each part once. Without running checksums, it is all one part."""

    def __init__(
        self,
        file: Container,
        key: str,
        rows: int,
        row_bytes: int,
        lead: int = 0,
        scattered: Bytes | None = None,
    ) -> None:
        """`scattered` is the section in the map through which single rows are read, if that is another."""
        self._file, self._key, self._rows, self.checked_all = file, key, rows, False
        section = file.section(key, lead + rows * row_bytes, lead)
        self._part_rows = _part_rows(row_bytes) if CHECKS + key in file.sections else max(rows, 1)
        self._unchecked = np.ones(-(-rows // self._part_rows), np.bool_)
        self._data, self._part_bytes = section[lead:].data, self._part_rows * row_bytes
        self._scattered, self._lead = self._data if scattered is None else scattered[lead:].data, lead
        if CHECKS + key in file.sections:  # Damage to these can only raise an alarm, so they need no check.
            self._sums = file.section(CHECKS + key, 4 * len(self._unchecked) + 4).view(np.uint32).data
        else:
            self._sums = np.array((crc32(section[:lead].data), file.sections[key].crc32)).data

    def check(self, rows: Rows | None = None) -> None:
        self._file.confirm_unchanged()
        if self.checked_all or rows is None:
            return
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self._rows)
            first = start // self._part_rows
            # `nonzero` counts and then collects, and returns garbage if another thread writes in between.
            parts = first + self._unchecked[first : -(-stop // self._part_rows)].copy().nonzero()[0]
        else:
            parts = np.ravel(rows) % self._rows // self._part_rows
            parts = np.sort(parts[self._unchecked[parts]])
        if not len(parts):
            return
        ends = np.flatnonzero(np.diff(parts) > 1)
        starts, stops = parts[np.append(0, ends + 1)], parts[np.append(ends, -1)] + 1
        if not isinstance(rows, slice):
            self._file.fetch(self._key, *(self._lead + one * self._part_bytes for one in (starts, stops)))
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            is_short = not isinstance(rows, slice) and (stop - start) * self._part_bytes <= _FETCHED_BYTES
            run = (self._scattered if is_short else self._data)[
                start * self._part_bytes : stop * self._part_bytes
            ]
            if checksum(run, self._sums[start]) != self._sums[stop]:
                raise self._file.mismatch(self._key)
        self._unchecked[parts] = False
        self.checked_all = not self._unchecked.any()
