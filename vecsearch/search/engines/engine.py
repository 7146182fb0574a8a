"""What the planner needs from an exact engine."""

from abc import ABC, abstractmethod

from vecsearch.search.job import Job
from vecsearch.search.ranking import Finalists


class Engine(ABC):
    """One thread's pass over a job. It hands `finalists` every pair that could reach the job's floor."""

    def __init__(self, job: Job, finalists: Finalists) -> None:
        self.job, self.finalists = job, finalists

    @abstractmethod
    def scan(self, start: int, stop: int) -> None:
        """Look at rows `start` to `stop`. Calls come in row order, but other threads take the rows between."""

    def finish(self) -> None:  # noqa: B027
        """Hand over whatever was held back."""
