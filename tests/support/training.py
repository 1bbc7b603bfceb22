"""Rows that end in their class index, and scorers and writers that read it."""

import hashlib
import json
import re
from dataclasses import replace

import numpy as np

from prefer.boosting import FitConfig, build_training_set, fit_classifier
from prefer.classifier.predictor import Predictor
from prefer.models.config import ModelConfig

INSTRUCTION = "Which kind is this?"
CLASS_NAMES = "abcdefg"


def hash_to_unit(*parts):
    """Return a number from 0 to 1 that depends only on ``parts``."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4]) / 2**32


def build_text(class_index, *seed):
    """Return a text of random words, so that no two are near-duplicates, ending in ``class_index``."""
    letters = (
        hashlib.sha256(repr(seed).encode()).hexdigest().translate(str.maketrans("0123456789", "ghijklmnop"))
    )
    return f"{letters[:6]} {letters[6:12]} {letters[12:18]} is {class_index}"


def build_rows(class_count, row_count, seed=0):
    """Return texts and labels, taking the classes in turn."""
    indices = [index % class_count for index in range(row_count)]
    return [build_text(k, seed, index) for index, k in enumerate(indices)], [CLASS_NAMES[k] for k in indices]


def get_cell(request):
    return request.message.cells[0]


def get_instruction(request):
    return request.message.segments[-1].strip().split("\n")[0]


def get_true_index(request):
    last_character = get_cell(request)[-1]
    return int(last_character) if last_character.isdigit() else 0


def favor_answer(request, index, confidence=0.9):
    remainder = (1 - confidence) / (len(request.answers) - 1)
    return [confidence if k == index else remainder for k in range(len(request.answers))]


def build_noisy_scorer(accuracy):
    """Return a score function whose errors depend on both the instruction and the row."""

    def score_request(request):
        draw, class_count = hash_to_unit(get_instruction(request), get_cell(request)), len(request.answers)
        wrong_index = get_true_index(request) + 1 + int(draw * 1000) % (class_count - 1)
        return favor_answer(
            request, (get_true_index(request) if draw < accuracy else wrong_index) % class_count
        )

    return score_request


def build_hidden_state_function(signal, size=96):
    """Return a function that gives Gaussian noise, plus ``signal`` along the axis of the row's class."""

    def compute_hidden_state(request):
        noise = np.random.default_rng(int(hash_to_unit(get_cell(request)) * 2**32)).normal(size=size)
        return noise + signal * (np.arange(size) == get_true_index(request))

    return compute_hidden_state


def build_example_writer(label_shift=0, class_count=3):
    """Return a generate function that writes the requested examples, mislabelled if ``label_shift``."""

    def write_text(label, *seed):
        return build_text((CLASS_NAMES.index(label) + label_shift) % class_count, *seed)

    def generate_response(request):
        if request.schema:
            targets = re.findall(r'- (\d+) with the label "(\w)"', request.message.text)
            labels = [label for count, label in targets for _ in range(int(count))]
            examples = [{"label": x, "text": write_text(x, request.seed, k)} for k, x in enumerate(labels)]
            return json.dumps({"examples": examples})
        if match := re.search(r'all have the label "(\w)"', request.message.text):
            return f"{request.prefill} {write_text(match[1], request.seed)}"
        return f"<START>It misses subject {chr(97 + request.seed % 26) * 4}.<END>"

    return generate_response


def build_config(**parameters):
    return replace(FitConfig(ModelConfig("fake"), "fake-writer", "none"), **parameters)


def build_set(texts, labels, descriptions=None, instruction=INSTRUCTION, **options):
    return build_training_set(
        instruction, ["text"], [(text,) for text in texts], labels, descriptions, **options
    )


def fit_texts(models, texts, labels, descriptions=None, instruction=INSTRUCTION, **parameters):
    return fit_classifier(
        build_set(texts, labels, descriptions, instruction), build_config(**parameters), models
    ).classifier


def predict_texts(classifier, models, texts, early_exit=True):
    return Predictor(classifier, models, early_exit).predict([(text,) for text in texts])


def measure_accuracy(classifier, models, class_count, row_count=600):
    texts, labels = build_rows(class_count, row_count, seed="test")
    return np.mean(np.array(predict_texts(classifier, models, texts).labels) == labels)
