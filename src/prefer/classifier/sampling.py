"""A random sample of unlabelled rows, with a classifier's probabilities for each."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from prefer.classifier.predictor import Predictor
from prefer.core.errors import validate_integer
from prefer.core.fingerprint import compute_fingerprint
from prefer.core.formatting import format_counts
from prefer.core.results import Floats, Status
from prefer.core.task import Row, is_empty

# A batch that exhausts the budget before its last stage yields no row, so batches shrink under a budget.
_MIN_BATCH_SIZE = 16
_COST_LIMITED_BATCH_SIZE = 64


@dataclass(frozen=True, eq=False)
class ScoredSample:
    """The rows that were scored, in random order, with their ``indices`` in the input.

    ``depths`` holds the number of stages that each went through. ``failures`` counts the other sampled rows
    by status. Rows beyond the budget count as "budget".
    """

    indices: list[int]
    rows: list[Row]
    probabilities: Floats
    depths: np.ndarray
    failures: dict[str, int]
    notes: list[str]

    @property
    def is_budget_exhausted(self) -> bool:
        """Whether the budget ended the scoring early."""
        return Status.BUDGET in self.failures


def sample_rows(
    rows: Sequence[Row], excluded_fingerprints: Collection[str], limit: int, seed: int
) -> tuple[list[int], list[str]]:
    """Return the indices of up to ``limit`` distinct rows, and notes. A higher limit extends the sample."""
    validate_integer("limit", limit, 1)
    validate_integer("random_state", seed, 0)
    excluded, indices, skipped_counts = set(excluded_fingerprints), dict[str, int](), Counter[str]()
    for index in np.random.default_rng(seed).permutation(len(rows)).tolist():
        fingerprint = compute_fingerprint(rows[index])
        if is_empty(rows[index]):
            skipped_counts["empty"] += 1
        elif fingerprint in excluded:
            skipped_counts["already labelled"] += 1
        elif indices.setdefault(fingerprint, index) != index:
            skipped_counts["repeated"] += 1
        elif len(indices) == limit:
            break
    notes = [f"Rows skipped: {format_counts(skipped_counts)}."] if skipped_counts else []
    if len(indices) + skipped_counts.total() < len(rows):
        notes.append(f"Sampled a random {limit:,} of the {len(rows):,} rows. Raise the limit to use more.")
    return list(indices.values()), notes


def score_rows(predictor: Predictor, rows: Sequence[Row], indices: list[int]) -> ScoredSample:
    """Predict the rows at ``indices`` in order, so that a budget leaves a random sample of finished rows."""
    predictor.start_progress(f"Scoring {len(indices):,} rows", len(indices))
    statuses, probability_batches, depths = list[Status](), list[Floats](), list[int]()
    while len(statuses) < len(indices):
        batch_indices = indices[len(statuses) : len(statuses) + _select_batch_size(predictor)]
        predictions = predictor.predict([rows[index] for index in batch_indices])
        statuses += predictions.statuses
        probability_batches.append(predictions.probabilities[predictions.has_label])
        depths += predictions.depths[predictions.has_label].tolist()
        if Status.BUDGET in predictions.statuses:
            statuses += [Status.BUDGET] * (len(indices) - len(statuses))
    scored_indices = list(compress(indices, (status.has_label for status in statuses)))
    failures = dict(Counter(status.value for status in statuses if not status.has_label))
    notes = [f"Rows excluded because they got no label: {format_counts(failures)}."] if failures else []
    if not scored_indices and (detail := predictor.models.get_last_failure_detail()):
        notes.append(f"The last failure was: {detail}")
    if Status.BUDGET in failures:
        notes.append("The budget ended the scoring. Run it again to continue: cached responses are free.")
    if truncated_count := statuses.count(Status.SHORTENED):
        notes.append(f"Rows shortened to fit the model's input: {truncated_count:,}.")
    scored_rows, probabilities = [rows[index] for index in scored_indices], np.vstack(probability_batches)
    return ScoredSample(scored_indices, scored_rows, probabilities, np.array(depths), failures, notes)


def _select_batch_size(predictor: Predictor) -> int:
    models, batch_size = predictor.models, predictor.batch_size
    if models.calls_left is not None:
        affordable_row_count = models.calls_left // len(predictor.classifier.stages)
        return min(batch_size, max(affordable_row_count // 2, _MIN_BATCH_SIZE))
    return batch_size if models.cost_left is None else min(batch_size, _COST_LIMITED_BATCH_SIZE)
