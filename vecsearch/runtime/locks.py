"""The lock for state that outlives a call, and what keeps a forked child from hanging.

A child has only the thread that forked. What another thread held would stay held, and what it was changing would
stay half changed. So a fork waits until no other thread holds one of these locks, or is importing or compiling
for us, which takes locks inside Python and Numba.
"""

# These two take locks of their own at a fork. Handlers run newest first, so ours does its waiting before they do.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading
import time
from traceback import walk_stack
from typing import TypeAlias
from weakref import WeakSet

Lock: TypeAlias = "threading.RLock"

_LOCKING_PACKAGES = {"importlib", "numba", "llvmlite"}
_POLL_SECONDS = 0.005

_registry = threading.RLock()
_locks: WeakSet[Lock] = WeakSet()
_held_for_fork: list[Lock] = []


def new_lock() -> Lock:
    """A lock that is free in a forked child. Do not call a user's function while holding it."""
    lock = threading.RLock()
    with _registry:
        _locks.add(lock)
    return lock


def _others_are_loading() -> bool:
    """Whether another thread is inside a package that takes locks, called from this one."""
    for thread, top in sys._current_frames().items():
        packages = [str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in walk_stack(top)]
        while packages and packages[-1] != "vecsearch":
            packages.pop()
        if thread != threading.get_ident() and not _LOCKING_PACKAGES.isdisjoint(packages):
            return True
    return False


def _before_fork() -> None:
    """Take every lock, or none and try again: waiting for one while holding another could deadlock."""
    awaited = _registry
    while True:
        with awaited:  # Kept for the next attempt, or threads that take turns at it could starve the fork.
            _registry.acquire()
            _held_for_fork.append(_registry)
            for awaited in list(_locks):
                if not awaited.acquire(blocking=False):
                    break
                _held_for_fork.append(awaited)
            else:
                if not _others_are_loading():
                    return
            _after_fork()
        time.sleep(_POLL_SECONDS)


def _after_fork() -> None:
    held = _held_for_fork[::-1]
    _held_for_fork.clear()
    for lock in held:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
