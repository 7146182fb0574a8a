"""How data that may lie in a file is vouched for before an answer rests on it."""

from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

from vecsearch.runtime.arrays import Ints

T = TypeVar("T")

Rows: TypeAlias = int | slice | Ints

ALL = slice(None)


class Guard:
    """Vouches for the rows of a matrix. This one is for memory, where there is nothing to check."""

    checked_all = True

    def check(self, rows: Rows | None = None) -> None:
        """Raise unless these rows are as they were saved, and the file is as it was when it was opened."""


class Deferred(Generic[T]):
    """A field of a dataclass that may be given as a function, which is called when the value is first needed."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> T:
        value: Any = None if instance is None else vars(instance)[self.name]
        if callable(value):
            value = vars(instance)[self.name] = value()
        return value  # type: ignore[no-any-return]

    def __set__(self, instance: Any, value: T | Callable[[], T]) -> None:
        vars(instance)[self.name] = value
