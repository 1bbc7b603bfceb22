"""Training. `fit_classifier` runs Algorithm 1 of the paper, which is in `prefer.boosting.loop`."""

from prefer.boosting.config import FitConfig
from prefer.boosting.fit import FitResult, fit_classifier
from prefer.boosting.training_set import SyntheticExample, TrainingSet, build_training_set

__all__ = [
    "FitConfig",
    "FitResult",
    "SyntheticExample",
    "TrainingSet",
    "build_training_set",
    "fit_classifier",
]
