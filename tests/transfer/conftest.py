import pytest
from stock_runs import extract_stock_run


@pytest.fixture(scope="session")
def stock_run(tmp_path_factory):
    """Tests that change the run, or write into it, extract their own copy."""
    return extract_stock_run(tmp_path_factory.mktemp("results"))
