"""Shows a run's progress: as a live display on a terminal, and as plain lines in a pipe and in log.txt."""

import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from unigym.core.text import escape_unprintable, format_duration, format_number
from unigym.loggers.terminal import escape_unencodable_output, is_quiet, log

if TYPE_CHECKING:
    from rich.live import Live

LINE_INTERVAL_SECONDS = 5.0


@dataclass
class RunDetails:
    """What the trainer knows besides its training episodes. The dicts are by behavior."""

    total_steps: int | None = None
    evaluation_returns: dict[str, float] = field(default_factory=dict)
    ratings: dict[str, float] = field(default_factory=dict)


@dataclass
class Status:
    step_count: int
    elapsed_seconds: float
    steps_per_second: float
    behaviors: dict[str, tuple[float | None, int]]  # mean return, episode count
    return_label: str
    details: RunDetails

    def format_progress(self) -> str:
        steps, total, speed = self.step_count, self.details.total_steps, self.steps_per_second
        parts = [f"{steps:,} steps", f"{format_number(speed)} steps/s", format_duration(self.elapsed_seconds)]
        if total:
            parts[0] = f"{steps:,}/{total:,} steps ({min(steps / total, 1):.0%})"
            if speed > 0:
                parts.append(f"{format_duration(min(max(total - steps, 0) / speed, 1e9))} left")
        return ", ".join(parts)

    def format_returns(self) -> list[str]:
        lines = []
        for name, (mean_return, episode_count) in self.behaviors.items():
            parts = [f"{self.return_label} {format_number(mean_return)}"]
            for label, values in (
                ("evaluation return", self.details.evaluation_returns),
                ("Elo", self.details.ratings),
            ):
                parts += [f"{label} {format_number(values[name])}"] if name in values else []
            lines += [f"{escape_unprintable(name)}: {', '.join(parts)}, {episode_count:,} episodes"] * (
                episode_count > 0
            )
        return lines


def _is_debugging() -> bool:
    return bool(sys.gettrace() or sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID))


class _DebuggerGuard:
    """Wraps the live display's stdout, and gives the terminal back as soon as a debugger prints to it."""

    def __init__(self, display: "ProgressDisplay") -> None:
        self._display, self._stream = display, sys.stdout

    def write(self, text: str) -> int:
        if _is_debugging() and sys.stdout is self:
            self._display.close()
            self._stream = sys.stdout
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class ProgressDisplay:
    def __init__(self, elapsed_seconds: float) -> None:
        self._is_terminal = sys.stdout is not None and sys.stdout.isatty()
        self._last_line_seconds = elapsed_seconds
        self._live: Live | None = None

    def show_status(self, status: Status) -> None:
        if self._is_terminal and not is_quiet():
            self._render_live(status)
        if status.elapsed_seconds - self._last_line_seconds >= LINE_INTERVAL_SECONDS:
            self._last_line_seconds = status.elapsed_seconds
            line = " | ".join([status.format_progress(), *status.format_returns()])
            log.info(line, extra={"file_only": self._is_terminal})

    def close(self) -> None:
        self._is_terminal = False
        if self._live:
            self._live.stop()

    def _render_live(self, status: Status) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        if self._live is None:
            console = Console(file=sys.stdout, markup=False, emoji=False, highlight=False)
            if not console.is_interactive or _is_debugging():  # such as TERM=dumb
                self._is_terminal = False
                return
            escape_unencodable_output()
            self._live = Live(console=console, auto_refresh=False, transient=True)
            self._live.start()
            sys.stdout = _DebuggerGuard(self)  # until the display stops
        header = Table.grid(padding=(0, 1))
        total_steps = status.details.total_steps
        bar = [ProgressBar(total_steps, status.step_count, width=20)] if total_steps else []
        header.add_row(*bar, status.format_progress())
        self._live.update(Group(header, *status.format_returns()), refresh=True)
