"""Warnings about an evaluation, shared by the text output, the JSON output and the report."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prefer.core.formatting import format_counts, quote_values
from prefer.core.results import Status

if TYPE_CHECKING:
    from prefer.evaluation.evaluation import Evaluation

_MIN_ROWS_PER_CLASS = 5  # below this, the macro-F1 interval covers less than 95%


def generate_notes(evaluation: Evaluation) -> Iterator[str]:
    """Yield the warnings that apply to ``evaluation``."""
    predictions, known_count = evaluation.predictions, len(evaluation.predictions.classes)
    if evaluation.is_training_row.any():
        yield _describe_overlap(evaluation)
    if predictions.failed:
        yield _describe_failures(evaluation)
    if labels := [score.label for score in evaluation.classes[known_count:]]:
        row_count = evaluation.outcomes.true_indicators[:, known_count:].any(axis=1).sum()
        yield (
            f"Rows with a label that the classifier does not know: {row_count:,} ({quote_values(labels)}). "
            "They count as wrong. Correct those labels, or fit again with them."
        )
    if row_count := predictions.statuses.count(Status.SHORTENED):
        yield f"Rows shortened to the model's input limit: {row_count:,}."
    if evaluation.unfamiliar_count:
        counts = f"{evaluation.unfamiliar_count:,} of {evaluation.row_count:,}"
        yield f"Rows unlike the training rows (unfamiliar): {counts}. They have a label and are scored."
    known_scores = evaluation.classes[:known_count]
    if labels := [score.label for score in known_scores if score.row_count < _MIN_ROWS_PER_CLASS]:
        yield (
            f"Classes with fewer than {_MIN_ROWS_PER_CLASS} test rows: {quote_values(labels)}. "
            "Their scores are unreliable, and the macro-F1 interval is too narrow."
        )
    if not evaluation.beats_baseline:
        yield _describe_baseline(evaluation)
    if evaluation.comparison and (row_count := evaluation.comparison.other_failed_count):
        yield f"Rows that got no label from the other classifier: {row_count:,}."


def _describe_overlap(evaluation: Evaluation) -> str:
    counts = f"{evaluation.is_training_row.sum():,} of {evaluation.row_count:,}"
    note = f"Test rows that were also training rows: {counts}. They inflate the scores."
    if evaluation.is_training_row.all():
        return f"{note} Evaluate on held-out rows."
    scores = evaluation.outcomes.select_rows(~evaluation.is_training_row).compute_scores()
    *clauses, last = (f"{_get_score_name(evaluation, key)} is {score:.2f}" for key, score in scores.items())
    return f"{note} On the other rows, {', '.join(clauses)} and {last}."


def _describe_failures(evaluation: Evaluation) -> str:
    counts = Counter(status.value for status in evaluation.predictions.failed.values())
    note = f"Rows that got no label: {counts.total():,} ({format_counts(counts)}). They count as wrong."
    if evaluation.exceeded_budget:
        note += " The budget ended the run: raise it, and run the same command to resume."
    elif evaluation.failure_detail:
        note += f" The server's last message: {evaluation.failure_detail}"
    return note


def _describe_baseline(evaluation: Evaluation) -> str:
    deficits = " or ".join(
        f"{_get_score_name(evaluation, key)} ({getattr(evaluation, key).value:.2f} against "
        f"{getattr(evaluation.baseline, key):.2f})"
        for key in evaluation.keys_at_baseline
    )
    kind = "constant" if evaluation.is_multi_label else "majority-class"
    baseline = evaluation.baseline.format_summary()
    return f"The classifier does not beat the {kind} baseline ({baseline}) on {deficits}."


def _get_score_name(evaluation: Evaluation, key: str) -> str:
    name = evaluation.score_names[key]
    return name[0].lower() + name[1:]
