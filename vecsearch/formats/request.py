"""What the caller of `load` asked for, as every reader receives it."""

from dataclasses import dataclass

from vecsearch.runtime.files import PathLike
from vecsearch.runtime.parallel import Progress


@dataclass(frozen=True)
class Request:
    """Checked keywords of `vecsearch.load`, and the name of the source for messages."""

    name: str
    limit: int | None = None
    threads: int = 1
    progress: Progress | None = None
    encoding: str = "utf-8"
    word_list: PathLike | None = None
    documents: bool = False
    allow_pickle: bool | None = False
    """None if the caller has no such keyword."""

    def wanted(self, rows: int) -> int:
        """How many of a source's `rows` to read."""
        return rows if self.limit is None else min(rows, self.limit)
