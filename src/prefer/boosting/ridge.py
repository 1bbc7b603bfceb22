"""Weighted ridge regression on real and synthetic rows, with exact leave-one-group-out predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prefer.core.results import Floats

PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0)  # for rows of unit mean length
_LOG_PENALTY_PRECISION = 4.0  # of a normal prior, as fifty rows alone select too noisily
_PRIOR_PENALTY, _PRIOR_PENALTY_WITH_EXAMPLES = 1.0, 0.5
_STD_FLOOR = 0.1  # of the mean standard deviation, so that a nearly constant feature is not amplified
_JITTER = 1e-9


@dataclass(frozen=True, eq=False)
class RidgeProblem:
    """Real rows followed by synthetic rows. Each part has its own intercept, which absorbs its style.

    ``holdouts`` lists, for each group of several rows, the indices to leave out together: the real rows of
    the group, then the synthetic rows that were written from it. Any other real row is left out alone.
    """

    features: Floats
    targets: Floats
    row_weights: Floats
    real_count: int
    holdouts: Sequence[np.ndarray] = ()


@dataclass(frozen=True, eq=False)
class RidgeFit:
    """A model that predicts centered targets as ``features @ weights + bias``.

    ``out_of_fold`` has its predictions for the real rows, and ``loss`` their negative log-posterior.
    """

    weights: Floats
    bias: Floats
    out_of_fold: Floats
    loss: float


def fit_ridge(problem: RidgeProblem, standardize: bool) -> RidgeFit:
    """Fit at the penalty with the best leave-one-group-out loss. ``standardize`` equalizes feature scales."""
    real_count, row_weights = problem.real_count, problem.row_weights
    is_real = np.arange(len(row_weights)) < real_count
    parts = np.column_stack([part for part in (is_real, ~is_real) if part.any()]).astype(float)
    averaging = parts.T * row_weights / (row_weights @ parts)[:, None]
    feature_means = averaging @ problem.features
    features = problem.features - parts @ feature_means
    targets = problem.targets - parts @ (averaging @ problem.targets)
    scale = _compute_feature_scale(features, row_weights, standardize)
    root_weights = np.sqrt(row_weights)[:, None]
    left, singular_values, right = np.linalg.svd(root_weights * features / scale, full_matrices=False)
    projected_targets = left.T @ (root_weights * targets)
    intercept_basis = root_weights * parts / np.sqrt(row_weights @ parts)
    real_weights = row_weights[:real_count]
    observation_count = real_weights.sum() * (targets.shape[1] - 1)
    # For a class with no real row, predicting zero has no error, which would count against its examples.
    has_real_row = problem.targets[:real_count].any(axis=0)
    prior_penalty = _PRIOR_PENALTY if is_real.all() else _PRIOR_PENALTY_WITH_EXAMPLES

    def evaluate_penalty(penalty: float) -> tuple[float, float, Floats]:
        shrinkage = singular_values**2 / (singular_values**2 + penalty)
        residuals = root_weights * targets - left @ (shrinkage[:, None] * projected_targets)
        hat_factor = np.hstack([intercept_basis, left * np.sqrt(shrinkage)])
        holdout_residuals = _compute_holdout_residuals(hat_factor, residuals, problem.holdouts)
        errors = (holdout_residuals / root_weights)[:real_count]
        squares = (errors * has_real_row) ** 2
        mean_square = real_weights @ squares.mean(axis=1) / max(real_weights.sum(), _JITTER)
        loss = (
            observation_count * math.log(mean_square + 1e-12)
            + _LOG_PENALTY_PRECISION * math.log(penalty / prior_penalty) ** 2
        )
        return float(loss / 2), penalty, errors

    loss, penalty, errors = min(map(evaluate_penalty, PENALTIES), key=lambda result: result[0])
    weights = right.T @ ((singular_values / (singular_values**2 + penalty))[:, None] * projected_targets)
    weights /= scale[:, None]
    # Leaving a group out lowers its own class's mean. Measuring from that mean keeps the label from leaking.
    out_of_fold = _center_without_own_group(targets[:real_count], real_weights, problem.holdouts) - errors
    return RidgeFit(weights, -feature_means[0] @ weights, out_of_fold, loss)


def _compute_feature_scale(centered: Floats, row_weights: Floats, standardize: bool) -> Floats:
    """Return the divisor of each feature that gives rows unit mean length."""
    std = np.sqrt(row_weights @ centered**2 / row_weights.sum())
    scale = std + _STD_FLOOR * std.mean() + 1e-6 if standardize else np.ones_like(std)
    return scale * max(math.sqrt(np.sum((std / scale) ** 2)), 1e-3)


def _compute_holdout_residuals(
    hat_factor: Floats, residuals: Floats, holdouts: Sequence[np.ndarray]
) -> Floats:
    """Solve ``(I - H[S, S]) e = r[S]`` for each held-out set S, where ``H = hat_factor @ hat_factor.T``."""
    errors = residuals / np.maximum(1 - (hat_factor**2).sum(axis=1), _JITTER)[:, None]
    for indices in holdouts:
        factor, block = hat_factor[indices], residuals[indices]
        if len(indices) <= factor.shape[1]:
            errors[indices] = np.linalg.solve((1 + _JITTER) * np.eye(len(factor)) - factor @ factor.T, block)
        else:  # the Woodbury identity keeps a large group linear in its size
            capacitance = (1 + _JITTER) * np.eye(factor.shape[1]) - factor.T @ factor
            errors[indices] = block + factor @ np.linalg.solve(capacitance, factor.T @ block)
    return errors


def _center_without_own_group(
    centered: Floats, row_weights: Floats, holdouts: Sequence[np.ndarray]
) -> Floats:
    """Return each real row's targets less the weighted mean of the rows outside its group."""
    group_sums, group_weights = centered * row_weights[:, None], row_weights.copy()
    for indices in holdouts:
        members = indices[indices < len(centered)]
        group_sums[members], group_weights[members] = (
            group_sums[members].sum(axis=0),
            row_weights[members].sum(),
        )
    return centered + group_sums / np.maximum(row_weights.sum() - group_weights, 1e-6)[:, None]
