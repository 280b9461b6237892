import pytest

from unigym.experiments import demonstrations


@pytest.fixture
def mock_demo(monkeypatch):
    """A function that takes recordings, and returns a value of the setting `demo` that loads them."""

    def set_recordings(recordings):
        monkeypatch.setattr(demonstrations.DemonstrationLoader, "_read_source", lambda *_: recordings)
        return "mock"

    return set_recordings
