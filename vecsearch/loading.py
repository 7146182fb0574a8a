"""`vecsearch.load`: any source of vectors -> an index."""

from vecsearch import formats
from vecsearch.files import PathLike
from vecsearch.index import Index
from vecsearch.parallel import Progress


def load(
    source: PathLike | None = None,
    *,
    limit: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Index:
    """Read vectors into an index. With no source, the bundled sample."""
    return Index.from_embeddings(formats.read(source, limit=limit), threads=threads)
