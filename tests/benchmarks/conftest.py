import csv
import json

import numpy as np
import pytest
from support.fake_backend import open_fake_models

from benchmarks.quality.runtime import BenchmarkModels
from prefer.core.results import Status
from prefer.models.config import RuntimeConfig
from prefer.models.types import Failure


@pytest.fixture
def write_dataset(tmp_path):
    """Return a dataset writer. Every third row is a cat, and each text names its file and index."""

    def write_files(name="pets", cat_label="cat", dog_label="dog", **metadata):
        directory = tmp_path / "data" / name
        directory.mkdir(parents=True)
        task = {"instruction": "Which pet is this?", "inputs": ["text"], "labels": ["dog", "cat"]}
        (directory / "task.json").write_text(json.dumps(task | metadata))
        for stem, row_count in (("train", 600), ("test", 320), ("synthetic", 6)):
            records = [("text", "label")]
            for index in range(row_count):
                sound, label = ("purrs", cat_label) if index % 3 == 0 else ("barks", dog_label)
                letters = np.random.default_rng([index, row_count]).integers(
                    97, 123, 600 if index == 1 else 30
                )
                records.append((f"{stem} {index} {sound} {''.join(map(chr, letters))}", label))
            with (directory / f"{stem}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(records)
        return directory

    return write_files


@pytest.fixture
def dataset_directory(write_dataset):
    return write_dataset()


def score_request(request):
    """Answer "dog", unless the message contains both "Listen" and "purrs"."""
    text = request.message.text
    if "refused" in text:
        return Failure(Status.REFUSED)
    answer = "cat" if "Listen" in text and "purrs" in text else "dog"
    return [0.8 if candidate == answer else 0.2 for candidate in request.answers]


def generate_response(request):
    """Write "Listen" for a third of the seeds, and for a message that contains "loudly"."""
    verb = "Listen" if request.seed % 3 == 1 or "loudly" in request.message.text else "Look"
    return f"<START>{verb} {request.seed}."


@pytest.fixture
def models():
    """A caching runtime around a fake backend in which only the hidden state reveals the class."""
    factory = open_fake_models(
        score_request,
        generate_response,
        embed_function=lambda text: [1, 1],
        hidden_state_function=lambda request: ["purrs" in request.message.text, 2],
    ).backend_factory
    with BenchmarkModels(RuntimeConfig(), backend_factory=factory) as benchmark_models:
        yield benchmark_models
