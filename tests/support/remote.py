"""Helpers and fixtures for tests of remote models against the mock server."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from prefer.core.task import Message, Prompt
from prefer.models import Models
from prefer.models.cache import get_cache_path
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.remote import concurrency, consent
from prefer.models.stated import parse_stated_scores
from prefer.models.types import Failure, Generation, ScoreRequest
from support.cli import MOCK_MODEL, TASK, TEAMS

ROW_COUNT = 15
PRICE_FLAGS = ("--price", "1000,1000")  # one dollar per thousand tokens


def is_marked_row(request):
    """Return whether a request scores the one billing row that tests single out."""
    return "ticket 3," in request.text and not request.is_generation


def build_requests(count, answers=TEAMS):
    """Return score requests whose rows mention the answers in turn."""
    prompt = Prompt(TASK, tuple(answers), "{row}\n\n{instruction}\nOPTIONS:\n{options}")
    rows = [f"ticket {index}, about {answers[index % len(answers)]}" for index in range(count)]
    return [ScoreRequest(prompt.build_message(("text",), (row,)), prompt.answers) for row in rows]


def score_requests(server, requests, name=MOCK_MODEL, scoring="auto", **settings):
    """Score ``requests`` in a new run, and return the resolved specification and the results."""
    with Models(RuntimeConfig(base_url=server.url, **settings)) as models:
        spec = models.resolve_model_spec(ModelConfig(name, scoring))
        return spec, models.get_scorer(spec).score_requests(requests)


def parse_confidences(text, answers=("spam", "not spam"), backward=False):
    """Return the stated confidences in ``text``, or None if it is invalid."""
    result = parse_stated_scores(Generation(text), ScoreRequest(Message(("",)), tuple(answers), backward))
    return None if isinstance(result, Failure) else np.exp(result.logprobs)


def get_top_indices(results):
    return [int(result.logprobs.argmax()) for result in results]


def compute_billed_cost(server):
    return (server.input_tokens + server.output_tokens) / 1000


class RemoteWorkflow:
    """Runs ``fit``, ``predict`` and ``evaluate`` on ticket files against the mock server."""

    def __init__(self, cli):
        self.cli, self.server, self.directory = cli, cli.server, cli.directory
        self.train_path = cli.write_tickets("train.csv", ROW_COUNT, "an old")
        self.input_path = cli.write_tickets("new.csv", ROW_COUNT, "a new")
        self.classifier_path, self.output_path = cli.directory / "teams.prefer", cli.directory / "out.csv"
        self.model, self.url_flags = MOCK_MODEL, ["--base-url", cli.server.url]

    def build_arguments(self, command, *flags):
        arguments = {
            "fit": [
                self.train_path,
                "--task",
                TASK,
                "-o",
                self.classifier_path,
                "--model",
                self.model,
                "--rounds",
                0,
            ],
            "predict": [self.classifier_path, self.input_path, "-o", self.output_path],
            "evaluate": [self.classifier_path, self.input_path],
        }[command]
        return [command, *arguments, *self.url_flags, *flags]

    def run_command(self, command, *flags):
        return self.cli.run(*self.build_arguments(command, *flags))

    def prepare_command(self, command, *fit_flags):
        """Fit first if ``command`` needs a classifier. Return the flags that remain for ``command``."""
        if command == "fit":
            return fit_flags
        self.cli.run(*self.build_arguments("fit", *fit_flags), exit_code=0)
        self.server.requests.clear()
        return ()

    def read_output(self):
        return self.cli.read_csv(self.output_path)

    def count_failures(self, command, result):
        """Return the status counts of failed rows by true class, for a run with ``--json``."""
        if command == "fit":
            assert result.exit_code == 0, result.output
            return result.json["failures"]
        rows, failures = self.read_output(), {}
        for row in rows:
            status = row["prediction_status"]
            assert (row["prediction"] in TEAMS) == (status in ("ok", "shortened"))
            if not row["prediction"]:
                assert not row["confidence"]
                failures.setdefault(row["label"], Counter())[status] += 1
        assert (len(rows), result.exit_code) == (ROW_COUNT, 3 if failures else 0), result.output
        return failures


@pytest.fixture
def workflow(cli):
    return RemoteWorkflow(cli)


@pytest.fixture(params=["fit", "predict"])
def command(request):
    return request.param


@pytest.fixture
def isolate_remote_state(monkeypatch):
    """Shorten the backoff, and hide consent that other tests recorded in this process."""
    monkeypatch.setattr(concurrency, "_INITIAL_BACKOFF_SECONDS", 0.004)
    monkeypatch.setattr(consent, "_consented_urls", set())


@pytest.fixture
def released_cache():
    """Install a response cache that version 0.1 wrote."""
    get_cache_path().parent.mkdir()
    shutil.copy(Path(__file__).parent.parent / "fixtures" / "cache-0.1.sqlite", get_cache_path())
