"""A child that is forked while another thread works gives that thread's answers."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")

FORKING = """
import os, signal, sys, threading, time
import vecsearch

def fork(check):
    if not os.fork():
        signal.alarm(60)
        os._exit(not check())
    assert os.wait()[1] == 0
"""


def run(code, **variables):
    command = [sys.executable, "-c", FORKING + code]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


def test_a_fork_while_another_thread_encodes():
    run("""
index = vecsearch.load(limit=3000)
sentences = [" ".join(index.words[start : start + 9]) for start in range(0, 2990, 3)]
expected = vecsearch.SentenceEncoder(index, "mean").encode(sentences)

def keep_encoding():
    global encoder
    while True:
        encoder = vecsearch.SentenceEncoder(index, "mean")
        encoder.encode(sentences)

encoder = vecsearch.SentenceEncoder(index, "mean")
threading.Thread(target=keep_encoding, daemon=True).start()
sys.setswitchinterval(1e-5)
for _ in range(40):
    time.sleep(0.002)
    fork(lambda: (encoder.encode(sentences) == expected).all())
os._exit(0)
""")


@pytest.mark.parametrize("moment", ["numba", "numba.cpython.listobj"], ids=["importing", "compiling"])
def test_a_fork_during_the_first_use_of_a_kernel(tmp_path, moment):
    """The compiler imports the second of these modules when it starts."""
    code = f"""
def work():
    return vecsearch.count_contexts(["a b c a b"], min_count=1).words

threading.Thread(target=work, daemon=True).start()
while {moment!r} not in sys.modules:
    time.sleep(0.001)
fork(lambda: len(work()) == 3)
os._exit(0)
"""
    run(code, **({} if moment == "numba" else {"NUMBA_CACHE_DIR": str(tmp_path)}))
