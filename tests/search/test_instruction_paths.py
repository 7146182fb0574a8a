import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from vecsearch.search.screen.kernels import active_kernel, all_kernels

AVX512 = "+avx2,+fma,+avx512f,+avx512bw,+avx512vnni"
TARGETS = {
    "avx512": {"NUMBA_CPU_NAME": "cascadelake", "NUMBA_CPU_FEATURES": AVX512},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "blas": {"NUMBA_CPU_NAME": "generic"},
}
FILES = ("search/test_engines.py", "search/test_bounds.py", "vectors/test_model.py")
CONTRACT = [str(Path(__file__).parents[1] / name) for name in FILES]


def run(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True
    )


def path_under(**variables):
    code = "from vecsearch.search.screen.kernels import active_kernel; print(active_kernel().name)"
    return run("-c", code, **variables).stdout.strip()


@pytest.mark.parametrize("path", TARGETS)
def test_the_contract_holds_on_lesser_processors(path):
    lesser = [kernel.name for kernel in all_kernels()[all_kernels().index(active_kernel()) + 1 :]]
    if path not in lesser or platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("this processor has no better path")
    assert path_under(**TARGETS[path]) == path
    done = run(
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        *CONTRACT,
        **TARGETS[path],
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_variable_caps_the_path_and_never_raises_it():
    assert path_under(VECSEARCH_INSTRUCTIONS="blas") == "blas"
    assert path_under(VECSEARCH_INSTRUCTIONS="avx512", NUMBA_CPU_NAME="generic") == "blas"
