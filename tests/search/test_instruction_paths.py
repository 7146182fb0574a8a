"""Every instruction path gives the same results. tools/arm.py runs this file on emulated Arm processors."""

import os
import platform
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from vecsearch.search.screen.kernels import active_kernel, all_kernels, target_features

AVX2 = "+avx2,+fma"
TARGETS = {
    "avx512": {
        "NUMBA_CPU_NAME": "cascadelake",
        "NUMBA_CPU_FEATURES": f"{AVX2},+avx512f,+avx512bw,+avx512vnni",
    },
    "avxvnni": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": f"{AVX2},+avxvnni"},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": AVX2},
    "blas": {"NUMBA_CPU_NAME": "generic"},
}
IN_FULL = "search/test_engines.py", "search/test_bounds.py", "search/test_lists.py", "vectors/test_model.py"
IN_BRIEF = (
    "search/test_engines.py::test_upper_bounds_lie_just_above_the_scores",
    "search/test_bounds.py::test_tails_that_point_the_same_way",
    "search/test_bounds.py::test_the_error_of_a_row_in_four_bits",
)
"""These try all of a kernel, and compile only one of the two scans."""

only_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86's paths")
emulated = pytest.mark.skipif("VECSEARCH_TEST_HOST" not in os.environ, reason="tools/arm.py runs this")


def run(*arguments, python=(sys.executable,), **variables):
    done = subprocess.run([*python, *arguments], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{variables}\n{done.stdout}{done.stderr}"
    return done.stdout


def path_under(**variables):
    code = "from vecsearch.search.screen.kernels import active_kernel; print(active_kernel().name)"
    return run("-c", code, **variables).strip()


@only_x86
def test_the_contract_holds_on_lesser_processors():
    slower = all_kernels()[all_kernels().index(active_kernel()) + 1 :]
    lesser = [kernel for kernel in slower if kernel.needs <= target_features()]
    if not lesser:
        pytest.skip("this processor has no better path")

    def check(kernel):
        assert path_under(**TARGETS[kernel.name]) == kernel.name
        brief = (
            IN_BRIEF if kernel.multiplies else ["search/test_engines.py::test_other_formulas_match_float64"]
        )
        tests = IN_FULL if os.environ.get("VECSEARCH_TEST_PATHS_IN_FULL") else brief
        paths = [Path(__file__).parents[1] / name for name in tests]
        run("-m", "pytest", "-qx", "-p", "no:cacheprovider", *paths, **TARGETS[kernel.name])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(check, lesser))


@only_x86
def test_the_variable_caps_the_path_and_never_raises_it():
    assert path_under(VECSEARCH_INSTRUCTIONS="blas") == "blas"
    assert path_under(VECSEARCH_INSTRUCTIONS="avx512", NUMBA_CPU_NAME="generic") == "blas"


@emulated
def test_an_arm_processor_gets_its_path_though_llvm_lists_no_dot_product():
    assert "dotprod" not in os.environ["NUMBA_CPU_FEATURES"]
    assert active_kernel().name == os.environ["VECSEARCH_TEST_PATH"]


SEARCH_A_SAVED_INDEX = """
import os, sys, numpy as np, vecsearch, vecsearch.index.rows
from vecsearch.search.metrics import METRICS
from vecsearch.search.screen.codes import row_codes

vecsearch.index.rows.MOST_FLOATS = 0  # Even so small an index is to be saved with its codes.
vectors = np.float32(np.random.default_rng(0).standard_normal((8300, 96)) * 0.92 ** np.arange(96))
queries, rows = vectors[:9], vectors[9:]
for metric in "cosine", "l2":
    if not os.path.exists(path := f"{sys.argv[1]}/{metric}.vecsearch"):
        vecsearch.VectorIndex(rows, metric, ids=7 * np.arange(len(rows))).save(path)
    index = vecsearch.VectorIndex.load(path)
    segment = index._ledger.now().store.first
    assert len(row_codes(segment, METRICS[metric], False, 1).axes.cuts) > 2  # Only the saved codes have stages.
    for some in queries, queries[:1]:
        ids = index.search(some, engine="screen").ids.tolist()
        assert ids == index.search(some, engine="faiss").ids.tolist()
        print(ids)
"""


@emulated
@pytest.mark.parametrize("saved_here", [False, True])
def test_an_index_saved_on_x86_gives_the_same_ids_on_arm_and_the_reverse(tmp_path, saved_here):
    pythons = [shlex.split(os.environ["VECSEARCH_TEST_HOST"]), [sys.executable]]
    first, second = (
        run("-c", SEARCH_A_SAVED_INDEX, tmp_path, python=python)
        for python in pythons[:: -1 if saved_here else 1]
    )
    assert first == second and first.count("\n") == 4
