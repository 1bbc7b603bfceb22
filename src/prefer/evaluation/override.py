"""The reason why a prediction differs from the language model's own answer to the instruction."""

from dataclasses import dataclass

import numpy as np

from prefer.classifier.ensemble import Classifier
from prefer.classifier.explanation import Explanation
from prefer.classifier.features import FeatureExtractor
from prefer.core.formatting import quote_value
from prefer.core.task import Label
from prefer.evaluation.json_result import JsonResult

_CAUSE_DESCRIPTIONS = {
    "calibration_offset": "the calibration offset, which corrects the model's bias on the training rows",
    "readout": "the readout of the model's hidden state, fitted on the training rows with its offset",
    "embedding": "the sentence embedding, whose weights were fitted on the training rows",
    "ngrams": "the hashed n-grams of the student",
    "vote": "the prompt's vote, which also counts its backward or sampled answers",
    "later_prompt": "a prompt of a later round",
    "decision_rule": "the decision rule, which favours rare classes to raise macro-F1",
}


@dataclass(frozen=True)
class Override(JsonResult):
    """The model's own answer, and the part of the classifier that did most to replace it."""

    model_label: Label
    model_confidence: float
    cause: str
    json_keys = ("model_label", "model_confidence", "cause")

    def format_summary(self) -> str:
        """State the model's answer and the cause."""
        return (
            f"The model's own answer was {quote_value(self.model_label)} ({self.model_confidence:.2f}). "
            f"The label differs mainly because of {_CAUSE_DESCRIPTIONS[self.cause]}."
        )


def find_override(classifier: Classifier, explanation: Explanation) -> Override | None:
    """Return why the prediction differs from the answer to the first prompt, or None if it does not."""
    labels, extractors = classifier.task.labels, [stage.extractor for stage in classifier.stages]
    prompt_index = next((index for index, extractor in enumerate(extractors) if extractor.prompt), None)
    if prompt_index is None or explanation.prediction is None or classifier.task.is_multi_label:
        return None
    exchanges = explanation.contributions[prompt_index].exchanges
    if explanation.passage and len(exchanges) > 1:  # pooled chunks have one answer each
        return None
    confidences = list(exchanges[0].confidences.values()) if exchanges else []
    final_index = labels.index(explanation.prediction)
    if len(confidences) != len(labels) or confidences[final_index] == max(confidences):
        return None
    model_index = int(np.argmax(confidences))
    probabilities = [item.probabilities for item in explanation.contributions if item.is_before_exit]
    logits = classifier.decision_rule.compute_logits(np.array(probabilities))
    margins = logits[:, final_index] - logits[:, model_index]
    if margins[-1] < 0:
        cause = "decision_rule"
    else:
        stage_index = _find_largest_term(classifier, margins)
        cause = _get_cause(extractors[stage_index], is_first_prompt=stage_index == prompt_index)
    return Override(labels[model_index], confidences[model_index], cause)


def _find_largest_term(classifier: Classifier, margins: np.ndarray) -> int:
    """Return the index of the stage that adds most to the last of the running ``margins``."""
    terms = np.zeros(len(margins))
    for index, margin in enumerate(margins):
        terms *= classifier.stages[index].previous_logit_weight
        terms[index] = margin - terms.sum()
    return int(terms.argmax())


def _get_cause(extractor: FeatureExtractor, is_first_prompt: bool) -> str:
    if extractor.prompt and not is_first_prompt:
        return "later_prompt"
    if extractor.prompt and extractor.kind == "scores":
        return "readout" if extractor.feature_count > len(extractor.prompt.answers) else "calibration_offset"
    return extractor.kind
