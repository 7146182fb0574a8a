"""Where tasks meet Dask, which alone schedules them, moves their data and repeats what a lost worker held."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeAlias
from uuid import uuid4

from vecsearch.errors import MissingPackageError
from vecsearch.runtime.parallel import thread_count

Task: TypeAlias = Any
"""A `dask.delayed` value."""

_AT_A_SHARD = "vecsearch-shard"
"""The name of the tasks that must run where their shard is."""


@cache
def _imported(module: str) -> Any:
    """Not before an index is made, so that `from vecsearch import *` needs no Dask."""
    try:
        return import_module(module)
    except ImportError:
        raise MissingPackageError("ShardedIndex", "dask") from None


dask, arrays, distributed = (partial(_imported, name) for name in ("dask", "dask.array", "distributed"))


class Cluster:
    """The current client's workers, or else Dask's local scheduler."""

    def __init__(self) -> None:
        self._get = dask().base.get_scheduler(collections=[dask().delayed(0)])
        owner = getattr(self._get, "__self__", None)
        self._client: Any = owner if isinstance(owner, distributed().Client) else None
        if self._client is not None:
            self._client.run_on_scheduler(_forbid_stealing)

    def dealt(self, sizes: Sequence[float]) -> list[str | None]:
        """A worker for each shard, so that all threads get about as many rows."""
        threads = {} if self._client is None else self._client.nthreads()
        loads, homes = dict.fromkeys(sorted(threads), 0.0), list[str | None]([None] * len(sizes))
        for number in sorted(range(len(sizes)), key=lambda one: -sizes[one]) if loads else ():
            homes[number] = home = min(loads, key=lambda one: (loads[one] + sizes[number]) / threads[one])
            loads[home] += sizes[number]
        return homes

    def homes(self, shards: Sequence[Task]) -> list[str | None]:
        """The worker that holds each shard now, if any does."""
        holders = {} if self._client is None else self._client.who_has(distributed().futures_of(shards))
        return [min(holders.get(shard.key, ()), default=None) for shard in shards]

    def kept(self, tasks: Sequence[Task]) -> list[Task]:
        """Start tasks, whose results stay where they are made."""
        if self._client is None:
            return list(dask().persist(*tasks, scheduler=self._get))
        return list(self._client.persist(list(tasks), fifo_timeout=0))

    def started(self, one: Task) -> Callable[[], Any]:
        """Start a task. What this returns waits for its result."""
        if self._client is None:
            return partial(one.compute, scheduler=self._get)
        return self._client.compute(one, fifo_timeout=0).result  # type: ignore[no-any-return]


def task(step: str, work: Callable[..., Any], *inputs: Any, **annotations: Any) -> Task:
    """`work(*inputs)`, later. Dask looks through `inputs` for tasks, so `work` should hold all else."""
    with dask().annotate(**annotations):
        return dask().delayed(work, name=step)(*inputs, dask_key_name=f"{step}-{uuid4().hex}")


def at_home(home: str | None, work: Callable[..., Any], *inputs: Any, **annotations: Any) -> Task:
    """A task for one worker, or for any if that one is lost."""
    where = {} if home is None else {"workers": [home], "allow_other_workers": True}
    return task(_AT_A_SHARD, work, *inputs, **where, **annotations)


def array_of(step: str, work: Callable[[Any], Any], inputs: list[Task], chunks: Any, dtype: type) -> Any:
    """The Dask array whose chunks of rows are `work` of each input. Unlike `concatenate`, it keeps empty ones."""
    name, rest = f"vecsearch-{step}-{uuid4().hex}", (0,) * len(chunks[1:])
    layer = {(name, number, *rest): (work, one.key) for number, one in enumerate(inputs)}
    graph = _imported("dask.highlevelgraph").HighLevelGraph.from_collections(name, layer, inputs)
    return arrays().Array(graph, name, chunks, dtype)


def _forbid_stealing() -> None:
    """An idle worker may steal a task that allows other workers, and would fetch the whole shard for it."""
    _imported("distributed.stealing").fast_tasks.add(_AT_A_SHARD)


def own_threads(local_tasks: int | None = None) -> int:
    """In a task, its worker's threads, or this process's. With `local_tasks`, its share beside the other tasks."""
    try:
        state = distributed().get_worker().state
        threads, tasks = state.nthreads, state.executing_count
    except ValueError:
        threads, tasks = thread_count(None), local_tasks or 1
    return threads if local_tasks is None else max(threads // max(tasks, 1), 1)
