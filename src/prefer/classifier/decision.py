"""The output function and the decision rule, which turn logits into probabilities and labels."""

from dataclasses import dataclass

import numpy as np

from prefer.core.results import Floats
from prefer.core.task import Label

MIN_PROBABILITY = 1e-300  # keeps logarithms finite


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """Map logits to calibrated probabilities, and probabilities to decisions.

    A decision is the index of the class with the highest ``log(probability) + bias``. With
    ``is_multi_label``, each class has its own sigmoid, and a decision is a boolean row that is true where
    ``logit + bias`` is positive.
    """

    classes: tuple[Label, ...]
    bias: Floats | float = 0.0
    is_multi_label: bool = False
    is_ordinal: bool = False

    def compute_probabilities(self, logits: Floats) -> Floats:
        """Apply the output function to ``logits`` of shape (row_count, class_count)."""
        return compute_sigmoid(logits) if self.is_multi_label else compute_softmax(logits)

    def compute_logits(self, probabilities: Floats) -> Floats:
        """Invert `compute_probabilities`, up to a constant per row for a softmax."""
        logits = np.log(np.maximum(probabilities, MIN_PROBABILITY))
        return (
            logits - np.log(np.maximum(1 - probabilities, MIN_PROBABILITY)) if self.is_multi_label else logits
        )

    def decide_labels(self, probabilities: Floats) -> np.ndarray:
        """Return each row's decision."""
        scores = self.compute_logits(probabilities) + self.bias
        return scores > 0 if self.is_multi_label else scores.argmax(axis=1)

    def compute_confidences(self, probabilities: Floats) -> Floats:
        """Return the probability that each row's decision is correct as a whole."""
        decisions = self.decide_labels(probabilities)
        if self.is_multi_label:
            return np.where(decisions, probabilities, 1 - probabilities).prod(axis=1)
        return probabilities[np.arange(len(decisions)), decisions]

    def scale_margins(self, logits: Floats, factor: float) -> Floats:
        """Return logits with the same decision, and ``factor`` times its margin."""
        return factor * (logits + self.bias) - self.bias

    def compute_margins(self, logits: Floats) -> Floats:
        """Return the distance, in log-odds, from each row to the nearest other decision."""
        scores = logits + self.bias
        if self.is_multi_label:
            return np.abs(scores).min(axis=1)
        top_scores = np.partition(scores, -2, axis=1)
        return top_scores[:, -1] - top_scores[:, -2]


def compute_softmax(logits: Floats) -> Floats:
    """Return the softmax over the last axis."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def compute_sigmoid(logits: Floats) -> Floats:
    """Return the elementwise logistic function, without overflow."""
    return np.exp(-np.logaddexp(0, -logits))
