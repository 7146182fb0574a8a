"""Past memory"""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from parts import main, part, vectors_file
from processes import measure_process, python

from vecsearch.benchmark.units import duration, megabytes, number, percent
from vecsearch.runtime.parallel import spans

MATRIX_BYTES, LIMIT_BYTES, QUERIES = 8 * 10**9, 10**9, 1024

_START = """
import json, os, resource, sys, time
os.chdir(sys.argv[1])
limits = resource.getrlimit(resource.RLIMIT_DATA)
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[2]), limits[1]))
import numpy as np
from vecsearch import VectorIndex
from vecsearch.benchmark.timing import once

def counter(file, name):
    return next(int(line.split()[1]) for line in open(f"/proc/self/{file}") if line.startswith(name))

queries, read, started = np.load("queries.npy"), counter("io", "read_bytes"), time.perf_counter()
"""
_BUILD = """
VectorIndex.build("matrix.npy", "saved")
print(time.perf_counter() - started)
"""
_ONE = """
VectorIndex.load("saved").search(queries[0])
print(json.dumps([time.perf_counter() - started, counter("io", "read_bytes") - read]))
"""
_WARM = """
saved = VectorIndex.load("saved")
expected = saved.search(queries).to_dict()
resource.setrlimit(resource.RLIMIT_DATA, limits)
both = saved, VectorIndex.load("matrix.npy")
for _ in range(2):  # In memory, this is when the best codes are made.
    assert both[1].search(queries).to_dict() == expected
turns = ([[once(index.search, some)[0] for index in both] for some in job] for job in (queries[:51], [queries] * 5))
print(json.dumps([np.median(seconds, axis=0).tolist() for seconds in turns]))
"""


def write_matrix(folder: Path) -> tuple[int, int]:
    real, random = np.load(vectors_file("minilm.npy")), np.random.default_rng(0)
    queries, real, width = real[:QUERIES], real[QUERIES:], real.shape[1]
    rows, spread = -(-MATRIX_BYTES // (4 * width)), 0.4 * np.sqrt(np.mean(real**2))
    noise = random.standard_normal((2**16, width), np.float32) * spread
    np.save(folder / "queries.npy", queries)
    with (folder / "matrix.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        )
        for start, stop in spans(rows, 2**13):
            some, added = (one[random.integers(len(one), size=stop - start)] for one in (real, noise))
            file.write((some + added).data)
    return rows, width


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run(code: str, folder: Path) -> Any:
    return json.loads(measure_process(python(_START + code, folder, str(LIMIT_BYTES)), 1, 0).answer)


def figures(folder: Path, rows: int, width: int) -> list[tuple[str, str]]:
    drop_from_cache(folder / "matrix.npy")
    building, size = run(_BUILD, folder), (folder / "saved").stat().st_size
    run(_ONE, folder)  # Kernels are compiled once.
    drop_from_cache(folder / "saved")
    cold, read = run(_ONE, folder)
    (one, memory_one), (batch, memory_batch) = run(_WARM, folder)
    return [
        (f"Build {rows:,} × {width}", f"{duration(building)}, {megabytes(size)}"),
        ("First query, cold", f"{duration(cold)}, reading {percent(read / size)} of the file"),
        ("One query, warm", f"{duration(one)}, {number(one / memory_one)}× in memory"),
        (f"{QUERIES:,} queries, warm", f"{duration(batch)}, {number(batch / memory_batch)}× in memory"),
    ]


@part("An 8 GB matrix in 1 GB")
def past_memory():
    """minilm.npy plus noise, with held-out queries, under an `RLIMIT_DATA` of 1 GB. That is lifted for the warm
    times, which alternate with those of an index in memory."""
    with TemporaryDirectory() as folder:
        for job, result in figures(Path(folder), *write_matrix(Path(folder))):
            yield {"Job": job, "Result": result}


if __name__ == "__main__":
    main()
