"""FAISS's and scikit-learn's classes over `VectorIndex`. scikit-learn is imported only for its own."""

from importlib import import_module
from typing import TYPE_CHECKING

from vecsearch.adapters.flat import IndexFlatIP, IndexFlatL2

if TYPE_CHECKING:
    from vecsearch.adapters.estimators import KNeighborsTransformer, NearestNeighbors

__all__ = ["IndexFlatIP", "IndexFlatL2", "KNeighborsTransformer", "NearestNeighbors"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("vecsearch.adapters.estimators"), name)


def __dir__() -> list[str]:
    return __all__
