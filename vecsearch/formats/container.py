"""The file under a saved index: a directory, and aligned sections with checksums. See docs/saved-index.md."""

import json
import mmap
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple
from zlib import crc32 as small_crc32

import numpy as np

from vecsearch.arrays import Bytes
from vecsearch.errors import InputError, file_error
from vecsearch.files import PathLike, replacing
from vecsearch.parallel import Progress, run_tasks, spans, thread_count

MAGIC = b"\x89VECSRCH"
VERSION = 1
ALIGNMENT = 64

_PRELUDE = struct.Struct("<8sIIQ")
_CHECKSUM = struct.Struct("<I")
_PIECE = 2**23


class Section(NamedTuple):
    offset: int
    """From the end of the padded header."""
    size: int
    crc32: int


def checksum(data: Bytes) -> int:
    from isal.isal_zlib import crc32

    value = 0
    for start, stop in spans(len(data), _PIECE):
        value = crc32(data[start:stop].data, value)
    return value


def _padded(size: int) -> int:
    return size + -size % ALIGNMENT


def write(
    path: PathLike,
    fields: Mapping[str, Any],
    sections: Mapping[str, Bytes],
    leads: Mapping[str, int],
    progress: Progress | None,
) -> None:
    """Write `sections` so that the byte at `leads[name]`, by default the first, of each is aligned."""
    checksums = run_tasks(checksum, list(sections.values()), thread_count(None))
    places, end = {}, 0
    for (name, data), crc32 in zip(sections.items(), checksums, strict=True):
        lead = leads.get(name, 0)
        places[name] = Section(_padded(end + lead) - lead, len(data), crc32)
        end = places[name].offset + len(data)
    directory = json.dumps(
        {**fields, "sections": {name: place._asdict() for name, place in places.items()}}
    ).encode()
    body = _padded(_PRELUDE.size + len(directory) + _CHECKSUM.size)
    header = _PRELUDE.pack(MAGIC, VERSION, len(directory), body + end) + directory
    with replacing(path) as file:
        file.write((header + _CHECKSUM.pack(small_crc32(header))).ljust(body, b"\0"))
        written = 0
        for name, data in sections.items():
            file.write(bytes(places[name].offset - written))
            for start, stop in spans(len(data), _PIECE):
                file.write(data[start:stop].data)
                if progress is not None:
                    progress(places[name].offset + stop, end)
            written = places[name].offset + len(data)


class Container:
    """A mapped file with a sound header. Its sections lie inside it, and are read only when asked for."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        try:
            self.data = np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), np.uint8)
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
        if self.data[stop : self._header_end].tobytes() != _CHECKSUM.pack(small_crc32(self.data[:stop].data)):
            raise self.damaged("its header does not match its checksum")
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

    def _bytes(self, place: Section) -> Bytes:
        return self.data[self._body + place.offset :][: place.size]

    def check(self, key: str) -> None:
        """Read a section, and compare it with its checksum."""
        if checksum(self._bytes(self.sections[key])) != self.sections[key].crc32:
            raise self.damaged(f"its section {key!r} does not match its checksum")

    def verify(self) -> None:
        """Check every byte that opening the file did not."""
        run_tasks(self.check, list(self.sections), thread_count(None))
        end = self._header_end
        for key, place in self.sections.items():
            if self.data[end : self._body + place.offset].any():
                raise self.damaged(f"the padding before its section {key!r} is not zero")
            end = self._body + place.offset + place.size
