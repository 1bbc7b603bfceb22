"""Metrics, intervals and confidence thresholds on labelled rows."""

from prefer.evaluation.evaluation import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
