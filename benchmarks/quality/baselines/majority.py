"""The baseline that always predicts the most frequent training class."""

import numpy as np

from benchmarks.quality.interface import FittedMethod, MethodContext
from benchmarks.quality.protocol import Problem


def fit_majority(problem: Problem, context: MethodContext) -> FittedMethod:
    """Predict the class frequencies for every row."""
    frequencies = np.bincount(problem.targets, minlength=problem.class_count) / len(problem.targets)
    return FittedMethod.from_probabilities(lambda rows: np.tile(frequencies, (len(rows), 1)))
