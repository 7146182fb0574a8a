"""Exact search across sizes, widths, threads and instruction paths."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from parts import Race, kept_result, least_agreement, main, part
from processes import VECSEARCH, measure_process, python
from stand_ins import stand_in
from word_contests import WordArena

import vecsearch
from vecsearch.benchmark.units import duration, number
from vecsearch.runtime.parallel import thread_count
from vecsearch.search.screen.kernels import all_kernels, target_features

BUDGET = 0.25
BATCHES = (1, 4, 64, 1024)
SWEEPS = ("small", "large", "huge", "widths", "threads", "paths")


def sweep(
    label: str, index: vecsearch.Index, batches: Iterable[int] = BATCHES, k: int = 10
) -> Iterator[Race]:
    vecsearch.load().nearest("king", engine="screen")
    arena = WordArena(index, BUDGET)
    for batch in batches:
        contest = arena.nearest(batch, k)
        name, best = min(contest.peers.items(), key=lambda peer: peer[1].seconds)
        more = {"Peer": name, **rates(index, batch, contest.ours.seconds)}
        yield Race(
            f"{label}, {contest.job}", contest.ours, {"Best peer": best}, 1, least_agreement(contest), more
        )


def rates(index: vecsearch.Index, batch: int, seconds: float) -> dict[str, str]:
    """The rate that a full scan would need to be as fast, to set beside the hardware's limits."""
    return {"G multiply-adds/s": number(batch * index._embeddings.store.unit.size / seconds / 1e9)}


@part("Small vocabularies")
def small() -> Iterator[Race]:
    """k = 10 at 300 dimensions, against the fastest of FAISS, NumPy and gensim. The last column counts the
    multiply-adds of a full scan, to set beside the processor's limit. For one query it is also the GB/s
    at which int8 codes would have to be read. The scan is already loaded: a new process waits with that until
    it has been asked often enough, and until then small searches take up to eight times as long.
    """
    for rows in 1000, 3000, 10_000, 30_000:
        yield from sweep(f"{rows:,} words", stand_in(rows))


@part("Large vocabularies")
def large() -> Iterator[Race]:
    """The same. Rows beyond those of `lg.bin` are its rows again, with noise."""
    for rows in 100_000, 1_000_000:
        yield from sweep(f"{rows:,} words", stand_in(rows), (1, 4, 64, 512))


@part("The size of GoogleNews")
def huge() -> Iterator[Race]:
    """The same for 3,000,000 words. It needs 9 GB of memory."""
    return sweep("3,000,000 words", stand_in(3_000_000), (1, 64, 512))


@part("Widths")
def widths() -> Iterator[Race]:
    """100,000 rows of `lg.bin`, projected at random to each width, with noise added."""
    for dimensions in 25, 50, 200, 1024:
        yield from sweep(f"{dimensions:,} dimensions", stand_in(100_000, dimensions))


@part("Threads")
def threads() -> Iterator[Race]:
    """100,000 x 300. The peers get as many threads as we do."""
    most = thread_count(None)
    for count in sorted({most, *(count for count in (1, 2, 4, 16) if count < most)}):
        yield from sweep(f"{count} thread{'s' * (count > 1)}", stand_in(100_000, threads=count))


PATH_SCRIPT = """
import json, sys
sys.path.insert(0, sys.argv[1])
from sweep import stand_in, sweep
from vecsearch.search.screen.kernels import active_kernel
print(json.dumps([race.cells() for race in sweep(active_kernel().name, stand_in(100_000))]))
"""


@part("Instruction paths")
def paths() -> Iterator[dict[str, str]]:
    """100,000 x 300 on each lesser x86 path. For avxvnni and avx2, Numba compiles for sixteen 256-bit registers,
    and the peers' OpenBLAS is held to its AVX2 kernels, as on a processor that needs these paths.
    """
    for kernel in all_kernels():
        if kernel.name not in ("avxvnni", "avx2", "blas") or not kernel.needs <= target_features():
            continue
        environment = {"VECSEARCH_INSTRUCTIONS": kernel.name}
        if kernel.multiplies:
            environment |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ",".join(sorted(kernel.needs))}
            if os.environ.get("OPENBLAS_CORETYPE") == "SkylakeX":
                environment["OPENBLAS_CORETYPE"] = "Haswell"
        done = measure_process(python(PATH_SCRIPT, Path(__file__).parent), 1, 0, environment)
        yield from json.loads(done.answer)


@part("Start-up")
def start_up() -> Iterator[dict[str, str]]:
    """Whole processes, on the bundled sample. A first run starts with no compiled kernels."""
    words = "\n".join(vecsearch.load().words)
    commands = {
        "python -c pass": ([sys.executable, "-c", "pass"], ""),
        "vecsearch --help": ([*VECSEARCH, "--help"], ""),
        "vecsearch nearest king": ([*VECSEARCH, "nearest", "king"], ""),
        "vecsearch analogy man king woman": ([*VECSEARCH, "analogy", "man", "king", "woman"], ""),
        "vecsearch nearest < 13000-words.txt": ([*VECSEARCH, "nearest"], words),
    }
    for name, (command, lines) in commands.items():
        with tempfile.TemporaryDirectory() as cache:
            first = measure_process(command, 1, 0, {"NUMBA_CACHE_DIR": cache}, lines)
            later = measure_process(command, 5, 0, {"NUMBA_CACHE_DIR": cache}, lines)
        yield {"Command": f"`{name}`", "First run": duration(first.seconds), "Later": duration(later.seconds)}


@part("The worst gaps")
def worst() -> Iterator[dict[str, str]]:
    """The ten lowest speed-ups in the sweeps above."""
    rows = [row for name in SWEEPS if (kept := kept_result(f"sweep:{name}")) for row in kept["rows"]]
    yield from sorted(rows, key=lambda row: float(row["Speed-up"].strip("*×").replace(",", "")))[:10]


if __name__ == "__main__":
    main()
