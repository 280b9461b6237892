"""The findings of a run: each is printed once, and is withdrawn if later evidence refutes it."""

import logging
from dataclasses import dataclass, field
from typing import Any

from unigym.core.text import escape_unprintable
from unigym.diagnostics.context import Verdicts

log = logging.getLogger("unigym")


@dataclass
class FindingLog:
    """Both lists hold the entries of `findings` in the summary: `code`, `behavior`, `step` and `message`."""

    active: list[dict[str, Any]] = field(default_factory=list)
    withdrawn: list[dict[str, Any]] = field(default_factory=list)

    def apply_verdicts(self, behavior: str, step: int, verdicts: Verdicts) -> None:
        for code, message in verdicts.items():
            active, withdrawn = (_find_entry(entries, behavior, code) for entries in (self.active, self.withdrawn))
            if message and not active:
                self.active.append({"code": code, "behavior": behavior, "step": step, "message": message})
                if not withdrawn:
                    log.warning(escape_unprintable(f"{behavior}, step {step:,} [{code}]: {message}"))
            elif active and not message:
                self.active.remove(active)
                if not withdrawn:
                    self.withdrawn.append(active)
                    log.info(escape_unprintable(f"{behavior}, step {step:,}: {code} no longer applies."))


def _find_entry(entries: list[dict[str, Any]], behavior: str, code: str) -> dict[str, Any] | None:
    return next((entry for entry in entries if (entry["behavior"], entry["code"]) == (behavior, code)), None)
