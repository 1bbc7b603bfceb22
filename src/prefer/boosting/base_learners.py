"""Base learners: linear maps from a stage's features to class scores, each with out-of-fold predictions."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from prefer.boosting.ridge import RidgeProblem, fit_ridge
from prefer.boosting.training_set import TrainingSet
from prefer.classifier.decision import compute_softmax
from prefer.core.results import Floats

# The weight of a synthetic row relative to a real one, with its prior probability. The prior is narrow
# because on development rows a fixed weight beat one that fifty rows chose freely.
SYNTHETIC_WEIGHT_PRIOR = {0.0: 0.002, 0.3: 0.898, 1.0: 0.1}
_ZERO_SHOT_PRIOR_STD = 0.4
_UNSEEN_CLASS_PRIOR_MULTIPLIER = 2.0
_UNSEEN_CLASS_PRIOR_STD = 0.05  # narrow, as no training row can speak for the class


@dataclass(frozen=True, eq=False)
class BaseLearner:
    """A map ``features @ weights + bias``, and a normal prior on its coefficient in the stacker.

    ``out_of_fold_logits`` are its scores for each real row, computed without that row's label.
    """

    weights: Floats
    bias: Floats
    out_of_fold_logits: Floats
    prior_mean: float
    prior_std: float
    synthetic_weight: float = 0.0

    def scale_prior(self, mean_factor: float, std_factor: float = 1.0) -> BaseLearner:
        """Return a copy with a rescaled prior."""
        return replace(self, prior_mean=self.prior_mean * mean_factor, prior_std=self.prior_std * std_factor)

    def pad_weights(self, offset: int, feature_count: int) -> BaseLearner:
        """Return a copy that reads its features from ``offset`` in a vector of ``feature_count``."""
        return replace(
            self, weights=np.pad(self.weights, [(offset, feature_count - offset - len(self.weights)), (0, 0)])
        )


def build_zero_shot_learners(
    features: Floats, reference: Floats, class_matrix: Floats, training_set: TrainingSet, prior_mean: float
) -> list[BaseLearner]:
    """Build learners from ``features @ class_matrix``, standardized on the ``reference`` features.

    They use no labels. Classes with no training row get a second learner, with a stronger prior.
    """
    class_matrix = class_matrix - class_matrix.mean(axis=1, keepdims=True)
    scores = reference @ class_matrix if len(reference) else np.zeros((1, training_set.class_count))
    means, std = scores.mean(axis=0), scores.std(axis=0).mean()
    std = std if std > 1e-6 else 1.0
    weights, bias, logits = class_matrix / std, -means / std, (features @ class_matrix - means) / std
    learners = [BaseLearner(weights, bias, logits, prior_mean, _ZERO_SHOT_PRIOR_STD)]
    if 0 < (is_unseen := ~training_set.targets.any(axis=0)).sum() < len(is_unseen):
        unseen_prior = _UNSEEN_CLASS_PRIOR_MULTIPLIER * prior_mean / math.sqrt(is_unseen.sum())
        learners.append(
            BaseLearner(
                weights * is_unseen,
                bias * is_unseen,
                logits * is_unseen,
                unseen_prior,
                _UNSEEN_CLASS_PRIOR_STD,
            )
        )
    return learners


def fit_ridge_learner(
    features: Floats, synthetic_features: Floats, training_set: TrainingSet, standardize: bool = True
) -> BaseLearner:
    """Fit a readout to the real and synthetic rows of ``training_set``.

    The result averages one ridge regression per weight in `SYNTHETIC_WEIGHT_PRIOR`, each by its posterior
    probability given the real rows' out-of-fold errors. So misleading examples end with a weight near zero.
    """
    prior = SYNTHETIC_WEIGHT_PRIOR if len(synthetic_features) else {0.0: 1.0}
    if not len(features):
        prior = {1.0: 1.0}
    fits = [
        fit_ridge(_build_problem(features, synthetic_features, training_set, weight), standardize)
        for weight in prior
    ]
    posterior = compute_softmax(np.log(list(prior.values())) - np.array([fit.loss for fit in fits]))
    prior_mean = 2 + 2 * math.log2(
        training_set.class_count
    )  # one-hot predictions shrink as classes are added
    return BaseLearner(
        np.tensordot(posterior, [fit.weights for fit in fits], axes=1),
        np.tensordot(posterior, [fit.bias for fit in fits], axes=1),
        np.tensordot(posterior, [fit.out_of_fold for fit in fits], axes=1),
        prior_mean,
        prior_mean / 2,
        float(posterior @ list(prior)),
    )


def _build_problem(
    features: Floats, synthetic_features: Floats, training_set: TrainingSet, synthetic_weight: float
) -> RidgeProblem:
    examples = training_set.synthetic_examples if synthetic_weight else ()
    members: dict[int, list[int]] = defaultdict(list)
    for index, group in enumerate(training_set.groups.tolist()):
        members[group].append(index)
    for index, example in enumerate(examples, start=len(features)):
        for group in members.keys() & example.source_groups:
            members[group].append(index)
    return RidgeProblem(
        np.vstack([features, synthetic_features[: len(examples)]]),
        np.vstack([training_set.soft_targets, training_set.synthetic_targets[: len(examples)]]),
        np.append(training_set.row_weights, [synthetic_weight] * len(examples)),
        len(features),
        [np.array(indices) for indices in members.values() if len(indices) > 1],
    )
