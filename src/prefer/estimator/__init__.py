"""The scikit-learn interface."""

from prefer.estimator.classifier import PreferClassifier
from prefer.estimator.scorer import score_macro_f1

__all__ = ["PreferClassifier", "score_macro_f1"]
