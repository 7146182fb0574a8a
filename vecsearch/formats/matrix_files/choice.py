"""What the caller asked of a file, and picking one of its arrays or columns."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy.typing as npt

from vecsearch.errors import InputError, MissingFileError
from vecsearch.runtime.parallel import Progress

Array: TypeAlias = npt.NDArray[Any]

_MOST_LISTED = 30


class MatrixFile(NamedTuple):
    vectors: Array
    ids: Any = None
    metric: str | None = None
    """The one that the file itself names."""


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

    def damaged(self, how: object) -> InputError:
        return InputError(f"{self.name} is damaged, or a cut download: {str(how)[:300]}")
