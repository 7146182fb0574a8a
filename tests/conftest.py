import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from vecsearch.cli.main import main

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def folder_named_by(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def data_folder():
    """Public test sets and small vector files: see docs/development.md."""
    return folder_named_by("VECSEARCH_TEST_DATA")


@pytest.fixture(scope="session")
def vectors_folder():
    """lg.bin, lg-cased.bin and glove100.txt: see docs/development.md."""
    return folder_named_by("VECSEARCH_VECTORS")


@pytest.fixture
def cli():
    """Runs the command in this process. The result has stdout, stderr and exit_code."""

    def run(*arguments, input=None):
        return CliRunner().invoke(main, [str(a) for a in arguments], input=input, catch_exceptions=False)

    return run
