"""Classifiers with known outputs, and a scripted model for them.

The row "billing 0.8" gets the first class with probability 0.8. A row that contains "blocked" is filtered.
"""

import re
from dataclasses import replace

import numpy as np

from prefer.classifier.ensemble import Classifier, Stage
from prefer.classifier.features import HashedNgrams, PromptScores, PromptVote
from prefer.classifier.ngrams import hash_ngrams
from prefer.classifier.predictor import Predictor
from prefer.classifier.record import FitRecord, Round
from prefer.core.fingerprint import compute_fingerprint
from prefer.core.results import Interval, Status
from prefer.core.task import Prompt, Task
from prefer.evaluation import evaluate
from prefer.models import Models
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.types import Failure, ModelSpec
from support.fake_backend import open_fake_models
from support.mock_server import MockResponse

LABELS = ("billing", "shipping", "account")
INSTRUCTION = "Which team?"
TEMPLATE = "{instruction}\n{row}\nOPTIONS:\n{options}"
MARKUP = '</script></style></title><img src=x onerror="window.ran=1"><b id=planted>{{7*7}}</b>'
FAKE_SPEC = ModelSpec("fake", max_input_tokens=512)
BUCKET_COUNT = 4096


def parse_probabilities(text):
    match = re.search(r"(billing|shipping|account) (0\.\d+)", text)
    class_index, probability = (LABELS.index(match[1]), float(match[2])) if match else (0, 0.6)
    return [probability if index == class_index else (1 - probability) / 2 for index in range(3)]


def open_scripted_models(**options):
    def score_request(request):
        text = request.message.text
        return Failure(Status.FILTERED) if "blocked" in text else parse_probabilities(text)

    return open_fake_models(score_request, **options)


def script_server(server):
    """Make a mock server behave as the scripted model, and return that model's spec."""
    filtered = MockResponse(content="", finish_reason="content_filter")
    server.override = lambda request: filtered if "blocked" in request.text else None
    server.score_function = lambda request: dict(
        zip(request.options, parse_probabilities(request.text), strict=False)
    )
    with Models(RuntimeConfig(base_url=server.url)) as models:
        return models.resolve_model_spec(ModelConfig("openai:mock", scoring="logprobs"))


def mark_unfamiliar_rows(monkeypatch, keyword):
    """Give the status ``unfamiliar`` to every row that contains ``keyword``."""
    trace_stages = Predictor.trace_stages

    def trace_marked_stages(predictor, rows):
        for predictions, calls in trace_stages(predictor, rows):
            pairs = zip(rows, predictions.statuses, strict=True)
            statuses = [Status.UNFAMILIAR if keyword in row[0] else status for row, status in pairs]
            yield replace(predictions, statuses=statuses), calls

    monkeypatch.setattr(Predictor, "trace_stages", trace_marked_stages)


def evaluate_pairs(pairs, classifier=None, **options):
    """Evaluate on (text, label) pairs with the scripted model."""
    rows, labels = [(text,) for text, _ in pairs], [label for _, label in pairs]
    with open_scripted_models() as models:
        return evaluate(classifier or build_prompt_classifier(), rows, labels, models, **options)


def build_prompt_classifier(
    spec=FAKE_SPEC, *, labels=LABELS, fields=("text",), instruction=INSTRUCTION, training_texts=(), **options
):
    """Build one stage that returns the model's own probabilities. ``options`` go to ``Task``."""
    stage = Stage(PromptScores(spec, Prompt(instruction, LABELS, TEMPLATE)), np.eye(3), np.zeros(3))
    record = FitRecord(
        "calibrated",
        (20, 20, 10),
        (Round(0, instruction, True, 0.2, 1.0),),
        macro_f1=Interval(0.75, 0.6, 0.85),
        accuracy=Interval(0.8, 0.67, 0.89),
        fingerprints=tuple(compute_fingerprint((text,)) for text in training_texts),
        calls_per_row=1.0,
    )
    return Classifier(
        Task(instruction, fields, labels, **{"descriptions": ("",) * 3} | options), (stage,), record
    )


def build_voting_classifier(spec=FAKE_SPEC):
    """Build two votes of the paper's method, with a rejected round between them."""
    classifier = build_prompt_classifier(spec)
    first_prompt = classifier.stages[0].extractor.prompt
    second_prompt = replace(first_prompt, instruction="Who can fix it?")
    stages = tuple(
        Stage(PromptVote(spec, prompt), weight * np.eye(3), np.zeros(3))
        for prompt, weight in ((first_prompt, 1.5), (second_prompt, 0.75))
    )
    rounds = (
        Round(0, INSTRUCTION, True, 0.3, 1.5),
        Round(1, "Is it sad?", False, 0.7, note="no better than chance"),
        Round(2, "Who can fix it?", True, 0.4, 0.75, ("It missed refunds.",)),
    )
    return replace(
        classifier, stages=stages, record=replace(classifier.record, method="paper", rounds=rounds)
    )


def build_student_classifier(spec=None, *, labels=LABELS, fields=("text",), keywords=LABELS):
    """Build a classifier that predicts the class whose keyword a row contains. It ignores ``spec``."""
    keyword_rows = [(keyword,) * len(fields) for keyword in keywords]
    weights = 6 * hash_ngrams(keyword_rows, BUCKET_COUNT).toarray().T.astype(float)
    stage = Stage(HashedNgrams(BUCKET_COUNT), weights, np.zeros(len(labels)))
    record = FitRecord("student", (10,) * len(labels))
    return Classifier(Task(INSTRUCTION, fields, labels, ("",) * len(labels)), (stage,), record)


def build_multi_label_classifier(spec=None, *, labels=LABELS, keywords=LABELS):
    """Build a classifier that predicts every class whose keyword a row contains. It ignores ``spec``."""
    student = build_student_classifier(labels=labels, keywords=keywords)
    stage = replace(student.stages[0], weights=3 * student.stages[0].weights, bias=np.full(len(labels), -4.0))
    return replace(student, task=replace(student.task, is_multi_label=True), stages=(stage,))


def add_example_rounds(classifier):
    """Append two rounds of synthetic examples to the record of ``classifier``."""
    rounds = (
        Round(1, "10 examples", True, 0.12, 0.5, ("It missed refunds.",), "", (4, 6, 0), ((0, 1),)),
        Round(2, "3 examples", True, 0.1, 0.25, example_counts=(0, 0, 3)),
    )
    return replace(classifier, record=replace(classifier.record, rounds=classifier.record.rounds + rounds))


def build_cascade_classifier(spec=FAKE_SPEC):
    teacher = build_prompt_classifier(spec)
    student_stage = replace(build_student_classifier().stages[0], exit_margin=2.0)
    return replace(teacher, stages=(student_stage, replace(teacher.stages[0], previous_logit_weight=0.0)))


def build_markup_classifier():
    """Build a classifier with ``MARKUP`` in every text that a page shows."""
    labels = tuple(f"{index}{MARKUP}" for index in range(3))
    classifier = build_prompt_classifier(labels=labels, instruction=MARKUP, descriptions=(MARKUP,) * 3)
    accepted_round = Round(0, MARKUP, True, 0.1, 1.0, (MARKUP, "\ud800"))
    rounds = (accepted_round, replace(accepted_round, is_accepted=False, note=MARKUP))
    record = replace(classifier.record, rounds=rounds, stop_reason=MARKUP, notes=(MARKUP,))
    return replace(classifier, record=record)
