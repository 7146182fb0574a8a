"""Adding and removing: threads, forks, approximate indexes, and what a long run of changes costs."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from vecsearch import Index, InputError, VectorIndex
from vecsearch.index import changes
from vecsearch.store.segment import Segment


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as threads:
        yield threads
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("has_words", [False, True], ids=["VectorIndex", "Index"])
def test_a_search_sees_one_state_while_threads_write(pool, has_words):
    """Each change is a whole pair, and an item's name is its score."""
    index = Index(["1", "-1"], [[1], [-1]]) if has_words else VectorIndex([[1], [-1]], "dot", ["1", "-1"])

    def write(first):
        for n in range(first, 300, 2):
            names, vectors = [str(n), str(-n)], [[n], [-n]]
            index.add(*((names, vectors) if has_words else (vectors, names)))
            if n >= 10 and n % 3:
                index.remove([str(n - 8), str(8 - n)])

    def read():
        found = index.search([1], 1000, **({"metric": "dot"} if has_words else {}))
        numbers = list(map(int, found.words[0] if has_words else found.ids[0]))
        assert numbers == found.scores[0].tolist() == [-n for n in numbers[::-1]]
        return {n for n in numbers if n > 1}

    def keep_reading():
        while not all(writer.done() for writer in writers):
            read()

    writers = [pool.submit(write, first) for first in (2, 3)]
    for task in [*writers, pool.submit(keep_reading), pool.submit(keep_reading)]:
        task.result()
    assert read() == set(range(2, 300)) - {n - 8 for n in range(10, 300) if n % 3}


@pytest.mark.parametrize("rows", [(1, 1), (0, 1), (0, 0)], ids=str)
def test_of_two_first_widths_one_wins(pool, monkeypatch, rows):
    index, both, copy = VectorIndex(), threading.Barrier(2), Segment.from_vectors

    def copy_together(matrix, *arguments, **options):
        if matrix.dtype == np.float32:
            both.wait(10)
        return copy(matrix, *arguments, **options)

    monkeypatch.setattr(Segment, "from_vectors", copy_together)
    errors = [task.exception() for task in [pool.submit(index.add, normal(rows[n], 3 + n)) for n in (0, 1)]]
    winner = errors.index(None)
    assert isinstance(errors[1 - winner], InputError)
    assert (len(index), index.dimensions) == (rows[winner], 3 + winner)


def test_the_first_vectors_never_show_without_their_width(monkeypatch):
    index, add = VectorIndex(), changes.Ledger.add

    def add_and_search(*arguments):
        add(*arguments)
        index.search(np.ones(2))

    monkeypatch.setattr(changes.Ledger, "add", add_and_search)
    with pytest.raises(InputError, match="the index has 3"):
        index.add(np.ones(3))


FORKING = """
import os, signal, sys, threading, time
import vecsearch

index = vecsearch.VectorIndex([[0], [0]], "dot")

def write():
    while True:
        first = index.add([[1], [-1]])
        index.search([1])
        index.remove(first)

threading.Thread(target=write, daemon=True).start()
sys.setswitchinterval(1e-5)
for _ in range(15):
    time.sleep(0.002)
    if not os.fork():
        signal.alarm(30)
        index.add([5])
        os._exit(index.search([1]).scores[0].tolist() not in ([5, 0, 0], [5, 1, 0, 0, -1]))
    assert os.wait()[1] == 0
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork") or sys.platform != "linux", reason="needs fork")
def test_a_child_that_is_forked_amid_changes_goes_on_from_a_whole_one():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr


def test_an_emptied_index_keeps_its_width_and_never_counts_an_id_twice(tmp_path):
    index = VectorIndex(np.eye(3), "l2")
    index.remove(index.ids)
    index.save(tmp_path / "empty")
    for one in index, VectorIndex.load(tmp_path / "empty"), VectorIndex.load(tmp_path / "empty", "cosine"):
        assert one.search(np.eye(3)).ids.shape == (3, 0) and not one.duplicates(1).groups
        with pytest.raises(InputError, match="the index has 3"):
            one.add([1, 2])
        one.add([1, 2, 3], "name")
        with pytest.raises(InputError, match="need ids too"):
            one.add([1, 2, 3])
        one.remove("name")
        assert one.add(np.eye(3)).tolist() == one.search(np.eye(3), 1).ids.ravel().tolist() == [3, 4, 5]


def test_default_ids_end_at_the_largest_int64():
    index = VectorIndex([[1]], ids=[2**63 - 2])
    assert index.add([1]).tolist() == [2**63 - 1]
    with pytest.raises(InputError, match="largest int64"):
        index.add([1])


@pytest.mark.parametrize("kind", ["ivf", "hnsw"])
def test_an_approximate_index_stays_right_or_is_refused(kind, tmp_path, caplog):
    vectors, path = normal(2400, 8), tmp_path / "saved"
    index = VectorIndex(vectors[:2000])
    index.build_approximate(kind, 0.9)
    index.remove(index.add(vectors[0]))
    index.save(path)
    index = VectorIndex.load(path)
    index.add(vectors[2000:], range(3000, 3400))
    for gone in range(0, 2000, 3), range(1, 2000, 3), range(3000, 3400, 2):
        index.remove(gone)
        exact, found = (index.search(vectors[1900:2100], engine=engine) for engine in ("auto", kind))
        assert np.isin(found.ids, index.ids).all()
        assert (found.scores >= exact.scores[:, -1:]).mean() > 0.9
        assert (found.ids[101::2, 0] == np.arange(3001, 3100, 2)).all()
    index.save(tmp_path / "changed")
    assert ("The hnsw index is dropped" in caplog.text) == (kind == "hnsw")
    index.remove(index.ids)
    index.add(vectors)
    for one in index, VectorIndex.load(path, "dot"):
        with pytest.raises(InputError, match=kind):
            one.search(vectors[0], engine=kind)


IDS = {"default": None, "integer": lambda n: n * 7919 % 1_000_003, "string": str}


@pytest.mark.parametrize("kind", IDS)
def test_single_changes_copy_no_more_rows_in_a_larger_index(kind, monkeypatch):
    copied, joined, name = [], Segment.joined, IDS[kind]
    monkeypatch.setattr(changes, "_MOST_WAITING_ROWS", 64)
    monkeypatch.setattr(Segment, "joined", lambda parts: copied.append(sum(map(len, parts))) or joined(parts))
    for size in 5_000, 50_000:
        index = VectorIndex(normal(size, 2), ids=name and list(map(name, range(size))))
        copied.clear()
        for n in range(800):
            index.add([1, n], name and name(size + n))
            index.remove((name or int)(n))
        assert len(index.ids) == size and 800 <= sum(copied) < 800 * 10


@pytest.mark.parametrize("change", ["replacing", "removing"])
def test_changes_that_nobody_reads_do_not_pile_up(change, monkeypatch):
    monkeypatch.setattr(changes, "_MOST_WAITING_ROWS", 32)
    index, vector = VectorIndex(normal(5000, 2)), np.ones(2)
    for n in range(1000):
        index.remove(n if change == "removing" else 7)
        if change == "replacing":
            index.add(vector, 7)
        ledger = index._ledger
        assert len(ledger._added) + len(ledger._gone) <= 32 and len(ledger._moved) <= 32
        assert len(ledger._items.store) <= 5100
