"""Ctrl-C, SIGTERM and a full disk leave the process and its folder as they were."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import faiss
import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import vecsearch
from vecsearch.runtime import blas

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and signals")


def interrupted(work, step):
    """Run `work`, with Ctrl-C at its step-th call or return, which is where Python looks for signals."""
    steps = itertools.count()

    def strike(frame, event, argument):
        if event in ("call", "c_return") and next(steps) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        work()
    except KeyboardInterrupt as error:
        return error  # Kept, as a prompt keeps it, so that the garbage collector tidies nothing.
    finally:
        sys.setprofile(None)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_leaves_the_thread_settings_alone():
    vectors = np.random.default_rng(0).standard_normal((300, 16))
    index, libraries = vecsearch.Index(map(str, range(300)), vectors), ThreadpoolController().lib_controllers

    def settings():
        return faiss.omp_get_max_threads(), [library.num_threads for library in libraries]

    def work():
        index.search(vectors[:8], threads=1, progress=lambda done, total: None)

    work()
    before = settings()
    for step in itertools.count():
        error = interrupted(work, step)
        assert settings() == before, step
        if error is None and step > 100 and interrupted(work, step + 7) is None:
            break


def test_blas_is_limited_until_the_last_thread_leaves():
    def counts():
        return {library.num_threads for library in blas._pooled_libraries()}

    before, entered, may_leave = counts(), threading.Event(), threading.Event()
    other = threading.Thread(target=blas.single_threaded_blas(lambda: (entered.set(), may_leave.wait(30))))
    blas.single_threaded_blas(lambda: (other.start(), entered.wait(30)))()
    during = counts()
    may_leave.set()
    other.join()
    assert during <= {1} and counts() == before


def test_blas_is_limited_in_a_folder_that_is_named_after_faiss(tmp_path):
    site = Path(np.__file__).parents[1]
    if not (site / "numpy.libs").is_dir():
        pytest.skip("NumPy does not bring its own BLAS")
    home = tmp_path / "faiss-experiments"
    home.mkdir()
    subprocess.run(["cp", "-r", site / "numpy", site / "numpy.libs", home], check=True)
    code = f"""
import sys; sys.path.insert(0, {str(home)!r})
import numpy, threadpoolctl, vecsearch
[library] = [one for one in threadpoolctl.ThreadpoolController().lib_controllers if "numpy.libs" in one.filepath]
assert "faiss" in library.filepath
index = vecsearch.load(limit=500)
index.nearest(index.words, threads=1, progress=lambda *_: print(library.num_threads))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert set(done.stdout.split()) == {"1"}, done.stderr


@linux_only
@pytest.mark.parametrize(
    "arguments", [["nearest", "king"], ["nearest", "king", "--json"], ["--help"], ["info", "-h"]]
)
def test_a_full_disk_on_standard_output_is_one_message(arguments):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "vecsearch", *arguments]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].endswith("output: No space left on device")


@linux_only
@pytest.mark.parametrize("has_nameless_files", [True, False])
def test_sigterm_leaves_no_partial_file(tmp_path, has_nameless_files):
    code = f"""
import os, signal, vecsearch.runtime.files
from vecsearch.cli.main import main
if not {has_nameless_files}:
    vecsearch.runtime.files._nameless_file = lambda folder: None
os.fsync = lambda descriptor: signal.raise_signal(signal.SIGTERM)
main(["index", "-v", "in.txt", "-o", "out.vecsearch"])
"""
    (tmp_path / "in.txt").write_text("a 1 2\nb 3 4\n")
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 128 + signal.SIGTERM
    assert os.listdir(tmp_path) == ["in.txt"]  # noqa: PTH208
