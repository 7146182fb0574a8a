"""FAISS's OpenMP threads: as many as asked for, and none left behind to hang a forked child."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import faiss


class faiss_threads:
    """Limits the OpenMP threads of FAISS calls made by this thread, and restores the setting afterwards."""

    def __init__(self, count: int = 1) -> None:
        self.count = count

    def __enter__(self) -> None:
        self.before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(self.count)

    def __exit__(self, *error: object) -> None:
        faiss.omp_set_num_threads(self.before)


@contextmanager
def openmp_team(threads: int) -> Iterator[Callable[..., Any]]:
    """A function that makes FAISS calls with `threads` OpenMP threads.

    They are led by a thread that ends with the block, since a team left behind would hang a forked child.
    """
    with ThreadPoolExecutor(1, initializer=faiss.omp_set_num_threads, initargs=(threads,)) as leader:
        yield lambda call, *arguments: leader.submit(call, *arguments).result()
