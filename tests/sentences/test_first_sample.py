from pathlib import Path

import numpy as np
import pytest

import vecsearch
from vecsearch import SentenceEncoder, VecsearchError

# Version 0.1.0 saved this file, from SentenceEncoder(vecsearch.load(), "sif").fit(SENTENCES), and gave these
# first columns. Only its sample has "damn", and only today's has "volcano" and "sewing".
SAVED = Path(__file__).with_name("sample-0.1.0.encoder")
SENTENCES = [
    "The cat sat on the mat.",
    "A damn volcano buried the sewing machine.",
    "Prices fell sharply in 2008.",
]
COLUMNS = [
    [0.0011323, 0.0002794, -0.0022195],
    [-0.0006401, 0.0004309, 0.000431],
    [-0.00377, 0.0030736, 0.0036287],
]


def test_an_encoder_of_the_first_sample_gives_the_same_vectors(tmp_path):
    encoder = SentenceEncoder.load(SAVED, vecsearch.load())
    encoder.save(tmp_path / "again")
    for one in (encoder, SentenceEncoder.load(tmp_path / "again", vecsearch.load())):
        np.testing.assert_allclose(one.encode(SENTENCES)[:, :3], COLUMNS, atol=1e-6)


def test_other_encoders_keep_the_index_that_they_are_given(tmp_path):
    index = vecsearch.load()
    SentenceEncoder(index, "mean").save(tmp_path / "new")
    assert SentenceEncoder.load(tmp_path / "new", index).index is index
    with pytest.raises(VecsearchError, match="other vectors"):
        SentenceEncoder.load(SAVED, vecsearch.load(limit=5000))
