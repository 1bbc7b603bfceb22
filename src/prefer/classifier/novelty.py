"""Detection of rows that are unlike the training rows, from the means of their embeddings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from prefer.core.results import Floats

if TYPE_CHECKING:
    from prefer.classifier.ensemble import Classifier

EXPECTED_UNFAMILIAR_RATE = 0.03  # of rows like the training rows, as measured at _THRESHOLD_Z_SCORE
LOGIT_SHRINKAGE = 0.25  # for an unfamiliar row, which keeps its label and loses most of its margin
_THRESHOLD_Z_SCORE = 2.1
_MIN_ROW_COUNT = 10  # the mean of fewer rows is unreliable, and resembles each of them
_MIN_CLASS_SIZE = 5  # for a class to have its own centroid, for the same reasons
_MIN_DRIFT_RATIO, _MIN_DRIFT_COUNT = 4, 5  # a threshold from fifty rows varies by a factor of 2 to 3


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """Flag an embedding whose cosine similarity to every one of ``centroids`` is below ``min_similarity``."""

    centroids: Floats
    min_similarity: float

    def flag_rows(self, embeddings: Floats) -> np.ndarray:
        """Return a mask of the unfamiliar rows."""
        return (embeddings @ self.centroids.T).max(axis=1) < self.min_similarity


def fit_novelty_detector(
    embeddings: Floats, targets: np.ndarray, background: Floats
) -> NoveltyDetector | None:
    """Fit the mean of all rows and of each large class, and a threshold on leave-one-out similarities.

    ``embeddings`` are of distinct rows, and ``targets`` is their indicator matrix. The centroids are
    orthogonal to the mean of ``background``: unrelated texts share that direction with every row.
    """
    if len(embeddings) < _MIN_ROW_COUNT:
        return None
    shared = background.sum(axis=0)
    embeddings = embeddings - np.outer(embeddings @ shared, shared) / (shared @ shared + 1e-12)
    membership = np.column_stack([np.ones(len(targets)), targets[:, targets.sum(axis=0) >= _MIN_CLASS_SIZE]])
    sums = membership.T @ embeddings
    products, own_terms = embeddings @ sums.T, membership * (embeddings**2).sum(axis=1, keepdims=True)
    squared_norms = (sums**2).sum(axis=1) - 2 * membership * products + own_terms
    similarities = ((products - own_terms) / np.sqrt(np.maximum(squared_norms, 1e-12))).max(axis=1)
    threshold = similarities.mean() - _THRESHOLD_Z_SCORE * similarities.std() - 1e-6
    return NoveltyDetector(sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-12), float(threshold))


def describe_drift(classifier: Classifier, unfamiliar_count: int, row_count: int) -> str | None:
    """Return a warning if far more rows are unfamiliar than the fit leads one to expect."""
    expected_rate = classifier.record.unfamiliar_rate
    if not expected_rate or unfamiliar_count < max(
        _MIN_DRIFT_COUNT, _MIN_DRIFT_RATIO * expected_rate * row_count
    ):
        return None
    return (
        f"{unfamiliar_count / row_count:.0%} of the rows are unfamiliar, against about {expected_rate:.0%} "
        "of rows like the training rows. Label a sample of this input (prefer sample) and refit."
    )
