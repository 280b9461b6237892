import pytest


@pytest.fixture
def skip_workbook():
    """Override the global fixture, since these tests check the workbook."""
