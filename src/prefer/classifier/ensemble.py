"""A classifier as plain data: a task, a list of stages and a decision rule."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prefer.classifier.decision import DecisionRule
from prefer.classifier.features import FeatureExtractor
from prefer.classifier.novelty import NoveltyDetector
from prefer.classifier.record import FitRecord, Round
from prefer.core.results import Floats
from prefer.core.task import Task
from prefer.models.types import ModelSpec


@dataclass(frozen=True, eq=False)
class Stage:
    """One step of a prediction: ``logits = previous_logit_weight * logits + features @ weights + bias``.

    A row skips the later stages if the margin of its decision exceeds ``exit_margin``, in log-odds.
    ``novelty_detector`` reads the same features. If there are ``languages``, a row in any other is
    ``unreadable`` once it reaches this stage.
    """

    extractor: FeatureExtractor
    weights: Floats
    bias: Floats
    previous_logit_weight: float = 1.0
    exit_margin: float | None = None
    novelty_detector: NoveltyDetector | None = None
    languages: tuple[str, ...] = ()

    def compute_logits(self, features: Any) -> Floats:
        """Return this stage's own term for dense or sparse ``features``."""
        return np.asarray(features @ self.weights) + self.bias


@dataclass(frozen=True, eq=False)
class Classifier:
    """A fitted classifier. ``decision_bias`` has one entry per class; None is the plain argmax."""

    task: Task
    stages: tuple[Stage, ...]
    record: FitRecord
    decision_bias: Floats | None = None

    @property
    def decision_rule(self) -> DecisionRule:
        """The output function and the rule that chooses labels."""
        bias = 0.0 if self.decision_bias is None else self.decision_bias
        return DecisionRule(self.task.labels, bias, self.task.is_multi_label, self.task.is_ordinal)

    @property
    def prompt_extractors(self) -> list[FeatureExtractor]:
        """The extractors that send a prompt to a scorer, in stage order."""
        return [stage.extractor for stage in self.stages if stage.extractor.prompt]

    @property
    def accepted_rounds(self) -> list[Round]:
        """The round that produced each prompt, in stage order."""
        rounds = self.record.rounds if self.prompt_extractors else ()
        return [round_ for round_ in rounds if round_.is_accepted and not round_.example_counts]

    @property
    def model_specs(self) -> list[ModelSpec]:
        """The distinct models that a prediction may call."""
        return list(dict.fromkeys(filter(None, (stage.extractor.model_spec for stage in self.stages))))

    def disable_early_exit(self) -> Classifier:
        """Return a copy in which every row goes through every stage."""
        return replace(self, stages=tuple(replace(stage, exit_margin=None) for stage in self.stages))

    def validate_structure(self) -> None:
        """Raise `ValueError`, naming the part, if the shapes of the parts disagree."""
        task, class_count = self.task, len(set(self.task.labels))
        if class_count < 2 or not task.fields or not self.stages:
            raise ValueError("expected at least two labels, one field and one stage")
        shapes: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
            "task.labels": ((len(task.labels),), (class_count,)),
            "task.descriptions": ((len(task.descriptions),), (class_count,)),
            "record.label_counts": ((len(self.record.label_counts),), (class_count,)),
        }
        if self.decision_bias is not None:
            shapes["decision_bias"] = (self.decision_bias.shape, (class_count,))
        for index, stage in enumerate(self.stages):
            stage.extractor.validate_structure()
            expected_shape = (stage.extractor.feature_count, class_count)
            shapes[f"stages[{index}].weights"] = (stage.weights.shape, expected_shape)
            shapes[f"stages[{index}].bias"] = (stage.bias.shape, (class_count,))
            if detector := stage.novelty_detector:
                shape = detector.centroids.shape
                shapes[f"stages[{index}].novelty"] = (shape, (max((*shape, 1)[0], 1), expected_shape[0]))
        for name, (shape, expected) in shapes.items():
            if shape != expected:
                raise ValueError(f"{name} has shape {shape}, expected {expected}")
