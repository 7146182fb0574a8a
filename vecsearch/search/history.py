"""What a store's earlier searches say about the next: whether the scan is worth preparing, and whether it works.

Threads update these tallies without a lock. A lost update can change which engine runs, never a result.
"""

import sys

from vecsearch.search.screen.codes import COARSE, has_codes
from vecsearch.store.segment import Store

_NUMBA_COST = 250_000_000
_MOST_CREDIT = -160


def recurs(store: Store) -> bool:
    """Whether small searches have come before, so that codes for them are worth building."""
    store.tallies["small searches"] += 1
    return store.tallies["small searches"] > 1 or has_codes(store, COARSE)


def pays(store: Store, saving: float, bits: int, threads: int) -> bool:
    """Whether to scan, which saves `saving` nanoseconds but may first need Numba and the codes.

    They are prepared once the searches so far would have repaid them, or at the second search that would gain
    a millisecond: a program that asks twice will usually go on asking.
    """
    if saving <= 0:
        return False
    setup = 0 if has_codes(store, bits) else 3 * len(store) * store.dimensions
    if "vecsearch.search.screen.passes" not in sys.modules:
        setup += _NUMBA_COST * threads
    tallies = store.tallies
    tallies["forgone"] += int(saving)
    tallies["slow searches"] += saving > 1e6
    return tallies["forgone"] > setup or tallies["slow searches"] > 1


def record_outcome(store: Store, bits: int, loss: float) -> None:
    """Note what codes of this many bits let through: `loss` is -1 for nothing, and 0 where they only broke even."""
    name = f"debt of {bits} bits"
    store.tallies[name] = max(store.tallies[name] + round(8 * loss), _MOST_CREDIT)


def holds_up(store: Store, bits: int) -> bool:
    """Whether to use these codes. After more defeats than they have earned, they sit out some searches."""
    name = f"debt of {bits} bits"
    if store.tallies[name] <= 0:
        return True
    store.tallies[name] -= 1
    return False
