"""Active learning: select uncertain rows that differ from each other."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from prefer.classifier.decision import DecisionRule
from prefer.classifier.ngrams import hash_ngrams
from prefer.classifier.predictor import Predictions, Predictor
from prefer.classifier.sampling import ScoredSample, sample_rows, score_rows
from prefer.core.errors import InputError, ModelError, PreferWarning, validate_integer
from prefer.core.results import Floats, Status
from prefer.core.task import Row

if TYPE_CHECKING:
    from prefer.estimator import PreferClassifier

DEFAULT_ROW_COUNT = 25
DEFAULT_LIMIT = 1000
_BUCKET_COUNT = 1 << 18
_SAME_SUGGESTION_FACTOR = 0.8  # Spreads the selection over the classes.
_MIN_FACTOR = 1e-6  # Keeps logarithms finite.


@dataclass(frozen=True)
class ReviewCandidate:
    """A row to label.

    Attributes
    ----------
    position : int
        The row's index in the input, from 0.
    row : tuple of str
        The text of each field.
    suggestion : label
        The classifier's prediction, which is a list for a multi-label classifier.
    confidence : float
        The probability that the suggestion is correct.
    """

    position: int
    row: Row
    suggestion: Any
    confidence: float


@dataclass(frozen=True)
class ReviewResult:
    """The candidates, most informative first, and the sample that they were selected from."""

    candidates: list[ReviewCandidate]
    sample: ScoredSample
    notes: list[str]


def review(
    classifier: "PreferClassifier",  # noqa: UP037 (inspect.signature would evaluate a bare name)
    unlabeled: Any,
    n: int = DEFAULT_ROW_COUNT,
    *,
    limit: int = DEFAULT_LIMIT,
    random_state: int = 0,
) -> list[ReviewCandidate]:
    """Select the rows whose labels would improve a classifier most.

    Parameters
    ----------
    classifier : PreferClassifier
        A fitted classifier. Its training rows are never selected.
    unlabeled : array-like or data frame
        The rows to select from.
    n : int, default=25
        The number of rows to select.
    limit : int, default=1000
        The maximum number of rows to score, drawn at random.
    random_state : int, default=0
        The seed of that draw.

    Returns
    -------
    list of ReviewCandidate
        The most informative row comes first.
    """
    rows = classifier.rows_of(unlabeled)
    with classifier.open_predictor() as predictor:
        result = review_rows(predictor, rows, n, limit=limit, seed=random_state)
        if result.sample.failures:
            warnings.warn(" ".join(result.notes), PreferWarning, stacklevel=2)
        elif result.notes:
            predictor.models.progress.print_note(" ".join(result.notes))
    return result.candidates


def review_rows(
    predictor: Predictor,
    rows: Sequence[Row],
    n: int = DEFAULT_ROW_COUNT,
    *,
    limit: int = DEFAULT_LIMIT,
    seed: int = 0,
) -> ReviewResult:
    """Score a random sample of up to ``limit`` new rows, and select ``n`` of them."""
    validate_integer("n", n, 1)
    indices, notes = sample_rows(rows, predictor.classifier.record.fingerprints, limit, seed)
    if not indices:
        raise InputError(" ".join(["No row is left to label.", *notes, "Provide new rows."]))
    sample = score_rows(predictor, rows, indices)
    if not sample.rows:
        raise ModelError(" ".join(["No row was scored, so there is nothing to select from.", *sample.notes]))
    notes += sample.notes
    if len(sample.rows) < n:
        notes.append(f"There were only {len(sample.rows):,} to select from, not the {n:,} requested.")
    rule = predictor.classifier.decision_rule
    selected = select_uncertain_rows(sample.rows, sample.probabilities, rule, n)
    statuses, depths = [Status.OK] * len(sample.rows), np.ones(len(sample.rows))
    predictions = Predictions(rule, sample.probabilities, statuses, depths)
    labels, confidences = predictions.labels, predictions.confidences.tolist()
    candidates = [
        ReviewCandidate(sample.indices[index], sample.rows[index], labels[index], confidences[index])
        for index in selected
    ]
    return ReviewResult(candidates, sample, notes)


def select_uncertain_rows(
    rows: Sequence[Row], probabilities: Floats, rule: DecisionRule, n: int
) -> list[int]:
    """Greedily take the most uncertain row, then penalize the rows that share its n-grams or suggestion."""
    ngrams = hash_ngrams(rows, _BUCKET_COUNT)
    suggestions = rule.decide_labels(probabilities).reshape(len(rows), -1)
    log_scores = np.log(np.maximum(1 - _compute_probability_margins(probabilities, rule), _MIN_FACTOR))
    selected = list[int]()
    for _ in range(min(n, len(rows))):
        selected.append(best_index := int(log_scores.argmax()))
        similarities = ngrams @ ngrams[[best_index]].toarray().ravel()
        log_scores += 2 * np.log(np.maximum(1 - similarities, _MIN_FACTOR))
        log_scores += np.log(_SAME_SUGGESTION_FACTOR) * (suggestions == suggestions[best_index]).all(axis=1)
        log_scores[best_index] = -np.inf
    return selected


def _compute_probability_margins(probabilities: Floats, rule: DecisionRule) -> Floats:
    """Return each row's distance from the decision boundary, from 0 to 1."""
    biased_probabilities = rule.compute_probabilities(rule.compute_logits(probabilities) + rule.bias)
    if rule.is_multi_label:
        return np.abs(2 * biased_probabilities - 1).min(axis=1)
    return np.ptp(np.sort(biased_probabilities, axis=1)[:, -2:], axis=1)
