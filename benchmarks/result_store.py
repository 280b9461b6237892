"""A benchmark's stored results: one line of JSON for each run, which a repeat of that run replaces."""

import json
import tempfile
from pathlib import Path

from filelock import FileLock


class ResultStore:
    def __init__(self, name: str, *fields: str) -> None:
        """`fields` identify a run."""
        self.file, self.fields = Path(__file__).with_name(f"{name}.jsonl"), fields

    def get_key(self, row: dict) -> tuple:
        return tuple(row[field] for field in self.fields)

    def load_rows(self) -> dict[tuple, dict]:
        rows = map(json.loads, self.file.read_text().splitlines()) if self.file.exists() else []
        return {self.get_key(row): row for row in rows}

    def store_row(self, row: dict) -> None:
        """Several parts of a benchmark may be running at once."""
        with FileLock(Path(tempfile.gettempdir(), f"unigym-{self.file.stem}.lock")):
            rows, temporary = self.load_rows() | {self.get_key(row): row}, self.file.with_suffix(".partial")
            temporary.write_text("".join(json.dumps(rows[key]) + "\n" for key in sorted(rows)))
            temporary.replace(self.file)
