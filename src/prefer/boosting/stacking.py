"""The stacker: a small, strongly regularized logistic model that adds a stage to the ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prefer.boosting.base_learners import BaseLearner
from prefer.boosting.training_set import TrainingSet
from prefer.classifier.decision import MIN_PROBABILITY, DecisionRule
from prefer.core.results import Floats

_PREVIOUS_WEIGHT_PRIOR_STD = 0.25
_OFFSET_PRIOR_STD = 1.0
_MULTI_LABEL_THRESHOLD = 0.35  # F1 is maximized at a probability of half the attainable F1
_MULTI_LABEL_PRIOR_ODDS = 3.0  # against a label, before any row is seen
_CHANCE_IMBALANCE = 0.25  # the deviation in log-frequency that sampling fifty rows explains


@dataclass(frozen=True, eq=False)
class Stacker:
    """``logits = previous_logit_weight * previous_logits + features @ weights + bias``.

    ``logits`` and ``losses`` are for the real training rows, from out-of-fold base learners.
    ``prior_penalty`` is the negative log-prior of the coefficients, and ``logit_std`` the standard
    deviation of the stage's own term.
    """

    previous_logit_weight: float
    weights: Floats
    bias: Floats
    logits: Floats
    losses: Floats
    prior_penalty: float
    logit_std: float


def fit_stacker(
    learners: Sequence[BaseLearner],
    training_set: TrainingSet,
    previous_logits: Floats | None = None,
    previous_weight_prior: float = 1.0,
) -> Stacker:
    """Fit a non-negative coefficient per learner and for ``previous_logits``, and an offset per class."""
    if previous_logits is None:
        previous_logits = np.zeros(training_set.targets.shape)
    previous_mean = previous_logits.sum(axis=0) / max(len(previous_logits), 1)
    inputs = np.stack(
        [previous_logits - previous_mean, *(learner.out_of_fold_logits for learner in learners)]
    )
    log_frequencies = _compute_log_frequencies(training_set)
    prior_mean = np.array(
        [previous_weight_prior, *(learner.prior_mean for learner in learners), *log_frequencies]
    )
    prior_std = np.array(
        [
            _PREVIOUS_WEIGHT_PRIOR_STD,
            *(learner.prior_std for learner in learners),
            *[_OFFSET_PRIOR_STD] * training_set.class_count,
        ]
    )
    parameters = _fit_map_parameters(inputs, training_set, prior_mean, prior_std)
    previous_weight, coefficients, offsets = (
        parameters[0],
        parameters[1 : len(inputs)],
        parameters[len(inputs) :],
    )
    own_logits = np.tensordot(coefficients, inputs[1:], axes=1)
    logits = previous_weight * inputs[0] + own_logits + offsets
    terms = list(zip(coefficients, learners, strict=True))
    return Stacker(
        previous_logit_weight=float(previous_weight),
        weights=np.sum([coefficient * learner.weights for coefficient, learner in terms], axis=0),
        bias=sum(coefficient * learner.bias for coefficient, learner in terms)
        + offsets
        - previous_weight * previous_mean,
        logits=logits,
        losses=_compute_losses(build_rule(training_set).compute_probabilities(logits), training_set),
        prior_penalty=float(np.sum(((parameters - prior_mean) / prior_std) ** 2) / 2),
        logit_std=float(own_logits.std()) if own_logits.size else 0.0,
    )


def compute_loss_reduction(stacker: Stacker, baseline_logits: Floats, training_set: TrainingSet) -> Floats:
    """Return how far each row's loss falls from ``baseline_logits``, net of the prior penalty.

    The baseline is refitted alone first, so that a stage gets no credit for merely rescaling it.
    """
    baseline = fit_stacker([], training_set, baseline_logits)
    return (
        baseline.losses
        - stacker.losses
        - (stacker.prior_penalty - baseline.prior_penalty) / len(baseline_logits)
    )


def compute_stage_weights(stackers: Sequence[Stacker]) -> list[float]:
    """Return each stage's fraction of the variation in the final logits."""
    later_weights = [stacker.previous_logit_weight for stacker in stackers[1:]]
    effects = np.array(
        [stacker.logit_std * np.prod(later_weights[index:]) for index, stacker in enumerate(stackers)]
    )
    return ((effects + 1e-9) / (effects + 1e-9).sum()).tolist()


def build_rule(training_set: TrainingSet) -> DecisionRule:
    """Return the decision rule that serves F1.

    For one label per row, its bias cancels chance imbalance between the classes, and half of the rest.
    """
    task = training_set.task
    if task.is_multi_label:
        bias = np.full(len(task.labels), np.log(1 / _MULTI_LABEL_THRESHOLD - 1))
    else:
        imbalance = _compute_log_frequencies(training_set)
        imbalance -= imbalance.mean()
        bias = np.sign(imbalance) * np.maximum(np.abs(imbalance) - _CHANCE_IMBALANCE, 0) / 2 - imbalance
    return DecisionRule(task.labels, bias, task.is_multi_label)


def _compute_log_frequencies(training_set: TrainingSet) -> Floats:
    """Return the smoothed log-frequency of each class, or its log-odds for a multi-label task."""
    counts = training_set.row_weights @ training_set.soft_targets + 1.0
    if training_set.task.is_multi_label:
        return np.log(counts / (training_set.row_weights.sum() + 1 - counts + _MULTI_LABEL_PRIOR_ODDS))
    return np.log(counts / counts.sum())


def _compute_losses(probabilities: Floats, training_set: TrainingSet) -> Floats:
    targets = training_set.soft_targets
    log_likelihoods = targets * np.log(probabilities + MIN_PROBABILITY)
    if training_set.task.is_multi_label:
        log_likelihoods += (1 - targets) * np.log(1 - probabilities + MIN_PROBABILITY)
    return -training_set.row_weights * log_likelihoods.sum(axis=1)


def _fit_map_parameters(
    inputs: Floats, training_set: TrainingSet, prior_mean: Floats, prior_std: Floats
) -> Floats:
    from scipy.optimize import minimize

    rule = build_rule(training_set)
    input_count, row_weights = len(inputs), training_set.row_weights[:, None]

    def compute_objective(z_scores: Floats) -> tuple[float, Floats]:
        parameters = prior_mean + prior_std * z_scores
        probabilities = rule.compute_probabilities(
            np.tensordot(parameters[:input_count], inputs, axes=1) + parameters[input_count:]
        )
        residuals = row_weights * (probabilities - training_set.soft_targets)
        gradient = np.concatenate([np.tensordot(inputs, residuals, axes=2), residuals.sum(axis=0)])
        loss = _compute_losses(probabilities, training_set).sum() + z_scores @ z_scores / 2
        return float(loss), gradient * prior_std + z_scores

    bounds = [(-mean / std, None) for mean, std in zip(prior_mean[:input_count], prior_std, strict=False)]
    bounds += [(-np.inf, None)] * (len(prior_mean) - input_count)
    return (
        prior_mean
        + prior_std * minimize(compute_objective, np.zeros(len(prior_mean)), jac=True, bounds=bounds).x
    )
