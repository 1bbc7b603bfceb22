"""The student: one ridge regression from hashed n-grams and a sentence embedding to the teacher's logits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prefer.classifier.decision import MIN_PROBABILITY, DecisionRule
from prefer.classifier.ensemble import Stage
from prefer.classifier.features import Features, HashedNgrams
from prefer.classifier.ngrams import MAX_BUCKETS, hash_ngrams
from prefer.core.progress import Progress
from prefer.core.results import Floats
from prefer.core.task import Row
from prefer.distill.privacy import compute_group_support, select_buckets

_FOLD_COUNT = 5
_RIDGE_PENALTY = 0.3
_EMBEDDING_VARIANCE = 0.3  # Summed over its dimensions. A row's n-grams have unit length.
_SYNTHETIC_WEIGHT = 0.5
_SOLVER_TOLERANCE = 1e-4
_LABEL_SMOOTHING = 0.04  # Gives a true label a finite logit.
_MAX_ACTIVE_BUCKETS = MAX_BUCKETS // 64  # Bounds the chance that an unseen n-gram collides with one.
_MAX_WEIGHT_COUNT = 1 << 21  # Bounds the file at about 12 MB.
_LOGIT_SCALE_BOUNDS = (0.01, 20.0)


@dataclass(frozen=True, eq=False)
class Student:
    """The stages, and for each real row its out-of-fold logits and whether the stages could read it."""

    stages: tuple[Stage, ...]
    logits: Floats
    is_readable: np.ndarray


def train_student(
    rows: Sequence[Row],
    groups: np.ndarray,
    targets: Floats,
    rule: DecisionRule,
    progress: Progress,
    embedding: tuple[Stage, Features] | None = None,
) -> Student:
    """Fit the probabilities ``targets``. ``embedding`` is a stage to refit, with its features of ``rows``.

    ``groups`` holds each real row's near-duplicate group, which is never split between folds. The remaining
    ``rows`` are synthetic. They may paraphrase a single real row, so they support no bucket.
    """
    progress.start_activity("Training the student", _FOLD_COUNT)
    real_count, ngrams = len(groups), hash_ngrams(rows, MAX_BUCKETS)
    group_support = compute_group_support(rows[:real_count], ngrams[:real_count], groups)
    vectors, mean_vector, vector_scale = _standardize_embeddings(
        embedding[1] if embedding else None, len(rows)
    )
    scores, intercept = _compute_target_scores(targets, rule)
    row_weights = _compute_row_weights(scores, real_count, rule)
    group_folds = np.arange(group_support.shape[0]) % _FOLD_COUNT
    folds = np.append(group_folds[groups], np.full(len(rows) - real_count, -1))

    def fit_without_fold(fold: int) -> tuple[HashedNgrams, Any, Floats, Floats]:
        bucket_count = min(_MAX_ACTIVE_BUCKETS, _MAX_WEIGHT_COUNT // scores.shape[1])
        buckets = select_buckets(group_support[group_folds != fold], bucket_count)
        extractor, mask = HashedNgrams(MAX_BUCKETS, buckets.astype(np.float32)), folds != fold
        features = extractor.select_active_buckets(ngrams).astype(float)
        weights = _fit_ridge(features[mask], vectors[mask], scores[mask], row_weights[mask])
        return extractor, features, weights[: len(buckets)], weights[len(buckets) :]

    out_of_fold_scores = np.zeros_like(scores)
    is_readable = embedding[1].is_answered if embedding else np.ones(len(rows), dtype=bool)
    for fold in range(_FOLD_COUNT):
        _, features, ngram_weights, vector_weights = fit_without_fold(fold)
        mask = folds == fold
        out_of_fold_scores[mask] = features[mask] @ ngram_weights + vectors[mask] @ vector_weights
        is_readable[mask] &= np.diff(features.indptr)[mask] > 0
        progress.advance_steps(1)
    out_of_fold_scores = out_of_fold_scores[:real_count] + intercept
    scale = _fit_logit_scale(out_of_fold_scores, targets[:real_count], rule)
    extractor, _, ngram_weights, vector_weights = fit_without_fold(_FOLD_COUNT)
    stages = [Stage(extractor, (scale * ngram_weights).astype(np.float32), scale * intercept - rule.bias)]
    if embedding:
        weights = scale * vector_scale * vector_weights
        stages.append(replace(embedding[0], weights=weights, bias=-mean_vector @ weights))
    return Student(tuple(stages), scale * out_of_fold_scores - rule.bias, is_readable[:real_count])


def _standardize_embeddings(features: Features | None, row_count: int) -> tuple[Floats, Floats, float]:
    """Return ``(values - mean) * scale``, which is zero for a failed row, then ``mean`` and ``scale``."""
    if features is None:
        return np.zeros((row_count, 0)), np.zeros(0), 1.0
    answered = features.values[features.is_answered]
    mean, scale = answered.mean(axis=0), (_EMBEDDING_VARIANCE / (answered.var(axis=0).sum() + 1e-6)) ** 0.5
    return (features.values - mean) * scale * features.is_answered[:, None], mean, float(scale)


def _compute_target_scores(targets: Floats, rule: DecisionRule) -> tuple[Floats, Floats]:
    """Return the smoothed and centered ``logits + rule.bias`` to regress on, and their intercept.

    A softmax gets no intercept, so a row with few known n-grams lies near the decision boundary.
    """
    probabilities = rule.compute_probabilities(rule.compute_logits(targets) + rule.bias)
    uniform = rule.compute_probabilities(np.zeros_like(targets))
    scores = rule.compute_logits((1 - _LABEL_SMOOTHING) * probabilities + _LABEL_SMOOTHING * uniform)
    if rule.is_multi_label:
        return scores - scores.mean(axis=0), scores.mean(axis=0)
    return scores - scores.mean(axis=1, keepdims=True), np.zeros(targets.shape[1])


def _compute_row_weights(scores: Floats, real_count: int, rule: DecisionRule) -> Floats:
    """Discount the synthetic rows. With one label per row, give each class the same total weight."""
    weights = np.where(np.arange(len(scores)) < real_count, 1.0, _SYNTHETIC_WEIGHT)
    if rule.is_multi_label:
        return weights
    probabilities = rule.compute_probabilities(scores)
    return weights * (probabilities / np.average(probabilities, axis=0, weights=weights)).mean(axis=1)


def _fit_ridge(ngrams: Any, vectors: Floats, scores: Floats, row_weights: Floats) -> Floats:
    """Return the weights of the sparse ``ngrams``, followed by those of the dense ``vectors``."""
    from scipy.sparse.linalg import LinearOperator, lsqr

    roots, split_index, transposed = np.sqrt(row_weights), ngrams.shape[1], ngrams.T
    features = LinearOperator(
        (len(scores), split_index + vectors.shape[1]),
        matvec=lambda weights: roots * (ngrams @ weights[:split_index] + vectors @ weights[split_index:]),
        rmatvec=lambda errors: np.append(transposed @ (roots * errors), (roots * errors) @ vectors),
        dtype=float,
    )
    options = {"damp": _RIDGE_PENALTY**0.5, "atol": _SOLVER_TOLERANCE, "btol": _SOLVER_TOLERANCE}
    return np.column_stack([lsqr(features, roots * column, **options)[0] for column in scores.T])


def _fit_logit_scale(scores: Floats, targets: Floats, rule: DecisionRule) -> float:
    """Minimize the cross-entropy with ``targets``. One uniform pseudo-row keeps the scale finite."""
    from scipy.optimize import minimize_scalar

    uniform = rule.compute_probabilities(np.zeros_like(targets))
    smoothed_targets = (len(targets) * targets + uniform) / (len(targets) + 1)

    def compute_loss(scale: float) -> float:
        probabilities = rule.compute_probabilities(scale * scores - rule.bias)
        log_likelihoods = smoothed_targets * np.log(probabilities + MIN_PROBABILITY)
        if rule.is_multi_label:
            log_likelihoods += (1 - smoothed_targets) * np.log(1 - probabilities + MIN_PROBABILITY)
        return float(-log_likelihoods.sum())

    return float(minimize_scalar(compute_loss, bounds=_LOGIT_SCALE_BOUNDS).x)
