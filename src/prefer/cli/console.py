"""Console output. Results go to standard output; progress and notes go to standard error."""

import json
import re
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any

import click

from prefer.core.formatting import format_count
from prefer.core.progress import Progress

if TYPE_CHECKING:
    from prefer.core.results import Interval, Usage
    from prefer.models import Models
    from prefer.models.config import RuntimeConfig

FAILED_ROWS_EXIT_CODE = 3
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_REDIRECTED_TABLE_WIDTH = 120
_TERMINAL_REFRESH_SECONDS = 0.1
_LOG_REFRESH_SECONDS = 10
# A local model sorts each batch of 256 rows by length, so a rate is representative only over a whole batch,
# or over a good part of a shorter activity.
_MIN_RATE_WINDOW_STEPS = 256
_MIN_RATE_WINDOW_FRACTION = 0.2
_MIN_RATE_WINDOW_SECONDS = 3


def escape_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret with their escape sequences."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def _clear_live_line() -> None:
    if sys.stderr.isatty():
        click.echo("\r\x1b[K", err=True, nl=False)


def print_line(text: str = "", *, bold: bool = False) -> None:
    """Print one line of a result."""
    _clear_live_line()
    click.secho(escape_control_characters(text), bold=bold or None)


def print_lines(*lines: str, as_notes: bool = False) -> None:
    """Print lines of a result. Set ``as_notes`` if standard output is reserved for JSON or rows."""
    for line in lines:
        _clear_live_line()
        click.echo(escape_control_characters(line), err=as_notes)


def print_notes(*notes: str) -> None:
    """Print lines on standard error."""
    print_lines(*notes, as_notes=True)


def print_json(*parts: Mapping[str, Any], **items: Any) -> None:
    """Print ``parts`` and ``items`` as one object. Values may be NumPy's, or have a ``classifier.schema``."""
    result = {key: value for part in (*parts, items) for key, value in part.items()}
    _clear_live_line()
    click.echo(json.dumps(result, default=_encode_json_value, allow_nan=False))


def _encode_json_value(value: Any) -> Any:
    from prefer.classifier.schema import encode_value

    if not is_dataclass(value):
        return value.tolist()
    if not isinstance(encoded := encode_value(value), dict):
        raise TypeError(f"{type(value).__name__} has no JSON schema. Write out its keys.")
    return encoded


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric_columns: Sequence[int] = ()
) -> None:
    """Print a table. The columns whose indices are in ``numeric_columns`` are right-aligned."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        title = Text(escape_control_characters(header))
        table.add_column(title, justify="right" if index in numeric_columns else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_control_characters(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else _REDIRECTED_TABLE_WIDTH).print(table)


def format_interval(interval: Interval) -> str:
    """Format an estimate with its 95% confidence interval."""
    return f"{interval.value:.2f} (95% interval {interval.low:.2f} to {interval.high:.2f})"


def format_cost(cost: float | None) -> str:
    """Format US dollars, with six decimals below one dollar."""
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost == 0 or cost >= 1 else f"${cost:.6f}".rstrip("0")


def format_duration(seconds: float) -> str:
    """Format an approximate duration in seconds, minutes or hours."""
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def format_usage(usage: Usage, seconds: float) -> str:
    """Format the calls, tokens, cost and time of a run."""
    if not (usage.calls or usage.input_tokens or usage.cost):
        cache_hits = f" ({format_count(usage.cache_hits, 'response')} from the cache)"
        return f"Used 0 calls{cache_hits if usage.cache_hits else ''}, in {seconds:.1f} s."
    cache_hits = f" ({usage.cache_hits:,} more from the cache)" if usage.cache_hits else ""
    return (
        f"Used {format_count(usage.calls, 'call')}{cache_hits}, {usage.input_tokens:,} tokens in and "
        f"{usage.output_tokens:,} out, cost {format_cost(usage.cost)}, in {seconds:.1f} s."
    )


class RemainingTimeEstimator:
    """Extrapolates the rate over the latter half of the time since the first completed step.

    That window excludes model loading, and an initial burst of cache hits or resumed rows.
    """

    def __init__(self, total: int) -> None:
        self._total = total
        self._samples: deque[tuple[float, int]] = deque()
        self._first_timestamp = 0.0

    def add_sample(self, timestamp: float, completed_count: int) -> None:
        """Record that ``completed_count`` steps were complete at ``timestamp``."""
        if not self._samples:
            self._first_timestamp = timestamp
        self._samples.append((timestamp, completed_count))
        while len(self._samples) > 2 and self._samples[1][0] <= (self._first_timestamp + timestamp) / 2:
            self._samples.popleft()

    def estimate_seconds(self) -> float | None:
        """Return the remaining time, or None while the window is too short to extrapolate from."""
        (start_time, start_count), (end_time, end_count) = self._samples[0], self._samples[-1]
        seconds, step_count = end_time - start_time, end_count - start_count
        min_step_count = min(_MIN_RATE_WINDOW_STEPS, _MIN_RATE_WINDOW_FRACTION * self._total)
        if seconds < _MIN_RATE_WINDOW_SECONDS or step_count < min_step_count or end_count >= self._total:
            return None
        return (self._total - end_count) * seconds / step_count


class ConsoleProgress(Progress):
    """One live line on a terminal, or a periodic plain line when standard error is redirected."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._refresh_seconds = _TERMINAL_REFRESH_SECONDS if self._is_terminal else _LOG_REFRESH_SECONDS
        self.start_activity("")

    def start_activity(self, activity: str, total: int | None = None) -> None:
        """Show a new activity. An empty ``activity`` clears the live line."""
        self._activity, self._total, self._completed_count = escape_control_characters(activity), total, 0
        self._estimator = RemainingTimeEstimator(total or 0)
        self._render_line()

    def advance_steps(self, step_count: int = 1) -> None:
        """Count completed steps, and refresh the line if that is due."""
        if not step_count:
            return
        self._completed_count += step_count
        self._estimator.add_sample(time.monotonic(), self._completed_count)
        if time.monotonic() - self._render_time > self._refresh_seconds:
            self._render_line()

    def print_note(self, message: str) -> None:
        """Print a line that stays on the screen."""
        print_notes(message)

    def _render_line(self) -> None:
        self._render_time = time.monotonic()
        line = self._activity
        if self._completed_count and self._total:
            line += f": {min(self._completed_count, self._total):,} of {self._total:,}"
            if (seconds := self._estimator.estimate_seconds()) is not None:
                line += f", about {format_duration(seconds)} left"
        elif self._completed_count:
            line += f": {self._completed_count:,}"
        _clear_live_line()
        if self._activity:
            max_width = shutil.get_terminal_size().columns - 1 if self._is_terminal else None
            click.echo(line[:max_width], err=True, nl=not self._is_terminal)


@contextmanager
def report_usage(progress: Progress, get_usage: Callable[[], Usage]) -> Generator[None]:
    """Print the usage when the block ends, also if it fails after making calls."""
    start_time, is_finished = time.monotonic(), False
    try:
        yield
        is_finished = True
    finally:
        progress.start_activity("")
        if is_finished or get_usage().calls:
            progress.print_note(format_usage(get_usage(), time.monotonic() - start_time))


@contextmanager
def open_runtime(connection: RuntimeConfig) -> Generator[Models]:
    """Open the models for a command, and print their usage at the end."""
    from prefer.models import Models

    progress = ConsoleProgress()
    with Models(connection, progress) as models, report_usage(progress, lambda: models.usage):
        yield models
