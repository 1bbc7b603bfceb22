"""What the methods built on a text encoder share."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from benchmarks.quality.interface import FittedMethod
from benchmarks.quality.protocol import Problem, Target
from prefer.classifier.decision import DecisionRule
from prefer.core.results import Floats
from prefer.core.task import Row


def enable_mixed_precision() -> torch.autocast:
    """Multiply matrices in bfloat16 where the CPU has instructions for it."""
    capabilities = torch.cpu.get_capabilities()
    is_supported = bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=is_supported)


def join_fields(rows: Sequence[Row]) -> list[str]:
    """Return each row as one text."""
    return ["\n".join(row) for row in rows]


def encode_targets(problem: Problem) -> list[Target]:
    """Return the training targets as scikit-learn expects them: indices, or an indicator matrix."""
    if not problem.is_multi_label:
        return problem.targets
    return [[int(index in target) for index in range(problem.class_count)] for target in problem.targets]


def wrap_predict_proba(problem: Problem, predict_proba: Callable[[list[str]], Floats]) -> FittedMethod:
    """Adapt a scikit-learn ``predict_proba``, which has no column for a class that the draw lacks."""
    if not problem.is_multi_label:
        expansion = np.eye(problem.class_count)[np.unique(problem.targets)]
        return FittedMethod.from_probabilities(lambda rows: predict_proba(join_fields(rows)) @ expansion)
    rule = DecisionRule(problem.task.labels, is_multi_label=True)

    def predict(rows: Sequence[Row]) -> tuple[list[Target], Floats]:
        probabilities = np.asarray(predict_proba(join_fields(rows)), dtype=float)
        targets = [np.flatnonzero(mask).tolist() for mask in rule.decide_labels(probabilities)]
        return targets, rule.compute_confidences(probabilities)

    return FittedMethod(predict)
