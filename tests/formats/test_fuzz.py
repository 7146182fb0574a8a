"""Any bytes give usable vectors or a VecsearchError. VECSEARCH_FUZZ_ROUNDS sets how long to look."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROUNDS = os.environ.get("VECSEARCH_FUZZ_ROUNDS", "300")


@pytest.mark.parametrize("kinds", ["text", "binary npy compressed", "fasttext model", "saved"])
def test_damaged_files(tmp_path, kinds):
    # In a process of its own, so that a crash, a hang or a huge allocation fails only this test.
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), tmp_path, ROUNDS, *kinds.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120 + int(ROUNDS) / 10)
    assert done.returncode == 0, f"{done.stderr}\nThe input is in {tmp_path}"
    for line, kind in zip(done.stdout.splitlines(), kinds.split(), strict=True):
        name, loaded, refused = line.split()
        assert (name, int(loaded) > 0, int(refused) > 0) == (kind, True, True)
