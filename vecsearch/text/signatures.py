"""What a file is, by its first bytes, for the message that refuses it."""

import re

HOLDS_VECTORS = "seems to hold vectors. Pass each file of vectors with a -v of its own: -v FIRST -v SECOND"
OFFICE = "is a PDF, a workbook or an Office document. Save it as plain text, or the sheet as CSV"
ENCODER_FORMAT = "vecsearch sentence encoder"
ENCODER = (
    "is a saved sentence encoder, which holds neither vectors nor text. Use it beside the vectors that it was "
    "made from, with --encoder or SentenceEncoder.load"
)

_BINARY = {
    rb".{256}\0ustar[\0 ]": "is an archive. Unpack the tar archive, and name a file inside",
    rb"7z\xbc\xaf|Rar!\x1a": "is a 7-Zip or RAR archive. Unpack it first",
    rb"\x28\xb5\x2f\xfd": "is compressed with Zstandard. Decompress it first",
    rb"\x1f\x8b\x08|PK\x03\x04|BZh.1AY&SY|\xfd7zXZ\0": "is compressed twice. Unpack the outer layer first",
    rb"%PDF-\d\.\d[\r\n]|\xd0\xcf\x11\xe0": OFFICE,
    rb"SQLite format 3\0": "is an SQLite database. Export its content as text",
    rb"I[xHw]....\0\0": "seems to be a FAISS index, which has no words. Name its source",
    rb'....\0\0\0\0\{"': "seems to be a safetensors file. Name its folder, which must also hold the tokenizer",
    # A saved index, NumPy, fastText, a pickle, and word2vec's binary format.
    rb"\x89VECSRCH|\x93NUMPY|\xba\x16O/|\x80[\x02-\x05]|\d+ \d+\n[^ \n]+ .*[\0-\x08]": HOLDS_VECTORS,
}
_TEXT = {
    rb"\s*\Z": "is empty",
    rb"(?i)\s*<(!doctype|html|head|body|\?xml)[ >\r\n]": "seems to be an HTML page from a failed download",
    rb"version https://git-lfs": "is a Git LFS pointer. Fetch the file itself with: git lfs pull",
    rb"(\.\./)*(\.git)?/annex/objects/": "is a git-annex pointer. Fetch the file itself with: git annex get",
    rb"\xff\xfe|\xfe\xff|\0?([ -~]\0){6}": "seems to be UTF-16 text. Save it as UTF-8",
    rb"\s*[\[{]": "seems to be JSON, which is read only as one object a line, with a list of numbers in each",
}
HEAD_BYTES = 512


def is_encoder(head: bytes) -> bool:
    """A saved encoder is a zip whose first member, which is not compressed, names the format."""
    return head.startswith(b"PK\x03\x04") and f'{{"format": "{ENCODER_FORMAT}"'.encode() in head[:HEAD_BYTES]


def describe(head: bytes, *, text_too: bool = False) -> str | None:
    """What follows the file's name in a message, if it is a known kind of binary file or, with `text_too`, of text."""
    kinds = _BINARY | _TEXT if text_too else _BINARY
    return next((kinds[start] for start in kinds if re.match(start, head[:HEAD_BYTES], re.DOTALL)), None)
