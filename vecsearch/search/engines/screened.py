"""`engine="screen"`: what the Numba scan would cost. Numba is loaded only if that pays."""

import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from math import inf, log
from typing import Any

import numpy as np

from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.parallel import processors
from vecsearch.search.engines.engine import NS_TO_READ_A_BYTE, Plan, Task
from vecsearch.search.engines.tiles import NS_A_MULTIPLY
from vecsearch.search.job import Job
from vecsearch.search.screen.arguments import LARGEST_K
from vecsearch.search.screen.codes import has_codes, may_turn
from vecsearch.search.screen.kernels import active_kernel, all_kernels
from vecsearch.search.screen.kernels.kernel import Kernel

_NS_TO_LOAD_NUMBA = 250e6
_FLOATS_WORTH_NUMBA = 2**28
"""So many, still unread in a file, take longer to fetch and check than Numba takes to load."""
NS_TO_START_ONE, _NS_TO_START = 15e3, 60e3
_NS_TO_ENCODE_A_FLOAT, _NS_TO_FIND_AN_AXIS = 1, 500
_SAVED_BY_AXES, _LATER_FOR_AN_EARLIER = 1 / 3, 4
"""Codes along the principal axes are built once this share of the searches to be expected would repay them."""
_NS_AN_ESTIMATE, _NS_A_COMPARISON, _NS_A_SURVIVOR = 0.1, 0.02, 60
_BYTES_A_CHUNK, _BYTES_A_QUERY, _LEAST_CHUNK = 640 * 1024, 256, 256
"""Queries' codes, and what lies beside each, are to stay in the second-level cache."""
_QUERIES_A_THREAD = 128
"""With fewer, threads share the rows."""
_ROWS_A_NEIGHBOUR = 32
"""With fewer, too many rows survive."""
_COARSE_QUERIES, _BYTES_IF_COARSE = 2, 0.6
"""A query or two cost the memory that they read, so they start with the first four bits."""
_MARGIN, _MOST_CROWDING = 0.03, 1 / 8
"""The scan breaks even with float32 at about this. Real vectors have far less."""
_SAMPLE_ROWS, _SAMPLE_QUERIES = 1024, 16


def offers(task: Task) -> Iterator[Plan]:
    if not (task.linear or task.queries.fit_table):
        return
    # Only Numba can say which kernel runs, so first see whether even the best one would pay for loading it.
    if "numba" not in sys.modules and task.total(_plan(task, all_kernels()[0])) >= task.to_beat:
        return
    if active_kernel().multiplies or task.is_shared:
        plan = _plan(task, active_kernel())
        would_win = task.total(plan) < task.to_beat < inf
        yield plan._replace(cost=inf) if would_win and _crowding(task) > _MOST_CROWDING else plan


def _plan(task: Task, kernel: Kernel) -> Plan:
    coarse = not task.is_shared and task.count <= _COARSE_QUERIES
    segment, metric = task.segment, task.request.metric
    in_cache = max(_BYTES_A_CHUNK // (task.width + _BYTES_A_QUERY), _LEAST_CHUNK)
    chunk, lines = task.sharing[:2] if task.is_shared else (in_cache, task.count)
    bytes_a_number = 4 if not kernel.multiplies else _BYTES_IF_COARSE if coarse else 1
    reading = task.rows * task.width * bytes_a_number * NS_TO_READ_A_BYTE
    products = lines * task.rows * (task.width * kernel.ns_a_multiply + _NS_AN_ESTIMATE)
    survivors = task.k * log(2 + task.rows / (task.k + 1))
    cost = reading + products + task.count * (task.rows * _NS_A_COMPARISON + survivors * _NS_A_SURVIVOR)
    floats = len(segment) * task.width
    turning = (
        floats * (_NS_TO_ENCODE_A_FLOAT + task.width * NS_A_MULTIPLY) + task.width**2 * _NS_TO_FIND_AN_AXIS
    )
    best = may_turn(segment) and (1 + _LATER_FOR_AN_EARLIER * task.earlier) * cost * _SAVED_BY_AXES > turning
    prepare = partial(_prepare, task.is_shared, coarse, best, task.threads)
    if task.k > min(task.rows // _ROWS_A_NEIGHBOUR, LARGEST_K):
        cost = inf
    setup = 0 if "vecsearch.search.screen.passes" in sys.modules else _NS_TO_LOAD_NUMBA * task.threads
    if kernel.multiplies and not has_codes(segment, metric):
        setup += floats * _NS_TO_ENCODE_A_FLOAT
    elif task.rows * task.width > _FLOATS_WORTH_NUMBA and not segment.guard.checked_all:
        setup = 0
    start = NS_TO_START_ONE if task.count == 1 else _NS_TO_START
    # A thread that waits for a processor would hold up the others.
    plan = Plan(prepare, cost, chunk, setup, start, most_threads=processors())
    if task.is_shared:  # Short spans, so that two long chunks end together.
        return plan._replace(least=task.sharing.least * 3 // 4, products=4 * lines / task.count + 1 / 4)
    at_once = partial(_single, best, task.threads) if task.count == 1 else None
    return plan._replace(spreads=True, products=1 / 4, at_once=at_once, least=_QUERIES_A_THREAD)


@cache
def _loaded(module: str) -> Any:
    return import_module(f"vecsearch.search.screen.{module}")


def _single(best: bool, threads: int, job: Job) -> Any:
    return _loaded("direct_passes").single_survivors(best, threads, job)


def _prepare(is_shared: bool, coarse: bool, best: bool, threads: int, job: Job) -> Any:
    codes = _loaded("passes").coded(job.segment, job.metric, best, threads)
    if is_shared:
        return _loaded("table_passes").TableScreen(job, codes)
    return _loaded("direct_passes").DirectScreen(job, coarse, codes)


def _crowding(task: Task) -> float:
    """The share of a sample that the codes cannot tell from a row's nearest one in it."""
    segment, metric = task.segment, task.request.metric
    if (key := ("crowding", metric.codes_tag)) not in segment.notes:
        places = np.arange(0, len(segment), -(-len(segment) // _SAMPLE_ROWS))
        rows = metric.frame(segment, task.threads).directions(segment, places)
        asking = np.arange(0, len(rows), -(-len(rows) // _SAMPLE_QUERIES))
        cosines = single_threaded_blas(np.matmul)(rows[asking], rows.T)
        cosines[np.arange(len(asking)), asking] = -2
        gaps = cosines.max(axis=1, keepdims=True) - cosines
        segment.notes[key] = (gaps < _MARGIN).mean()
    return float(segment.notes[key])
