import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest
import stored_runs


@pytest.fixture(scope="session")
def executor():
    """One subprocess for all of these tests, which keeps their plugins out of the other tests' registries."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), stored_runs.import_plugin) as pool:
        yield pool


@pytest.fixture
def call_isolated(executor, tmp_path):
    """Return a function that calls `function(*args, **kwargs)` in the subprocess, from the test's directory."""
    executor.submit(os.chdir, tmp_path).result()
    return lambda function, *args, **kwargs: executor.submit(function, *args, **kwargs).result()


@pytest.fixture
def shorten_final_evaluation():
    """Keep the default length."""
