"""Telling formats apart by their content, and saying what a file is when it holds no vectors."""

import codecs
import re
from collections.abc import Iterable

from vecsearch.errors import InputError
from vecsearch.formats.assembly import quoted
from vecsearch.formats.npy import NAME_THE_LIST, WordlessError
from vecsearch.formats.records import text_rows
from vecsearch.formats.records.binary_rows import BinaryLayout
from vecsearch.formats.records.reader import Layout
from vecsearch.formats.records.text_rows import NUMBER_LIKE, TextLayout, count_dimensions, fields_of, untabled
from vecsearch.formats.request import Request
from vecsearch.text.signatures import HOLDS_VECTORS, describe
from vecsearch.text.streams import Stream

OWN_WORDS = "has its own words. --word-list (word_list= in Python) is for a matrix without them."

_SETTLE = "Remove the row if it is a header. If not, put another row first."
_HEAD_BYTES = (2**16, 2**20, 2 * text_rows.MAX_LINE_BYTES)
_LEAST_LINES = 4
_SAMPLE_LINES = 20
_HEADER = re.compile(rb"[ \t\r\n]*+(\d{1,30})[ \t]++(\d{1,30})[ \t]*+(?:\r\n?|\n|\Z)")
_SPARSE = re.compile(rb"[^ \t]++(?:[ \t]++\d++:[-+]?[\d.]++(?:[eE][-+]?\d++)?)++[ \t]*+")
_NAME = re.compile(rb"[^-+.\d]")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def choose_layout(stream: Stream, request: Request) -> Layout:
    """The layout of a word2vec, fastText .vec or GloVe file or a table, with the stream moved to its first row."""
    if stream.peek(3) == codecs.BOM_UTF8:
        stream.read(3)
    for size in _HEAD_BYTES:
        if len(head := stream.peek(size)) < size or len(head.strip().splitlines()) >= _LEAST_LINES:
            break
    header = _HEADER.match(head) if request.word_list is None else None
    body = head[header.end() if header else 0 :]
    lines = [line for line in body.splitlines() if line.strip(b" \t")]
    if len(head) == size and len(lines) > 1:
        lines.pop()
    lines = lines[:_SAMPLE_LINES]
    numeric = 2 * sum(map(_ends_in_number, lines))
    if numeric < len(lines) and (sparse := next(filter(_SPARSE.fullmatch, lines), None)):
        raise InputError(f"{request.name} has sparse index:value rows: {quoted(sparse)}. Write zeros too.")
    if header is None:
        return _headerless(stream, request, head, lines)
    rows, dimensions = map(int, header.groups())
    first = len(stream.read(header.end()).splitlines()) + 1
    if numeric <= len(lines) and _is_binary(body, lines, rows, dimensions):
        return BinaryLayout(rows, dimensions)
    if len(lines) > 1 and all(len(fields_of(line)) == dimensions for line in lines) and _is_matrix(lines):
        raise WordlessError(
            f"{request.name} is a matrix without words. Remove its first line. {NAME_THE_LIST}"
        )
    layout = TextLayout(stream, request, lines, dimensions)
    layout.format, layout.promised, layout.first_place = "word2vec text", rows, first
    return layout


def _headerless(stream: Stream, request: Request, head: bytes, raw: list[bytes]) -> Layout:
    """Text without a line of counts. `raw` are the first lines of `head` that are not blank."""
    delimiter = _delimiter(raw)
    lines = [untabled(line, delimiter) for line in raw] if delimiter else raw
    wordless, first = request.word_list is not None, 1
    dimensions = count_dimensions(lines[1:])
    if dimensions and _has_header_row(request.name, lines, dimensions):
        first = len(stream.read(head.index(raw[0]) + len(raw[0])).splitlines())
        delimiter = delimiter or ("\t" if b"\t" in raw[0] else " ")
        names, *lines = (untabled(line, delimiter) for line in raw)
        if delimiter != " " and names.rstrip().count(b"\t") > dimensions:
            raise WordlessError(f"{request.name} has two columns before its numbers. Keep only the words.")
    lines = [line for line in lines if fields_of(line)]
    dimensions = count_dimensions(lines)
    known = describe(head, text_too=not count_dimensions(lines[:1]))
    if known == HOLDS_VECTORS and wordless:
        known = OWN_WORDS.removesuffix(".")
    if known or not dimensions or not _most(map(_ends_in_number, lines)):
        stream.check()
        raise InputError(f"{request.name} {known or _why_not_vectors(head, raw)}.")
    if not _is_matrix(lines):
        if wordless and not all(field.isdigit() for line in lines for field in fields_of(line)):
            raise InputError(f"{request.name} {OWN_WORDS}")
    elif not wordless:
        raise WordlessError(
            f"{request.name} seems to be a matrix without words. {NAME_THE_LIST} "
            "If the first numbers are the words, add a header line: ROWS DIMENSIONS."
        )
    layout = TextLayout(stream, request, lines, dimensions + wordless, delimiter)
    layout.first_place = first
    return layout


def _most(votes: Iterable[object]) -> bool:
    return sum(1 if vote else -1 for vote in votes) >= 0


def _ends_in_number(line: bytes) -> bool:
    fields = fields_of(line)
    return len(fields) > 1 and bool(NUMBER_LIKE.fullmatch(fields[-1]))


def _delimiter(lines: list[bytes]) -> str:
    """The one that leaves numbers in the last two cells, or else that follows a quoted word on every line."""
    for delimiter in ";,":
        rows = (line.rstrip(b" \t;,").rsplit(delimiter.encode(), 2)[1:] for line in lines)
        if _most(
            len(row) == 2 and all(NUMBER_LIKE.fullmatch(cell.strip(b' "')) for cell in row) for row in rows
        ):
            return delimiter
    if len(lines) > 1 and all(re.match(rb'".*"[ \t]', line) for line in lines):
        return "\t" if b"\t" in lines[-1] else " "
    return ""


def _has_header_row(name: str, lines: list[bytes], dimensions: int) -> bool:
    """Whether the first line names each column, or numbers them from 0 or 1 and is unlikely to be a vector."""
    cells = list(map(bytes.strip, lines[0].strip().split(b"\t" if b"\t" in lines[0] else None)))
    names, has_word = cells[-dimensions:], len(cells) > dimensions
    if not 2 <= dimensions == len(set(names)) or len(cells) > dimensions + 2:
        return False
    if all(_NAME.match(name) and not NUMBER_LIKE.fullmatch(name) for name in names):
        return True
    whole = [re.sub(rb"\.0*$", b"", name) for name in names]
    if not any(whole == [b"%d" % (start + n) for n in range(dimensions)] for start in (0, 1)):
        return False
    is_table = text_rows.is_tabbed(lines[1:], dimensions)
    if whole != names and has_word:
        if is_table and dimensions > 2:
            raise InputError(f"{name} may start with a header row or a vector: {quoted(lines[0])}. {_SETTLE}")
        return False
    decimals = any(text_rows.is_decimal(field) for line in lines[1:] for field in fields_of(line))
    return is_table + decimals + (dimensions > 4) + (not has_word) > 1


def _is_matrix(lines: list[bytes]) -> bool:
    """Whether every line begins with a number, and these are no ids: whole, unsigned and mostly distinct."""
    firsts = [fields_of(line)[0] for line in lines]
    if not all(NUMBER_LIKE.fullmatch(field) for line in lines for field in fields_of(line)[:2]):
        return False
    return not all(map(bytes.isdigit, firsts)) or 2 * len(set(firsts)) <= len(firsts)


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


def _why_not_vectors(head: bytes, lines: list[bytes]) -> str:
    if _CONTROL.search(head) or not lines:
        return "holds binary data in no known format of vectors"
    return f"seems to be text without vectors. A row needs the word first, then numbers: {quoted(lines[-1])}"
