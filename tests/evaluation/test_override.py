from dataclasses import replace

import numpy as np
import pytest
from support import classifiers
from support.classifiers import FAKE_SPEC, build_prompt_classifier, open_scripted_models

from prefer.classifier.ensemble import Stage
from prefer.classifier.explanation import explain_row
from prefer.classifier.features import TextEmbedding
from prefer.classifier.predictor import Predictor
from prefer.evaluation.override import find_override

CLASSIFIER = build_prompt_classifier()
STAGE = CLASSIFIER.stages[0]
TOWARDS_ACCOUNT = np.array([0.0, 0.0, 3.0])
READOUT_STAGE = Stage(
    replace(STAGE.extractor, hidden_state_projection=TOWARDS_ACCOUNT[None]),
    np.vstack([np.eye(3), np.eye(3)]),
    np.zeros(3),
)
EMBEDDING_STAGE = Stage(TextEmbedding(FAKE_SPEC, 1), TOWARDS_ACCOUNT[None], np.zeros(3))


def explain_override(classifier, text="billing 0.6"):
    functions = {"embed_function": lambda text: [1.0], "hidden_state_function": lambda request: [1.0]}
    with open_scripted_models(**functions) as models:
        return find_override(classifier, explain_row(Predictor(classifier, models), (text,)))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"stages": (replace(STAGE, bias=TOWARDS_ACCOUNT),)}, "calibration_offset"),
        ({"stages": (READOUT_STAGE,)}, "readout"),
        ({"stages": (EMBEDDING_STAGE, STAGE)}, "embedding"),
        ({"stages": (STAGE, replace(STAGE, bias=2 * TOWARDS_ACCOUNT))}, "later_prompt"),
        ({"decision_bias": TOWARDS_ACCOUNT}, "decision_rule"),
        (
            {"stages": (EMBEDDING_STAGE, replace(STAGE, bias=TOWARDS_ACCOUNT, previous_logit_weight=0.1))},
            "calibration_offset",
        ),
    ],
)
def test_find_override_names_the_part_that_changed_the_label(changes, cause):
    override = explain_override(replace(CLASSIFIER, **changes))
    assert (override.model_label, override.cause) == ("billing", cause)
    assert override.format_summary().startswith("The model's own answer was 'billing' (0.60).")


def test_find_override_names_the_student_of_a_cascade_that_exits_early():
    assert explain_override(classifiers.build_cascade_classifier(), "account").cause == "ngrams"


def test_find_override_returns_none_without_a_disagreement():
    assert explain_override(CLASSIFIER) is None
    assert explain_override(CLASSIFIER, "blocked") is None
    assert explain_override(classifiers.build_student_classifier(), "account") is None
