"""Vectors from text

The corpus is the GNU Collaborative International Dictionary of English, from Debian's package dict-gcide.
VECSEARCH_GCIDE names its gcide.dict.dz, if that is not in /usr/share/dictd.
"""

import gzip
import os
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

import click
import corpus_peers
import numpy as np
from parts import Race, main, part
from processes import VECSEARCH, measure_process, python

import vecsearch
from vecsearch.benchmark.timing import measure, measure_peer
from vecsearch.benchmark.units import duration, megabytes

OURS = """
import sys, vecsearch
counts = vecsearch.count_contexts(sys.argv[1], min_count=int(sys.argv[2]))
print(counts.tokens, counts.matrix.nnz)
"""
PEER = "import sys, corpus_peers; corpus_peers.tuned(sys.argv[1], 4, 5)"


@contextmanager
def gcide():
    """A temporary file with one paragraph a line, in ASCII, without pronunciations, source tags, +, # or `."""
    source = Path(os.environ.get("VECSEARCH_GCIDE", "/usr/share/dictd/gcide.dict.dz"))
    if not source.is_file():
        raise click.ClickException(f"{source} is missing. Install dict-gcide, or set VECSEARCH_GCIDE.")
    text = gzip.decompress(source.read_bytes()).decode("ascii", "ignore")
    text = re.sub(r"\\[^\\\n]*\\|\[1913 Webster\]|[+#`]", " ", text)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gcide.txt")
        path.write_text("".join(" ".join(paragraph.split()) + "\n" for paragraph in text.split("\n\n")))
        yield path


def agreement(counts, *answers):
    """The share of our cells that every peer has too, with the same count."""
    if any(words != counts.words for words, _ in answers):
        return 0.0
    return 1 - max((matrix != counts.matrix).nnz for _, matrix in answers) / counts.matrix.nnz


@part("Counting contexts")
def counting():
    """From a text file to the sparse matrix, with a window of 4. The corpus is the dictionary GCIDE.

    The usual peer finds words with a regular expression and sums a COO matrix. The tuned one splits bytes,
    and sorts the pairs as integers. NumPy and SciPy do both on one thread.
    """
    with gcide() as whole:
        start = whole.with_name("start.txt")
        start.write_bytes(whole.read_bytes()[:600_000] + b"\n")
        for path, min_count in ((whole, 5), (whole, 1), (start, 1)):
            arguments = path, 4, min_count
            ours = measure(lambda a=arguments: vecsearch.count_contexts(*a[:2], min_count=a[2]), warm_ups=1)
            alone = measure(
                lambda a=arguments: vecsearch.count_contexts(*a[:2], min_count=a[2], threads=1), 3, 0
            )
            peers = {
                "NumPy and SciPy, usual": measure_peer(lambda a=arguments: corpus_peers.usual(*a), 3, 2),
                "NumPy and SciPy, tuned": measure_peer(lambda a=arguments: corpus_peers.tuned(*a), 3),
            }
            counts = ours.answer
            yield Race(
                f"{counts.tokens:,} words, `min_count={min_count}`",
                ours,
                peers,
                target=5 if path == whole else None,
                agreement=agreement(counts, *(peer.answer for peer in peers.values())),
                more={"On one thread": duration(alone.seconds), "Non-zero cells": f"{counts.matrix.nnz:,}"},
                headline="Count word contexts in text" if min_count == 5 else None,
            )


@part("Memory while counting")
def memory():
    """Whole processes, start-up included. The matrix takes 12 bytes a non-zero cell.

    Repeating the corpus adds words but no cells. Shuffling each copy's words adds cells too. Both keep the
    vocabulary the same, with `min_count=50` in place of 5.
    """
    with gcide() as once:
        tiny, large = once.with_name("tiny.txt"), once.with_name("large.txt")
        tiny.write_text("a few words\n")
        yield memory_row("Start-up alone", tiny, 1, warm_ups=1)
        yield memory_row("GCIDE", once, 5)
        peer = measure_process(python(PEER, once), 1, 0, {"PYTHONPATH": str(Path(__file__).parent)})
        name = "GCIDE, with NumPy and SciPy (tuned)"
        yield {"Corpus": name, "Peak memory": megabytes(peer.peak_bytes), "Time": duration(peer.seconds)}

        text = once.read_bytes()
        large.write_bytes(text * 10)
        yield memory_row("GCIDE 10 times", large, 50)
        large.write_bytes(text.replace(b"\n", b" ") * 10)
        yield memory_row("GCIDE 10 times, as one line", large, 50)
        words, generator = np.array(text.replace(b"\n", b"\n ").split(b" "), object), np.random.default_rng(0)
        with large.open("wb") as file:
            file.writelines(b" ".join(generator.permutation(words).tolist()) + b"\n" for _ in range(10))
        yield memory_row("GCIDE 10 times, shuffled", large, 50)


def memory_row(name, path, min_count, warm_ups=0):
    run = measure_process(python(OURS, path, str(min_count)), 1, warm_ups)
    tokens, cells = map(int, run.answer.split())
    return {
        "Corpus": name,
        "Words": f"{tokens:,}",
        "Non-zero cells": f"{cells:,}",
        "Matrix": megabytes(12 * cells) if cells > 10**5 else "",
        "Peak memory": megabytes(run.peak_bytes),
        "Time": duration(run.seconds),
    }


def trained(*commands):
    with gcide() as path:
        output = path.with_name("vectors")
        vecsearch.count_contexts(["compiles the kernels"])
        for options in commands:
            run = measure_process([*VECSEARCH, "train", path, "-o", output, *options.split()], 1, 0)
            index = vecsearch.load(output)
            related, similar = (vecsearch.score_pairs(index, name) for name in ("wordsim353", "simlex999"))
            yield {
                "Options": f"`{options}`",
                "WordSim-353": f"{related.spearman:.3f} ({related.answered} pairs)",
                "SimLex-999": f"{similar.spearman:.3f} ({similar.answered} pairs)",
                "Time": duration(run.seconds),
                "Peak memory": megabytes(run.peak_bytes),
                "File": megabytes(output.stat().st_size),
            }


@part("Training by counts and SVD")
def svd():
    """The whole command `vecsearch train` on GCIDE, once, with 100 dimensions. Scores are Spearman's."""
    yield from trained("--method svd", "--method svd --weighting tfidf", "--method svd --weighting raw")


@part("Training word2vec")
def word2vec():
    """The same for 5 epochs of gensim's word2vec. On several threads, scores vary a little by run."""
    yield from trained("--method word2vec", "--method word2vec --cbow")


@part("Training fastText")
def fasttext():
    """The same for 5 epochs of gensim's fastText."""
    yield from trained("--method fasttext")


if __name__ == "__main__":
    main()
