"""`vecsearch.load`: any source of vectors -> an index."""

import codecs

from vecsearch.errors import InputError, whole_number
from vecsearch.formats import sources
from vecsearch.formats.request import Request
from vecsearch.index.inputs import as_path
from vecsearch.index.words import Index, index_of
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.parallel import Progress, thread_count


def load(
    source: PathLike | None = None,
    *,
    limit: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    encoding: str = "utf-8",
    word_list: PathLike | None = None,
    documents: bool = False,
    allow_pickle: bool = False,
) -> Index:
    """Read vectors into an index. With no source, the bundled sample.

    `source` is a file (see docs/formats.md), a model's folder, "gensim:NAME" or "hf:OWNER/NAME".
    Only those two kinds of name use the network.

    `limit` reads only the first rows. `threads` serves the reading, and is the index's default afterwards.
    `encoding` is that of the words. `word_list` names the rows of a bare matrix. `documents` picks the
    document vectors of a Doc2Vec model. gensim's own files need `allow_pickle`: loading them runs code.
    """
    name = None if source is None else as_path("source", source)
    request = Request(
        name or "sample",
        None if limit is None else whole_number("limit", limit),
        thread_count(threads),
        progress,
        _word_encoding(encoding),
        None if word_list is None else as_path("word_list", word_list),
        documents,
        allow_pickle,
    )
    return index_of(sources.read(name, request), threads=threads)


def _word_encoding(encoding: str) -> str:
    """The codec's own name, followed by ":replace" if that was given."""
    name = str(encoding).removesuffix(":replace")
    replace = str(encoding).removeprefix(name)
    try:
        if b"a 0.5\n".decode(name) == "a 0.5\n":
            return codecs.lookup(name).name + replace
    except (LookupError, ValueError):
        pass
    raise InputError(
        f"The encoding of vectors must extend ASCII, as utf-8 and cp1252 do, but {encoding!r} does not"
    )
