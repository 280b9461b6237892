import logging
import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import ONNX Runtime themselves
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's idle threads spin at the start of every subprocess
os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"  # zeroing huge pages for a replay buffer takes longer than a short run


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def reset_plugins(monkeypatch):
    """Otherwise the workers of every later test would import a test's plugin, and with it PyTorch."""
    monkeypatch.setattr("unigym.core.plugins._plugin_modules", [])


@pytest.fixture(autouse=True)
def skip_workbook(monkeypatch):
    """Probes have thousands of episodes, whose rows take longer to write than training. `read_sheet` reads the logs."""
    monkeypatch.setattr("unigym.loggers.writer.LogWriter._write_workbook", lambda self: None)


@pytest.fixture(autouse=True)
def shorten_final_evaluation(monkeypatch):
    """Its minimum length exceeds most training runs here. The tests of final scores override this fixture."""
    monkeypatch.setattr("unigym.loops.scoring._MIN_FINAL_STEPS", 60)


@pytest.fixture
def caplog(caplog, monkeypatch):
    """Attach pytest's handler directly, since a run disables propagation to the root logger."""
    log = logging.getLogger("unigym")
    monkeypatch.setattr(log, "handlers", [*log.handlers, caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    return caplog


@pytest.fixture
def capture_results(monkeypatch):
    """Maps each `CapturedFunction` that is called during the test to its `is_captured`."""
    from unigym.capture import CapturedFunction

    results, run_first_call = {}, CapturedFunction._run_first_call

    def record_first_call(self, inputs):
        outputs = run_first_call(self, inputs)
        results[self] = self.is_captured
        return outputs

    monkeypatch.setattr(CapturedFunction, "_run_first_call", record_first_call)
    return results
