"""Analogy methods and BATS"""

from functools import partial

import numpy as np
from parts import Race, data_file, main, part, vectors_file
from questions import agreement, candidates, triples

import vecsearch
from vecsearch import score_analogies
from vecsearch.benchmark.peers import numpy_table_analogies
from vecsearch.benchmark.timing import measure
from vecsearch.benchmark.units import duration
from vecsearch.evaluation.analogies.protocol import METHODS


@part("Each method")
def methods():
    """A warm `score_analogies` on lg.bin and the Google set."""
    index = vecsearch.load(vectors_file("lg.bin"))
    jobs = {
        "3cosadd": {},
        "3cosadd, k = 10": {"k": 10},
        **{method: {"method": method} for method in METHODS[1:]},
    }
    seconds = {}
    for job, options in jobs.items():
        seconds[job] = measure(partial(score_analogies, index, "google", **options), warm_ups=2).seconds
        ratio = seconds[job] / seconds["3cosadd"]
        target = "at most 2×" + ", missed" * (ratio > 2) if job in ("3cosmul", "3cosadd, k = 10") else ""
        yield {
            "Method": job,
            "Time": duration(seconds[job]),
            "Against 3cosadd": f"{ratio:.2f}×",
            "Target": target,
        }


@part("BATS")
def bats():
    """A warm `score_analogies` on lg.bin, from reading the folder to the counts. NumPy gets the questions as
    rows, and builds one shared-word table for each relation."""
    index = vecsearch.load(vectors_file("lg.bin"))
    ours = measure(partial(score_analogies, index, data_file("analogy/BATS_3.0")), warm_ups=2)
    report = ours.answer
    rows, relations = (
        triples(index, report),
        report.predictions.questions.sections[report.predictions.answered],
    )
    parts = np.split(rows, np.flatnonzero(np.diff(relations)) + 1)
    table = measure(lambda: [numpy_table_analogies(candidates(index), one) for one in parts], 1, warm_ups=0)
    same = agreement(index, report, np.concatenate(table.answer))
    yield Race("98,000 questions", ours, {"NumPy, shared-word tables": table}, 15, same)


if __name__ == "__main__":
    main()
