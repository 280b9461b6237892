"""The ONNX files that a training run writes by itself."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from unigym.checkpoints.run_directory import explain_write_errors
from unigym.core.errors import UnigymError
from unigym.core.files import open_atomic
from unigym.settings.run import RunSettings

_LATEST_STEM = "policy-latest"

log = logging.getLogger("unigym")


@dataclass
class RunExporter:
    """`is_expected` is whether the backend's users need the files. Otherwise only earlier exports are updated."""

    directory: Path
    settings: RunSettings
    is_expected: bool

    def export_interval(self, step: int) -> None:
        """Export the checkpoints of `step`. Their files outlive them, and a failure does not stop training."""
        try:
            for path in self._list_checkpoints(step) if self.is_expected else ():
                self._export_source(path)
        except UnigymError as error:
            log.warning("%s", error)

    def export_final(self, step: int, *, is_interval: bool) -> None:
        """Export the best models, and the checkpoints of `step` as the latest ones. `is_interval` adds a copy."""
        with ExitStack() as exports:  # which runs all of them, even if another program has locked one file
            for path in self._list_checkpoints(step) if self.is_expected else ():
                exports.callback(self._export_latest, path, is_interval)
            if self.is_expected or any(self.directory.glob("*/policy.onnx")):
                self._export_source(self.directory)

    def _export_latest(self, checkpoint_path: Path, is_interval: bool) -> None:
        exported_paths = self._export_source(checkpoint_path, _LATEST_STEM)
        for source in exported_paths if is_interval else ():
            target = source.with_name(f"policy-{checkpoint_path.stem}{source.name.removeprefix(_LATEST_STEM)}")
            with explain_write_errors(target), open_atomic(target) as file:
                file.write(source.read_bytes())

    def _list_checkpoints(self, step: int) -> list[Path]:
        return sorted(self.directory.glob(f"*/checkpoint-{step}.pt"))

    def _export_source(self, source: Path, stem: str | None = None) -> list[Path]:
        from unigym.experiments.export import export_policies  # keeps onnx out of start-up

        with torch.random.fork_rng(devices=[]):
            return export_policies(source, self.settings, stem=stem)
