"""Fast, exact search and evaluation for word vectors.

Names are imported on first use, so that the command line starts without NumPy, FAISS or Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vecsearch.errors import VecsearchError as VecsearchError
    from vecsearch.index import Index as Index
    from vecsearch.index import load as load
    from vecsearch.neighbours import Neighbours as Neighbours

_HOMES = {
    "Index": "index",
    "Neighbours": "neighbours",
    "VecsearchError": "errors",
    "load": "index",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'vecsearch' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"vecsearch.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
