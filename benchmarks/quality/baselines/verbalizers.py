"""PromptBoosting's training: SAMME over weak learners that assign one token to each class."""

from dataclasses import dataclass

import numpy as np

from prefer.core.results import Floats
from prefer.evaluation.metrics import compute_macro_f1

_MAX_ROUND_COUNT = 200
_MAX_COMBINATION_COUNT = 20_000
_MIN_ERROR = 1e-3  # keeps the weight of a perfect learner finite
_VALIDATION_FRACTION = 0.3


@dataclass(frozen=True, eq=False)
class Verbalizer:
    """Votes for the class whose token is most probable at the mask of one template."""

    template_index: int
    tokens: np.ndarray
    weight: float

    def compute_votes(self, token_scores: Floats) -> Floats:
        """Return weighted one-hot votes. ``token_scores`` has the shape (row_count, class_count)."""
        return self.weight * np.eye(len(self.tokens))[token_scores.argmax(axis=1)]


def fit_verbalizers(
    probabilities: Floats, labels: np.ndarray, class_count: int, seed: int
) -> list[Verbalizer]:
    """Select the round count on validation rows, then boost on every row.

    ``probabilities`` has the shape (template_count, row_count, vocabulary_size).
    """
    rng, validation_count = np.random.default_rng(seed), max(1, int(len(labels) * _VALIDATION_FRACTION))
    validation, training = np.split(rng.permutation(len(labels)), [validation_count])
    learners = run_samme(probabilities[:, training], labels[training], class_count, _MAX_ROUND_COUNT, rng)
    if not learners:
        return []
    votes = [
        learner.compute_votes(probabilities[learner.template_index][:, learner.tokens][validation])
        for learner in learners
    ]
    scores = [
        compute_macro_f1(labels[validation], total.argmax(axis=1), class_count)
        for total in np.cumsum(votes, axis=0)
    ]
    round_count = len(scores) - int(np.argmax(scores[::-1]))  # the largest of the best counts
    return run_samme(probabilities, labels, class_count, round_count, rng)


def run_samme(
    probabilities: Floats, labels: np.ndarray, class_count: int, round_count: int, rng: np.random.Generator
) -> list[Verbalizer]:
    """Boost on a random template per round, and omit the learners that are no better than chance."""
    weights, learners = np.full(len(labels), 1 / len(labels)), []
    for template_index in rng.integers(len(probabilities), size=round_count).tolist():
        tokens, is_error = select_tokens(probabilities[template_index], labels, weights, class_count, rng)
        error = max(float(weights @ is_error), _MIN_ERROR)
        if error < 1 - 1 / class_count - 1e-9:
            weight = float(np.log((1 - error) * (class_count - 1) / error))
            learners.append(Verbalizer(template_index, tokens, weight))
            weights = weights * np.exp(weight * is_error)
            weights /= weights.sum()
    return learners


def select_tokens(
    probabilities: Floats, labels: np.ndarray, weights: Floats, class_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the combination of candidate tokens with the lowest weighted error, and its error mask."""
    signs = np.where(labels == np.arange(class_count)[:, None], 1, -1)
    scores = (signs * weights).astype(probabilities.dtype) @ probabilities
    scores[scores < scores.max(axis=0)] = -np.inf  # a token is a candidate only for its best class
    size = min(
        50 if class_count == 2 else 10 if class_count <= 4 else 5, scores.shape[1]
    )  # the authors' sizes
    candidates = np.argpartition(-scores, size - 1, axis=1)[:, :size]
    if size**class_count <= _MAX_COMBINATION_COUNT:
        indices = np.indices((size,) * class_count).reshape(class_count, -1).T
    else:
        indices = rng.integers(size, size=(_MAX_COMBINATION_COUNT, class_count))
    combinations = candidates[np.arange(class_count), indices]
    is_error = probabilities[:, combinations].argmax(axis=2) != labels[:, None]
    best_index = (weights @ is_error).argmin()
    return combinations[best_index], is_error[:, best_index]
