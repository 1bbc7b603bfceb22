"""A trace of one row's prediction, stage by stage."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prefer.classifier.ensemble import Stage
from prefer.classifier.features import FeatureExtractor, ScorerCall
from prefer.classifier.novelty import LOGIT_SHRINKAGE
from prefer.classifier.predictor import Predictions, Predictor
from prefer.core.results import Floats, Status
from prefer.core.task import Row
from prefer.models.types import Failure


@dataclass(frozen=True)
class Exchange:
    """One scorer call: the exact message, and the confidence in each answer unless the call failed."""

    message: str
    confidences: dict[str, float]


@dataclass(frozen=True)
class StageContribution:
    """One stage's effect on a row.

    ``predicted_label`` and ``confidence`` are from this stage's logits alone, and ``probabilities`` are the
    ensemble's after it. ``is_before_exit`` is false where an early exit skips the stage.
    """

    stage: str
    is_before_exit: bool
    predicted_label: Any = None
    confidence: float | None = None
    probabilities: tuple[float, ...] = ()
    exchanges: tuple[Exchange, ...] = ()


@dataclass(frozen=True)
class Explanation:
    """A row's prediction and each stage's contribution. ``passage`` is the deciding part of a long row."""

    row: Row
    prediction: Any
    confidence: float | None
    status: Status
    contributions: tuple[StageContribution, ...]
    passage: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the object that ``prefer explain --json`` prints."""
        contributions = [
            {
                "stage": entry.stage,
                "needed": entry.is_before_exit,
                "favours": entry.predicted_label,
                "strength": entry.confidence,
                "probabilities": entry.probabilities,
                "exchanges": [
                    {"message": call.message, "confidences": call.confidences} for call in entry.exchanges
                ],
            }
            for entry in self.contributions
        ]
        outcome = {"prediction": self.prediction, "confidence": self.confidence, "status": self.status}
        return {"row": self.row, **outcome, "says": contributions, "passage": self.passage}


def explain_row(predictor: Predictor, row: Row) -> Explanation:
    """Run every stage on ``row``. The prediction is that of the stage at which ``predictor`` exits."""
    classifier, models = predictor.classifier, predictor.models
    rule, contributions, outcome = classifier.decision_rule, list[StageContribution](), None
    previous_logits: Floats = np.zeros((1, len(rule.classes)))
    trace = Predictor(classifier, models, early_exit=False).trace_stages([row])
    for stage, (predictions, calls) in zip(classifier.stages, trace, strict=True):
        exchanges = tuple(_build_exchange(predictor, stage.extractor, call) for call in calls)
        contribution = StageContribution(stage.extractor.display_name, outcome is None, exchanges=exchanges)
        is_exit = bool(predictions.failed)
        if not predictions.failed:
            logits = rule.compute_logits(predictions.probabilities)
            if predictions.statuses[0] is Status.UNFAMILIAR:
                logits = rule.scale_margins(logits, 1 / LOGIT_SHRINKAGE)
            own_logits, previous_logits = logits - stage.previous_logit_weight * previous_logits, logits
            own = replace(predictions, probabilities=rule.compute_probabilities(own_logits))
            contribution = replace(
                contribution,
                predicted_label=own.labels[0],
                confidence=float(own.confidences[0]),
                probabilities=tuple(predictions.probabilities[0].tolist()),
            )
            is_exit = stage.exit_margin is not None and rule.compute_margins(logits)[0] > stage.exit_margin
        contributions.append(contribution)
        if is_exit and outcome is None:
            outcome = predictions
    outcome = outcome or predictions
    confidence = None if outcome.failed else float(outcome.confidences[0])
    stages = classifier.stages[: sum(entry.is_before_exit for entry in contributions)]
    last_stage = next((stage for stage in reversed(stages) if stage.extractor.model_spec), None)
    passage = (
        _find_passage(predictor, last_stage, row, outcome) if last_stage and not outcome.failed else None
    )
    return Explanation(row, outcome.labels[0], confidence, outcome.statuses[0], tuple(contributions), passage)


def _find_passage(predictor: Predictor, stage: Stage, row: Row, outcome: Predictions) -> str | None:
    """Return the selected passages, or the chunk that favors the predicted labels most."""
    chunks = stage.extractor.split_row(row, predictor.models)
    if chunks == [row]:
        return None
    features = stage.extractor.extract_features(predictor.classifier.task.fields, chunks, predictor.models)
    direction = outcome.indicators[0] - outcome.indicators[0].mean()
    return max(chunks[int(np.argmax(stage.compute_logits(features.values) @ direction))], key=len)


def _build_exchange(predictor: Predictor, extractor: FeatureExtractor, call: ScorerCall) -> Exchange:
    request, result = call
    assert extractor.model_spec is not None
    confidences = [] if isinstance(result, Failure) else np.exp(result.logprobs).tolist()
    message = predictor.models.get_scorer(extractor.model_spec).render_request(request)
    return Exchange(message, dict(zip(request.answers, confidences, strict=False)))
