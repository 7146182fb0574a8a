"""The errors that bad input causes. Each is also the built-in error that a caller would expect."""

import numbers
import operator
from collections.abc import Collection
from typing import SupportsIndex


class VecsearchError(Exception):
    """Base of every error that bad input causes."""


class InputError(VecsearchError, ValueError):
    """An argument, or the content of a file, cannot be used."""


class UnknownOptionError(InputError, TypeError):
    """A call has no such keyword, or takes no such thing for it."""


class NotAPairError(InputError, TypeError):
    """A result was unpacked as FAISS's would be."""


class UnknownIdError(VecsearchError, KeyError):
    """An id has no vector."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would show the message's repr.


class UnknownWordError(UnknownIdError):
    """A word has no vector."""


class FileError(VecsearchError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError, ValueError):
    """A path, or a built-in name, leads to nothing."""


class MissingPackageError(VecsearchError, ImportError):
    """A feature needs a package that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)

    def __str__(self) -> str:
        feature, extra = self.args
        return (
            f"{feature} needs the extra vecsearch[{extra}]. "
            f'In the project\'s folder, run: pip install ".[{extra}]"'
        )


def file_error(error: OSError, path: object, action: str = "read") -> FileError:
    """Our form of the system's error about `path`."""
    kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
    return kind(f"Cannot {action} {path}: {error.strerror or error}")


def is_real(value: object) -> bool:
    """mypy takes no float for a `Real`, and would leave all that follows this test in a caller unchecked."""
    return isinstance(value, numbers.Real)


def whole_number(name: str, value: SupportsIndex, least: int = 1) -> int:
    """`value` as an int, if it is one and at least `least`."""
    try:
        number = operator.index(value)
    except TypeError:
        number = least - 1
    if number < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return number


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    """`value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value
