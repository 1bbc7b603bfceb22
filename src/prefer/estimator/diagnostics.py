"""The notes and warnings that the estimator emits."""

import sys
import warnings
from collections import Counter
from pathlib import Path

from prefer.classifier.predictor import Predictions
from prefer.classifier.record import FitRecord
from prefer.core.errors import PreferWarning
from prefer.core.formatting import format_count, format_counts
from prefer.core.progress import Progress
from prefer.core.results import Status


class StderrNotes(Progress):
    """A display of notes only."""

    def print_note(self, message: str) -> None:
        print(message, file=sys.stderr)


def emit_warning(message: str) -> None:
    """Emit a ``PreferWarning`` that points to the first caller outside this package."""
    warnings.warn(message, PreferWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def warn_about_fit(record: FitRecord) -> None:
    """Warn if the fit stopped early, or if training rows failed or were truncated."""
    if record.termination_status != "done":
        emit_warning(record.stop_reason)
    if status_counts := sum(map(Counter, record.failures), Counter[str]()):
        emit_warning(f"{_format_failures(status_counts)}; see record_.failures.")
    _warn_about_truncation(record.shortened)


def warn_about_predictions(predictions: Predictions, failure_detail: str) -> None:
    """Warn if rows failed or were truncated. ``failure_detail`` is the server's last error message."""
    if status_counts := Counter(status.value for status in predictions.failed.values()):
        emit_warning(
            f"{_format_failures(status_counts)}; classify(X).failed has their indices. scikit-learn's "
            "metrics reject None: pass scoring=prefer.score_macro_f1, which counts a failed row as wrong."
            + (f" Last error: {failure_detail}" if failure_detail else "")
        )
    _warn_about_truncation(predictions.statuses.count(Status.SHORTENED))


def _warn_about_truncation(row_count: int) -> None:
    if row_count:
        emit_warning(
            f"Truncated {format_count(row_count, 'row')} to max_input_tokens; "
            "classify(X).statuses marks each as 'shortened'."
        )


def _format_failures(status_counts: Counter[str]) -> str:
    return f"No prediction for {format_count(status_counts.total(), 'row')}: {format_counts(status_counts)}"
