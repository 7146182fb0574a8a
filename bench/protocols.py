"""How far the protocol moves a score"""

from parts import data_file, main, part, vectors_file

import vecsearch
from vecsearch import score_analogies, score_pairs
from vecsearch.evaluation.analogies.protocol import METHODS

CHOICES = {
    "The default": {},
    "`--keep-inputs`": {"keep_inputs": True},
    "`--method reversed`": {"method": "reversed"},
    "`--method reversed --keep-inputs`": {"method": "reversed", "keep_inputs": True},
    "`--case-sensitive`": {"case_sensitive": True},
    "`--restrict-vocab 30000`": {"restrict_vocab": 30_000},
    "`--restrict-vocab all`": {"restrict_vocab": None},
    "`-k 5`": {"k": 5},
    "`-k 10`": {"k": 10},
}


def models():
    paths = vectors_file("glove100.txt"), vectors_file("lg.bin"), data_file("vectors/googlenews-8000.bin")
    return {path.name: vecsearch.load(path) for path in paths}


def cell(report):
    return f"{report.accuracy:.1%} ({report.correct:,} / {report.answered:,})"


@part("One choice at a time")
def choices():
    """The Google set: accuracy (correct / answered)."""
    indexes = models()
    for label, options in CHOICES.items():
        yield {
            "Protocol": label,
            **{name: cell(score_analogies(index, **options)) for name, index in indexes.items()},
        }
    shares = {name: f"{score_analogies(index).accuracy_over_all:.1%}" for name, index in indexes.items()}
    yield {"Protocol": "Unknown words count as wrong", **shares}


@part("Methods")
def methods():
    """Accuracy of lg.bin under the default protocol."""
    index = vecsearch.load(vectors_file("lg.bin"))
    sets = {"Google": "google", "MSR": data_file("analogy/msr"), "BATS": data_file("analogy/BATS_3.0")}
    for method in METHODS:
        scores = {
            name: f"{score_analogies(index, one, method=method).accuracy:.1%}" for name, one in sets.items()
        }
        yield {"Method": f"`{method}`", **scores}


@part("Word pairs")
def pairs():
    """Spearman's correlation (coverage)."""
    indexes = models()
    for test_set in ("simlex999", "wordsim353"):
        reports = {name: score_pairs(index, test_set) for name, index in indexes.items()}
        yield {
            "Set": f"`{test_set}`",
            **{name: f"{one.spearman:.4f} ({one.coverage:.0%})" for name, one in reports.items()},
        }


if __name__ == "__main__":
    main()
