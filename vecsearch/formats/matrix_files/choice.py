"""What the caller asked of a file, and picking one of its arrays or columns."""

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, MissingFileError
from vecsearch.runtime.parallel import Progress
from vecsearch.store.spools import Spool, empty
from vecsearch.text.streams import locate

Array: TypeAlias = npt.NDArray[Any]

_MOST_LISTED = 30


class MatrixFile(NamedTuple):
    vectors: Array
    ids: Any = None
    """Within `spilling`, they may be an `IdSpool`."""
    metric: str | None = None
    """The one that the file itself names."""


Gather: TypeAlias = Callable[[Iterable[Array], int, str | None], Array]
"""Takes the rows of a file that cannot be mapped, block by block, with their number (0 if unknown) and the file's
metric. What it returns has their shape."""


@np.errstate(over="ignore")
def joined(blocks: Iterable[Array], rows: int, metric: str | None) -> Array:
    spool, matrix, done = Spool(), np.empty((0, 0), np.float32), 0
    for block in blocks:
        if not done:
            matrix = empty(rows * block.shape[1], np.float32).reshape(rows, block.shape[1])
        if rows:
            matrix[done : done + len(block)] = block
        else:
            spool.add(block.astype(np.float32, copy=False))
        done += len(block)
    return matrix if rows else spool.array(np.float32).reshape(done, matrix.shape[1])


def listing(names: Iterable[str]) -> str:
    shown = [f"\n  {name:.300}" for name in islice(names, _MOST_LISTED + 1)]
    return "".join(shown[:_MOST_LISTED]) + "\n  ..." * (len(shown) > _MOST_LISTED)


@dataclass(frozen=True)
class Choice:
    name: str
    """The file, for messages."""
    path: str
    """Where its bytes are."""
    member: str | None = None
    """The array or column in a path such as "items.npz/train"."""
    ids: str | None = None
    """The array or column of ids. If the file has none of this name, it is another file. "" asks for no ids."""
    progress: Progress | None = None
    query_width: int | None = None
    """If the vectors are queries, the dimensions of their index."""
    gather: Gather = joined
    limit: int | None = None
    """The rows after which a reader may stop."""

    def pick(self, candidates: Collection[str], what: str, usual: str | None = None) -> str:
        """The candidate that the path names, or else the `usual` or only one."""
        wanted = self.member or usual or (next(iter(candidates)) if len(candidates) == 1 else None)
        if wanted is not None and wanted in candidates:
            return wanted
        if not candidates:
            raise InputError(f"{self.name} has no {what}")
        paths = listing(f"{self.name}/{one}" for one in candidates)
        if wanted is None:
            raise InputError(f"{self.name} has more than one {what}. Pick one by its path:{paths}")
        raise MissingFileError(f"{self.name} has no {what} named {wanted!r}. Pick one of these:{paths}")

    def need_file_of_ids(self) -> None:
        """For when the file has no column or array called `ids`."""
        if self.ids and not os.path.exists(locate(self.ids)[0]):  # noqa: PTH110 (Path.exists can raise)
            raise MissingFileError(
                f"{self.name} has no column or array {self.ids!r} for the ids, and there is no such file"
            )

    def damaged(self, how: object) -> InputError:
        return InputError(f"{self.name} is damaged, or a cut download: {str(how)[:300]}")
