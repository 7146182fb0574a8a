import numpy as np
import pytest

import vecsearch


@pytest.fixture(scope="session")
def sample():
    return vecsearch.load()


@pytest.fixture(scope="session")
def index_of():
    """An index of these words, with random vectors of very different lengths."""

    def build(words, dimensions=24, seed=0):
        words, random = words.split() if isinstance(words, str) else words, np.random.default_rng(seed)
        vectors = (random.standard_normal((len(words), dimensions)) + 0.4) * random.uniform(
            0.5, 4, (len(words), 1)
        )
        return vecsearch.Index(words, vectors)

    return build


@pytest.fixture(scope="session")
def corpus(sample):
    """600 sentences of the sample's words, drawn by Zipf's law."""
    words, random = [word for word in sample.words[:3000] if word.isalpha()], np.random.default_rng(1)
    shares = 1 / np.arange(1, len(words) + 1)
    drawn = iter(random.choice(len(words), 600 * 20, p=shares / shares.sum()))
    return [" ".join(words[next(drawn)] for _ in range(length)) for length in random.integers(1, 20, 600)]
