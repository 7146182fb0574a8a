"""FAISS's OpenMP threads: as many as asked for, and none left behind to hang a forked child."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import faiss

from vecsearch.runtime.parallel import temporarily


def on_this_thread(call: Callable[..., Any], *arguments: Any) -> None:
    """Make a FAISS call without OpenMP threads, and leave this thread's setting as it was."""
    setting = faiss.omp_set_num_threads
    temporarily(partial(setting, 1), partial(setting, faiss.omp_get_max_threads()), partial(call, *arguments))


@contextmanager
def openmp_team(threads: int) -> Iterator[Callable[..., Any]]:
    """A function that makes FAISS calls with `threads` OpenMP threads.

    They are led by a thread that ends with the block, since a team left behind would hang a forked child.
    """
    with ThreadPoolExecutor(1, initializer=faiss.omp_set_num_threads, initargs=(threads,)) as leader:
        yield lambda call, *arguments: leader.submit(call, *arguments).result()
