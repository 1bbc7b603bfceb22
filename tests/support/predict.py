"""Small classifiers and inputs for the tests of ``prefer predict``."""

import numpy as np
import pytest

from prefer.classifier.ensemble import Classifier, Stage
from prefer.classifier.features import HashedNgrams, PromptScores
from prefer.classifier.predictor import Predictor
from prefer.classifier.record import FitRecord
from prefer.classifier.serialization import save_classifier
from prefer.core.task import Prompt, Task
from prefer.models.types import ModelSpec

LABELS = ("billing", "delivery")
TEMPLATE = "{instruction}\n{row}\nOPTIONS:\n{options}"
CHUNK_SIZE = 20
SMALL_CHUNKS_CODE = f"from prefer.classifier.predictor import Predictor\nPredictor.batch_size = {CHUNK_SIZE}"


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(Predictor, "batch_size", CHUNK_SIZE)


def build_student_stage(exit_margin=None):
    weights = np.random.default_rng(0).normal(size=(256, 2))
    return Stage(HashedNgrams(256), weights, np.zeros(2), exit_margin=exit_margin)


def build_prompt_stage(instruction="Which team?", exit_margin=None):
    extractor = PromptScores(ModelSpec("openai:mock"), Prompt(instruction, LABELS, TEMPLATE))
    return Stage(extractor, np.eye(2), np.zeros(2), exit_margin=exit_margin)


def save_stages(cli, *stages, calls_per_row=None):
    task = Task("Which team?", ("text",), LABELS, ("", ""))
    path = cli.directory / "model.prefer"
    save_classifier(
        Classifier(task, stages, FitRecord("calibrated", (1, 1), calls_per_row=calls_per_row)), path
    )
    return path


def save_student(cli):
    return save_stages(cli, build_student_stage())


def save_remote_classifier(cli):
    return save_stages(cli, build_prompt_stage())


def write_input(cli, row_count):
    """Row ``index`` mentions ``LABELS[index % 2]``, which is what the mock server answers."""
    rows = [(index, f"ticket {index} is about {LABELS[index % 2]}") for index in range(row_count)]
    return cli.write_csv("in.csv", ["id", "text"], rows)
