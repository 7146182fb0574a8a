import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from vecsearch.benchmark import answers, machine, peers, timing, units
from vecsearch.benchmark.contests import Contest
from vecsearch.benchmark.timing import MemoryGrowth
from vecsearch.index.gensim_calls import flat_index

UNIT = np.random.default_rng(0).standard_normal((200, 16)).astype("f4")
UNIT /= np.linalg.norm(UNIT, axis=1, keepdims=True)
UNIT[1] = UNIT[0]


@pytest.fixture
def script(monkeypatch):
    """Imports a module of bench/."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    return import_module


@pytest.fixture
def taking(monkeypatch):
    """Makes calls that take given numbers of seconds on a clock of the test's own."""
    clock = SimpleNamespace(now=0.0, process_time=lambda: 0, sleep=lambda seconds: None)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(timing, "time", clock)

    def make(*seconds):
        remaining = iter(seconds)

        def call(*arguments):
            clock.now += (taken := next(remaining))
            return taken

        return call

    return make


def test_the_median_leaves_out_the_warm_ups(taking):
    result = timing.measure(taking(9, 9, 9, 3, 1, 50, 2, 4), budget=100)
    assert (result.runs, result.seconds, result.answer) == ((3, 1, 50, 2, 4), 3, 4)
    assert result.scaled(10).seconds == 30


def test_the_budget_ends_the_repeats(taking):
    assert timing.measure(taking(2, 2, 2), warm_ups=0, budget=3).runs == (2, 2)
    assert timing.measure_peer(taking(7), budget=3).runs == (7,)
    assert timing.measure_each(taking(9, 9, 9, 2, 2, 2), range(50), budget=3).runs == (2, 2)


def test_a_peer_enters_with_its_fastest_variant_scaled_to_the_job(taking):
    contest = Contest("job", 30, "things", lambda ours, theirs: ours / theirs, budget=1, threads=1)
    contest.add_ours(taking(9, 9, 9, 2))
    contest.add_peer("peer", taking(5), taking(4), taking(6), sample=10)
    assert (contest.peers["peer"].seconds, contest.entries["peer"].agreement) == (12, 0.5)


def test_the_99th_percentile():
    assert timing.Timing(tuple(range(200, 0, -1))).p99 == 198


def test_ties_agree_and_other_differences_do_not():
    queries, exact = UNIT[[0, 0]], [[0, 5], [0, 5]]
    assert answers.agreement(UNIT, queries, [[5, 1], [0, 6]], exact) == 0.5
    assert answers.agreement(UNIT, queries, [[0, 0], [0, -1]], [[0, 1], [0, 199]]) == 0
    assert answers.recall(UNIT, queries, [[1, 0], [1, 1]], [[0, 1], [0, 1]]) == 0.75


def test_every_peer_gives_the_float64_answer():
    triples = np.arange(2, 62).reshape(-1, 3)
    queries = peers.analogy_vectors(UNIT, triples)
    scores = queries.astype("f8") @ UNIT.T
    np.put_along_axis(scores, triples, -9, axis=1)
    exact = np.argsort(-scores, axis=1)
    found = [call(slice(None)) for call in peers.faiss_variants(flat_index(UNIT), queries, 5, triples)]
    found += [peers.numpy_search(UNIT, queries, 5, triples), peers.numpy_table_analogies(UNIT, triples)]
    for ids in found:
        assert answers.agreement(UNIT, queries, ids, exact[:, : ids.shape[1]]) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_that_of_the_thing_measured(script):
    processes = script("processes")
    with MemoryGrowth() as growth:
        held = np.ones(200_000_000, np.uint8)
    assert growth.size == pytest.approx(held.nbytes, rel=0.1)
    code = "import os; b = b'x' * 60_000_000; print(input(), os.environ['X'])"
    child = processes.measure_process(processes.python(code), 1, 0, {"X": "set"}, "given")
    assert child.answer == "given set\n"
    assert 60e6 < child.peak_bytes < 100e6


def test_a_failing_process_is_not_timed(script):
    processes = script("processes")
    with pytest.raises(RuntimeError, match="broken"):
        processes.measure_process(processes.python("raise SystemExit('broken')"))


@pytest.mark.skipif(not machine.fitting_blas_kernels(), reason="needs AVX2")
def test_a_wrong_blas_kernel_is_pointed_out(script):
    processes = script("processes")
    code = "from vecsearch.benchmark.machine import Machine; print(Machine.here().warnings)"
    fitting = machine.fitting_blas_kernels()
    wrong, right = (
        processes.measure_process(processes.python(code), 1, 0, {"OPENBLAS_CORETYPE": name})
        for name in ("Nehalem", fitting)
    )
    assert wrong.answer.count(f"OPENBLAS_CORETYPE={fitting}") == 1
    assert "the FAISS peer" in wrong.answer and "It is now Nehalem" in wrong.answer
    assert right.answer == "[]\n"


def test_units():
    assert [units.duration(time) for time in (12, 0.1, 0.09999, 4.2e-5)] == [
        "12.0 s",
        "100 ms",
        "100 ms",
        "42.0 µs",
    ]
    assert [units.percent(share) for share in (1, 0.999999, None)] == ["100%", "99.99%", ""]


def test_every_script_imports(script):
    for path in sorted((Path(__file__).parents[2] / "bench").glob("*.py")):
        try:
            assert script(path.stem).__file__ == str(path)
        except ModuleNotFoundError as error:  # A peer from the extra `bench`.
            assert not error.name.startswith("vecsearch")
