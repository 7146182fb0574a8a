"""Opens encoders that were saved on the bundled sample of version 0.1.0, which had some other words.

An encoder's weights follow from every word's rank, so only those very rows give it the same vectors.
"""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from vecsearch.formats.sources import SAMPLE
from vecsearch.index.words import Index, contents, default_threads, index_of
from vecsearch.runtime.files import PathLike

CHANGES = SAMPLE.with_name("sample-0.1.0.npz")
"""The `words` and `vectors` that today's sample lacks, and `rows`: each old row's place in both together."""


def index_for(path: PathLike, index: Index) -> Index:
    """`index`, or the sample of 0.1.0 if `index` is today's and the encoder was saved on that one."""
    if not contents(index).is_sample:
        return index
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            digest = json.loads(saved["header"].tobytes())["vectors"]["digest"]
    except Exception:  # Reading the encoder says what is wrong with its file.
        return index
    if digest == _digest(index):
        return index
    with np.load(CHANGES) as changes:
        rows = changes["rows"][: len(index)]
        words = SAMPLE.with_suffix(".words.txt").read_text("utf-8").split() + changes["words"].tolist()
        old = Index([words[row] for row in rows], np.vstack((np.load(SAMPLE), changes["vectors"]))[rows])
    if digest != _digest(old):
        return index
    return index_of(replace(contents(old), name="sample", is_sample=True), default_threads(index))


def _digest(index: Index) -> str:
    return hashlib.sha256(contents(index).vocabulary.blob.data).hexdigest()
