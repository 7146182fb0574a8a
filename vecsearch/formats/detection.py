"""Telling formats apart by their content, and saying what a file is when it holds no vectors."""

import codecs
import re
from typing import Any

from vecsearch.errors import InputError
from vecsearch.formats.assembly import quoted
from vecsearch.formats.binary import BinaryLayout
from vecsearch.formats.records import Layout
from vecsearch.formats.request import Request
from vecsearch.formats.streams import Stream
from vecsearch.formats.text import (
    MAX_LINE_BYTES,
    NUMBER_LIKE,
    TextLayout,
    count_dimensions,
    fields_of,
    is_decimal,
)

_SAMPLE_LINES = 20
_BLANK_LINES = re.compile(rb"(?:[ \t]*+(?:\r\n?|\n))*+")
_HEADER = re.compile(rb"[ \t]*+(\d{1,30})[ \t]++(\d{1,30})[ \t]*+(?:\r\n?|\n|\Z)")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")

_TAR = rb"(?s).{256}\x00ustar[\x00 ]"
_NOT_VECTORS = {
    rb"\s*\Z": "is empty",
    rb"(?i)\s*<(!doctype|html|head|body|\?xml)[ >\r\n]": "seems to be an HTML page from a failed download",
    rb"version https://git-lfs": "is a Git LFS pointer. Fetch the file itself with: git lfs pull",
    rb"(\.\./)*(\.git)?/annex/objects/": "is a git-annex pointer. Fetch the file itself with: git annex get",
    rb"\xff\xfe|\xfe\xff|\x00?([ -~]\x00){6}": "seems to be UTF-16 text. Save it as UTF-8",
    _TAR: "is a tar archive. Unpack it, and name the file of vectors",
    rb"\x28\xb5\x2f\xfd": "is compressed with Zstandard. Decompress it first",
    rb"7z\xbc\xaf|Rar!\x1a": "is a 7-Zip or RAR archive. Unpack it first",
    rb"\x1f\x8b\x08|PK\x03\x04": "is compressed twice. Unpack the outer layer first",
    rb"(?s)I[xHw]....\x00\x00": "seems to be a FAISS index, which has no words. Name its source",
    rb"SQLite format 3": "is an SQLite database. Export its vectors in word2vec format",
    rb"(?s).{8}\{\"": "seems to be a safetensors file. Name its folder, which must also hold the tokenizer",
    rb"\s*[\[{]": "seems to be JSON, which is not a format for vectors here",
}


def choose_layout(stream: Stream, request: Request) -> Layout[Any]:
    """The layout of a word2vec, fastText .vec or GloVe file, with the stream moved to its first row."""
    if stream.peek(3) == codecs.BOM_UTF8:
        stream.read(3)
    size = 2**16
    while (
        len(head := stream.peek(size)) == size
        and len(head.strip().splitlines()) < 4
        and size < MAX_LINE_BYTES
    ):
        size *= 4
    start = next(_BLANK_LINES.finditer(head)).end()
    header = _HEADER.match(head, start)
    body = head[header.end() if header else start :]
    lines = [line for line in body.splitlines() if line.strip(b" \t")]
    if len(head) == size and len(lines) > 1:
        lines.pop()
    lines = lines[:_SAMPLE_LINES]
    numeric = 2 * sum(
        len(fields) > 1 and bool(NUMBER_LIKE.fullmatch(fields[-1])) for fields in map(fields_of, lines)
    )

    if header is None:
        dimensions = count_dimensions(lines)
        starts_well = count_dimensions(lines[:1]) and not re.match(_TAR, head)
        known = None if starts_well else _recognize(head)
        if known or not dimensions or numeric < len(lines):
            stream.check()
            raise InputError(f"{request.name} {known or _describe(head, lines)}.")
        if len(lines) > 3 and all(is_decimal(fields_of(line)[0]) for line in lines):
            raise InputError(
                f"{request.name} seems to be a matrix without words. Put its word before each row. "
                "If the first numbers are the words, add a header line: ROWS DIMENSIONS."
            )
        return TextLayout(stream, request, None, dimensions, lines, first=1)
    rows, dimensions = map(int, header.groups())
    first = len(stream.read(header.end()).splitlines()) + 1
    if numeric <= len(lines) and _is_binary(body, lines, rows, dimensions):
        return BinaryLayout(stream, rows, dimensions)
    return TextLayout(stream, request, rows, dimensions, lines, first)


def _is_binary(body: bytes, lines: list[bytes], rows: int, dimensions: int) -> bool:
    """For rows that do not end in numbers: whether they are binary, or faulty text."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(body)
    except UnicodeError:
        return True
    if _CONTROL.search(body):
        return True
    # Floats can be all letters: 0.9 is "fff?".
    if not any(NUMBER_LIKE.fullmatch(field) for line in lines for field in fields_of(line)[1:]):
        return True
    all_here = 0 < 4 * rows * dimensions <= len(body)
    return all_here and bool(re.fullmatch(rb"(?s)(?:[^ ]*+ .{%d}){%d}\n?" % (4 * dimensions, rows), body))


def _recognize(head: bytes) -> str | None:
    return next((kind for pattern, kind in _NOT_VECTORS.items() if re.match(pattern, head)), None)


def _describe(head: bytes, lines: list[bytes]) -> str:
    if _CONTROL.search(head) or not lines:
        return "holds binary data in no known format of vectors"
    if any(line.count(b",") > 1 or line.count(b";") > 1 for line in lines):
        return f"begins with {quoted(lines[0])}. A word and its numbers must be separated by spaces or tabs"
    return f"seems to be text without vectors. Lines need a word and its numbers, unlike {quoted(lines[0])}"
