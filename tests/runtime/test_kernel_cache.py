"""A copy of the package gets one small kernel that returns a constant from a file with no Numba in it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vecsearch

PROBE = """
from vecsearch.runtime.jit import kernel
from vecsearch.constant import VALUE

@kernel
def probe():
    return VALUE
"""
CALL = "from vecsearch.probe import probe; print(probe(), 'cached' if probe.stats.cache_hits else 'compiled')"


class Install:
    def __init__(self, folder):
        self.folder, self.package = folder, folder / "vecsearch"
        skipped = shutil.ignore_patterns("__pycache__", "data")
        shutil.copytree(Path(vecsearch.__file__).parent, self.package, ignore=skipped)
        (self.package / "probe.py").write_text(PROBE)
        self.upgrade(1)

    def upgrade(self, value):
        (self.package / "constant.py").write_text(f"VALUE = {value}\n")

    def run(self, before="", **variables):
        variables = {**os.environ, "NUMBA_CACHE_DIR": str(self.folder / "cache"), **variables}
        command = [sys.executable, "-B", "-c", f"{before}\n{CALL}"]
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def entries(self):
        return [path for path in (self.folder / "cache").rglob("*") if path.is_file()]


@pytest.fixture
def install(tmp_path):
    install = Install(tmp_path)
    assert install.run() == "1 compiled"
    return install


def test_a_change_to_any_source_file_or_processor_compiles_anew(install):
    install.upgrade(2)
    assert [install.run(), install.run()] == ["2 compiled", "2 cached"]
    assert len(install.entries()) == 1
    assert install.run(NUMBA_CPU_NAME="generic") == "2 compiled"
    assert install.run("import numba; numba.__version__ += '.1'") == "2 compiled"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_failed_write_leaves_nothing_that_passes_for_the_new_code(install):
    install.upgrade(2)
    assert (
        install.run("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))")
        == "2 compiled"
    )
    assert install.run() == "2 compiled"


def test_a_process_that_outlives_an_upgrade_does_not_store_its_old_code_as_new(install):
    upgrade = (
        "import time, vecsearch.constant as c; time.sleep(0.02); open(c.__file__, 'w').write('VALUE = 2')"
    )
    assert install.run(upgrade) == "1 compiled"
    assert install.run() == "2 compiled"


def test_damaged_entries_are_rebuilt(install):
    for damage in (
        lambda whole: b"",
        lambda whole: whole[: len(whole) // 2],
        lambda whole: whole[:1000] + bytes(500) + whole[1500:],
    ):
        for entry in install.entries():
            entry.write_bytes(damage(entry.read_bytes()))
        assert install.run() == "1 compiled"
    assert install.run() == "1 cached"
