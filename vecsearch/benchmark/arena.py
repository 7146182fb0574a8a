"""What the tasks on words share."""

from collections.abc import Callable
from typing import Any

from vecsearch.benchmark.contests import Contest
from vecsearch.index.words import Index, contents, threads_for


class Arena:
    """An index, and its peers over the same rows. Each contestant gets about `budget` seconds a job."""

    def __init__(self, index: Index, budget: float = 1.0) -> None:
        self.index, self.budget, self.threads = index, budget, threads_for(index, None)
        self.embeddings = contents(index)
        self.names, self.unit = self.embeddings.names, self.embeddings.store.unit

    def contest(self, job: str, items: int, unit: str, judge: Callable[[Any, Any], float]) -> Contest:
        return Contest(job, items, unit, judge, self.budget, self.threads)
