"""Sentence similarity"""

import numpy as np
from parts import data_file, main, part, vectors_file

import vecsearch
from vecsearch import SentenceEncoder, score_sts
from vecsearch.sentences.choices import WEIGHTINGS

SETS = {
    "STS-B dev": "sts-dev.csv",
    "Images 2014": "STS.input.images.txt",
    "Headlines 2015": "STS.input.headlines.txt",
    "SICK trial": "SICK_trial.txt",
}


def reports(encoder):
    return {title: score_sts(encoder, data_file(f"sts/{name}")) for title, name in SETS.items()}


def pearsons(encoder):
    return {title: f"{report.pearson:.3f}" for title, report in reports(encoder).items()}


@part("Weightings")
def weightings():
    """Pearson's r on lg.bin, with frequencies from ranks."""
    index = vecsearch.load(vectors_file("lg.bin"))
    for weighting, steps in (
        *((name, {}) for name in WEIGHTINGS),
        ("sif", {"components": 1}),
        ("usif", {"components": 5}),
        ("sif", {"whiten": True}),
        ("auto", {"pooling": "mean+max"}),
    ):
        name = ", ".join([f"`{weighting}`", *(f"`{option}={value!r}`" for option, value in steps.items())])
        yield {"Weighting": name, **pearsons(SentenceEncoder(index, weighting, **steps))}


def other_vectors():
    yield "glove100.txt", vecsearch.load(vectors_file("glove100.txt"))
    yield "GoogleNews, 8,000 words", vecsearch.load(data_file("vectors/googlenews-8000.bin"))
    yield "The bundled sample", vecsearch.load()
    index = vecsearch.load(vectors_file("lg.bin"))
    words = sorted(index.words)
    rows = index._embeddings.names.rows(words)
    raw = np.multiply(index._embeddings.store.unit[rows], index._embeddings.store.norms[rows, None])
    yield "lg.bin in alphabetical order", vecsearch.Index(words, raw)


@part("Other vectors")
def vectors():
    """Pearson's r of the default, and in brackets that of `sif` with `whiten=True`."""
    for name, index in other_vectors():
        ours, theirs = pearsons(SentenceEncoder(index)), pearsons(SentenceEncoder(index, "sif", whiten=True))
        yield {"Vectors": name, **{title: f"{ours[title]} ({theirs[title]})" for title in SETS}}


@part("Pairs within 0.2")
def within():
    """On lg.bin. Calibration is on sts-dev.csv, less the shared pairs."""
    index, training = vecsearch.load(vectors_file("lg.bin")), data_file("sts/sts-dev.csv")
    for weighting in ("stopword", "auto"):
        encoder = SentenceEncoder(index, weighting)
        for name, calibrate in ((f"`{weighting}`", None), (f"`{weighting}`, calibrated", training)):
            shares = {
                title: f"{score_sts(encoder, data_file(f'sts/{SETS[title]}'), calibrate=calibrate).within:.1%}"
                for title in ("Images 2014", "Headlines 2015")
            }
            yield {"Weighting": name, **shares}


if __name__ == "__main__":
    main()
