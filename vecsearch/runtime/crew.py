"""Threads that join a kernel's call without the GIL, for calls that are over before a sleeping thread could wake.

A helper is a task on the pool that runs the same kernel. It waits there for a leader to post its arguments, works
beside it, and goes back to the pool once none has come for a while. Nobody waits for a helper that has not come.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from vecsearch.runtime.arrays import Ints
from vecsearch.runtime.atomics import add, address_of, give_way, peek, swap, value_at
from vecsearch.runtime.jit import inlined
from vecsearch.runtime.parallel import pool

_ARGUMENTS, _SEATS, _INSIDE, _GONE, _SUMMONED = range(5)
_HELPING = -1
_TURNS_TO_LINGER = 2000
"""Some tenths of a millisecond, which outlasts the Python between two searches in a loop."""

_idle_boards: defaultdict[tuple[object, int], list[Ints]] = defaultdict(list)
_NO_CREW = np.zeros(_SUMMONED + 1, np.int64)


def crewed(
    work: Callable[[Any, int], None], finish: Callable[[Any], None]
) -> Callable[[Any, Ints, int], None]:
    """A kernel's body in which each thread calls `work(arguments, seat)`, and the leader, in seat 0, then `finish`."""

    def body(arguments: Any, board: Ints, seats: int) -> None:
        own = address_of(arguments)
        if seats > 0:
            board[_ARGUMENTS] = own
            swap(board, _SEATS, seats)
        seat = _await_seat(board) if seats == _HELPING else 0
        while seat >= 0:
            work(value_at(board[_ARGUMENTS] if seat else own, arguments), seat)
            swap(board, _SEATS, 0)  # Nothing is left for a latecomer.
            if not seat:
                while peek(board, _INSIDE):
                    give_way()
                return finish(arguments)
            add(board, _INSIDE, -1)
            seat = _await_seat(board)
        add(board, _GONE, 1)

    return body


@inlined
def _await_seat(board: Ints) -> int:
    """A seat in the next call, or -1 if none comes. The leader does not return while anyone is inside."""
    for _ in range(_TURNS_TO_LINGER):
        if peek(board, _SEATS) > 0:
            add(board, _INSIDE, 1)
            seat: int = add(board, _SEATS, -1)
            if seat > 0:
                return seat
            add(board, _INSIDE, -1)
        give_way()
    return -1


def lead(kernel: Callable[[Any, Ints, int], None], arguments: Any, threads: int) -> None:
    """Run a `crewed` kernel on this thread and on up to `threads` - 1 others. Its arguments always have one type."""
    if threads == 1:
        return kernel(arguments, _NO_CREW, 0)
    boards = _idle_boards[kernel, os.getpid()]
    try:
        board = boards.pop()
    except IndexError:
        board = np.zeros(_SUMMONED + 1, np.int64)
    for _ in range(threads - 1 - board.item(_SUMMONED) + board.item(_GONE)):
        with suppress(RuntimeError):  # The interpreter is shutting down: the leader works alone.
            pool().submit(kernel, _hollow(arguments), board, _HELPING)
            board[_SUMMONED] += 1
    kernel(arguments, board, threads - 1)
    boards.append(board)


def _hollow(value: Any) -> Any:
    """A value of the same type to Numba, which keeps nothing large alive."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_hollow, value))
    if isinstance(value, np.ndarray):
        empty = np.empty((0,) * value.ndim, value.dtype)
        empty.flags.writeable = value.flags.writeable
        return empty
    return value
