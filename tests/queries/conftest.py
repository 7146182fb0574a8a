import pytest

import vecsearch


@pytest.fixture(scope="session")
def sample():
    """The bundled vectors. Tests that attach anything to an index make their own."""
    return vecsearch.load()
