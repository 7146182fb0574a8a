"""`vecsearch bench` on a user's matrix, and the peers that it runs. Those that are not installed are skipped."""

import json
import os
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from vecsearch import VectorIndex
from vecsearch.benchmark import answers, machine, tasks, timing
from vecsearch.benchmark.approximate_peers import (
    FaissFastScan,
    FaissHnsw,
    Scann,
    Swept,
    SymphonyQg,
    UsearchHnsw,
    least_reaching,
)
from vecsearch.benchmark.peers import FaissFlat, Gensim, Numpy, ScikitLearn, UsearchExact
from vecsearch.benchmark.searchers import Exact, Gpu, UnfitError
from vecsearch.benchmark.trials import Trials
from vecsearch.benchmark.workload import Workload

METRICS = "cosine", "dot", "l2"


def made_up(count, width=65, seed=0):
    """Rows of many lengths near a space of 8 dimensions, so that each metric has other neighbours."""
    axes, random = np.random.default_rng(0).standard_normal((8, width)), np.random.default_rng([seed, 1])
    rows = random.standard_normal((count, 8)) @ axes + 0.3 * random.standard_normal((count, width))
    return (rows * random.uniform(0.5, 2, (count, 1))).astype("f4")


def true_neighbours(rows, queries, metric, k):
    rows, queries = rows.astype("f8"), queries.astype("f8")
    scores, lengths = queries @ rows.T, np.linalg.norm(rows, axis=1)
    scores = {"cosine": scores / lengths, "dot": scores, "l2": 2 * scores - lengths**2}[metric]
    return np.argsort(-scores, axis=1)[:, :k]


def overlap(found, true):
    return np.mean([len({*ours} & {*right}) for ours, right in zip(found, true, strict=True)]) / true.shape[1]


def installed(*kinds):
    return [
        pytest.param(
            kind, id=kind.name, marks=pytest.mark.skipif(not find_spec(kind.package), reason="absent")
        )
        for kind in kinds
    ]


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr(timing, "settle", lambda: None)
    monkeypatch.setattr(tasks, "BATCHES", (1, 16))


@pytest.fixture
def bench(cli, tmp_path, monkeypatch):
    """Runs the command in a folder, and gives the report."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        result = cli("bench", *arguments, "--budget", 0.001, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", installed(Exact, Gpu, FaissFlat, Numpy, ScikitLearn, Gensim, UsearchExact))
def test_an_exact_contestant_gives_the_float64_answer_or_says_why_not(kind, metric):
    if kind is Gpu and "VECSEARCH_DEVICE" not in os.environ:
        pytest.skip("needs VECSEARCH_DEVICE")
    rows, queries = made_up(300), made_up(40, seed=1)
    work = Workload.of(rows, metric, 3, queries)
    if (kind, metric) in ((ScikitLearn, "dot"), (Gensim, "dot"), (Gensim, "l2")):
        with pytest.raises(UnfitError):
            kind(work, 1)
        return
    searcher, true = kind(work, 1), true_neighbours(rows, work.queries, metric, 3)
    for batch in 1, 3, 40:
        for search in searcher.ways(batch).values():
            assert search(work.queries[:batch]).tolist() == true[:batch].tolist()
    assert rows.nbytes <= searcher.size() < 2 * rows.nbytes


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", installed(FaissFastScan, FaissHnsw, Scann, SymphonyQg, UsearchHnsw))
def test_an_approximate_peer_reaches_the_recall_on_other_queries(kind, metric):
    work, tuning = Workload.of(made_up(1000), metric, 5, made_up(400, seed=1)).split()
    searcher, true = kind(tuning, 1, **kind.builds[-1]), true_neighbours(work.rows, work.queries, metric, 5)
    for search in searcher.ways(200, 0.9).values():
        assert overlap(search(work.queries), true) > 0.86
        assert overlap([search(query[None])[0] for query in work.queries], true) > 0.86
    assert searcher.size() > work.rows.nbytes / 2


@pytest.mark.parametrize("least", [1, 10, 37, 999, 1000, 1001])
def test_a_sweep_ends_within_two_percent_of_the_least_setting(least):
    found = least_reaching(lambda breadth: breadth >= least, 1, 1000)
    assert found is None if least > 1000 else least <= found <= 1.02 * least


class Capped(Swept):
    """Finds one more of the 10 true neighbours with each step of its breadth, and never the last."""

    name, label = "Capped", "breadth {}"

    def build(self):
        self.breadths = 1, 64

    def at(self, breadth, depth):
        def search(queries):
            found = true_neighbours(self.work.rows, queries, self.work.metric, 10)
            found[:, min(breadth, 9) :] = -1
            return found

        return search


class Failing(Numpy):
    name = "Failing"

    def build(self):
        raise ValueError("The width must be\n at least 64.")


class Missing(Numpy):
    name, package = "Missing", "no_such_package"


def test_a_peer_pays_only_for_the_recall_asked_or_is_left_out_with_the_reason():
    left_out = {}
    trials = Trials(*Workload.of(made_up(100)).split(), [4], [0.7, 0.95], 0.001, 1)
    (contest,) = trials.run([Failing, Missing, Capped], left_out)
    assert [(name, one.setting, one.recall) for name, one in contest.entries.items()] == [
        ("Capped 0.7", "breadth 7", 0.7)
    ]
    assert left_out == {
        "Failing": "The width must be at least 64",
        "Missing": "no_such_package is not installed",
        "Capped 0.95": "it reached a recall of only 90.00%, at breadth 16",
    }


def test_the_recall_of_single_queries_does_not_depend_on_the_budget():
    workloads = Workload.of(made_up(3000)).split()
    batch, single = Trials(*workloads, [50, 1], [0.7], 1e-9, 1, 50).run([FaissHnsw], {})
    assert len(single.entries["FAISS HNSW 0.7"].timing.runs) == 1
    assert single.entries["FAISS HNSW 0.7"].recall == batch.entries["FAISS HNSW 0.7"].recall < 1


def test_a_peer_that_ends_its_process_is_left_out(tmp_path, monkeypatch):
    (tmp_path / "native_peers.py").write_text(
        "import os\nfrom vecsearch.benchmark.peers import Numpy\n"
        "class Noisy(Numpy):\n  is_apart = True\n  def build(self): os.write(1, b'Training')\n"
        "class Dying(Noisy):\n  name = 'Dying'\n  def build(self): os.write(2, b'Check failed'); os._exit(9)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from native_peers import Dying, Noisy

    work, left_out = Workload.of(made_up(100)), {}
    (contest,) = Trials(work, work, [4], (), 0.001, 1).run([Dying, Noisy], left_out)
    assert left_out == {"Dying": "its process ended with status 9. Check failed"}
    assert contest.entries["NumPy"].recall == 1


@pytest.mark.parametrize("given", [0, 5, 400])
def test_no_query_is_indexed_or_both_tuned_on_and_scored(given):
    rows = made_up(1200)
    work, tuning = Workload.of(rows, "l2", 10, made_up(given, seed=1) if given else None).split()
    every = np.vstack([work.rows, work.queries, tuning.queries])
    assert len(np.unique(every, axis=0)) == len(every) == len(rows) + given
    assert len(tuning.queries) >= 100 and len(work.queries) >= min(given, 100)
    assert work.rows is tuning.rows and (rows[work.places] == work.rows).all()


@pytest.mark.parametrize("metric", METRICS)
def test_recall_is_by_the_metric_and_at_any_scale(metric):
    rows, queries = made_up(200) * 1e-6 + 1e-4 * (metric == "l2"), made_up(30, seed=1) * 1e-6
    queries += 1e-4 * (metric == "l2")
    true = true_neighbours(rows, queries, metric, 5)
    assert answers.recall(rows, queries, true[:, [4, 2, 1, 0]], true[:, :4], metric) == 0.75
    assert answers.agreement(rows, queries, true[:, ::-1], true, metric) == 1
    assert answers.recall(rows, queries, np.full((30, 1), 2**32 - 1), true[:, :1], metric) == 0


def write_ann_benchmarks(path, neighbours):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.attrs["distance"] = "euclidean"
        file["train"], file["test"], file["neighbors"] = made_up(300), made_up(16, seed=1), neighbours


def test_an_ann_benchmarks_file_brings_its_queries_metric_and_neighbours(bench):
    true = true_neighbours(made_up(300), made_up(16, seed=1), "l2", 2)
    write_ann_benchmarks("a.hdf5", true)
    report = bench("nearest", "-v", "a.hdf5", "-k", 2)
    assert (report["metric"], report["queries"]) == ("l2", "16 given, with their true neighbours")
    assert {one["recall"] for one in report["figures"]} == {1}
    assert report["left_out"]["gensim"] == "it has only the cosine"
    for other in ["-k", 3], ["-k", 2, "--metric", "dot"], ["-k", 2, "--limit", 100]:
        assert bench("nearest", "-v", "a.hdf5", *other)["queries"] == "16 given"


def test_given_neighbours_stay_with_their_queries_and_are_what_counts():
    rows, queries = made_up(300), made_up(400, seed=1)
    for work in Workload.of(rows, "l2", 1, queries, true_neighbours(rows, queries, "l2", 2)[:, 1:]).split():
        assert (work.neighbours == true_neighbours(rows, work.queries, "l2", 2)[:, 1:]).all()
        assert work.recall(work.neighbours) == 1
        assert work.recall(true_neighbours(rows, work.queries, "l2", 3)[:, 2:]) == 0


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.csv", "a.vecsearch"])
def test_any_matrix_is_timed_with_its_queries_k_and_metric(bench, name):
    rows = made_up(100, 5)
    np.save("a.npy", rows), np.savez("a.npz", rows), np.savetxt("a.csv", rows, delimiter=",")
    np.save("q.npy", made_up(7, 5, seed=1)), VectorIndex(rows).save("a.vecsearch")
    report = bench("nearest", "-v", name, "--queries", "q.npy", "-k", 3, "--metric", "dot")
    assert [report[key] for key in ("words", "dimensions", "k", "metric")] == [100, 5, 3, "dot"]
    assert report["queries"] == "7 given"
    assert {"vecsearch", "FAISS", "NumPy"} <= {one["engine"] for one in report["figures"]}
    for one in report["figures"]:
        assert one["recall"] == 1 and one["build_seconds"] > 0 and one["index_bytes"] >= rows.nbytes


def test_a_matrix_gets_the_searches_and_a_busy_machine_a_warning(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(machine.Bystanders, "crowd_out", lambda self, threads: True)
    np.save(tmp_path / "a.npy", np.vstack([made_up(100, 5), np.zeros(5)]))
    result = cli("bench", "-v", tmp_path / "a.npy", "--recall", 0.8, "--budget", 0.001)
    for text in "queries: 20 held out", "Nearest: 16 queries", "FAISS HNSW 0.8", "Index size", "busy: ":
        assert text in result.stdout
    assert "Left out: FAISS fast-scan: it needs 640 rows" in result.stdout
    assert "too busy" in result.stderr
    assert "0.95" not in result.stderr  # The default recall, at which the kernels are loaded.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sentences", "-v", "a.npy"], "words"),
        (["-v", "nan.npy"], "Row 7 of the vectors holds NaN"),
        (["-v", "a.npy", "--queries", "nan.npy"], "row 7 holds NaN"),
        (["-v", "a.npy", "--queries", "wide.npy"], "has 6 numbers"),
        (["-v", "a.npy", "--queries", "wide.npy", "-o", "wide.npy"], "is an input"),
        (["-v", "a.npy", "--recall", "nan"], "--recall"),
        (["-v", "a.hdf5", "-k", 1], "row numbers below 300"),
    ],
)
def test_a_bad_workload_is_refused(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    rows = made_up(30, 5)
    np.save("a.npy", rows), np.save("wide.npy", made_up(3, 6))
    rows[7, 1] = np.nan
    np.save("nan.npy", rows), write_ann_benchmarks("a.hdf5", np.full((16, 1), 300))
    result = cli("bench", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("own", "threads", "is_busy"),
    [(4, 4, False), (3.5, 4, False), (2, 4, True), (1, 1, False), (0.5, 1, True)],
)
def test_a_machine_is_busy_when_others_take_what_the_threads_need(monkeypatch, own, threads, is_busy):
    """Four processors of five are ours. They work for a second, `own` of their four seconds for us."""
    clock = SimpleNamespace(now=0)
    clock.perf_counter, clock.process_time = lambda: clock.now, lambda: own * clock.now

    def stat():
        counts = f"{70 * clock.now} 0 {20 * clock.now} 999 0 0 0 {10 * clock.now} 0 0"
        return "\n".join(f"cpu{name} {counts}" for name in ("", *range(5)))

    monkeypatch.setattr(machine, "time", clock)
    monkeypatch.setattr(machine, "Path", lambda _: SimpleNamespace(read_text=stat))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    others = machine.Bystanders()
    clock.now = 1
    assert others.crowd_out(threads) == is_busy
