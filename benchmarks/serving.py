"""Rows per second through prefer serve, beside predict: python -m benchmarks.serving DATA/DATASET"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import click

from benchmarks.concurrency import MOCK_MODEL, start_mock_server
from benchmarks.workload import EXISTING_DIRECTORY, Workload, model_option
from prefer.classifier.serialization import save_classifier
from prefer.core.task import Row
from prefer.models import Models
from prefer.models.config import RuntimeConfig


@contextmanager
def start_server(classifier_path: Path, base_url: str | None) -> Iterator[str]:
    """Run prefer serve on a free port, and yield its host and port."""
    flags = ["--port", "0", *(["--base-url", base_url] if base_url else [])]
    command = [sys.executable, "-m", "prefer", "serve", classifier_path, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            matches = (re.search(r"Serving on http://(\S+)", line) for line in process.stderr)
            if not (match := next(filter(None, matches), None)):
                raise click.ClickException(f"prefer serve exited with {process.wait()} before it listened.")
            yield match[1]
        finally:
            process.terminate()
            process.communicate()


def request_labels(address: str, fields: Sequence[str], rows: Sequence[Row], client_count: int) -> list[Any]:
    """Send one row per request. Each client keeps its connection and waits for each response."""
    thread_state = threading.local()

    def request_label(row: Row) -> Any:
        if not hasattr(thread_state, "connection"):
            thread_state.connection = HTTPConnection(address)
        body = json.dumps({"texts": [row[0] if len(row) == 1 else dict(zip(fields, row, strict=True))]})
        thread_state.connection.request(
            "POST", "/predict/batch", body.encode(), {"Content-Type": "application/json"}
        )
        response = thread_state.connection.getresponse()
        if response.status != HTTPStatus.OK:
            raise click.ClickException(f"The server responded with {response.status}: {response.read()!r}")
        return json.load(response)["predictions"][0]["prediction"]

    with ThreadPoolExecutor(client_count) as executor:
        return list(executor.map(request_label, rows))


@click.command(context_settings={"show_default": True})
@click.argument("dataset_directory", type=EXISTING_DIRECTORY)
@model_option
@click.option("--rows", "row_count", type=click.IntRange(1), default=448)
@click.option("--clients", "client_count", type=click.IntRange(1), default=64)
def main(dataset_directory: Path, model: str, row_count: int, client_count: int) -> None:
    """Label the same rows both ways, with a loaded model and an empty cache.

    --model openai:mock starts the mock server of benchmarks.concurrency.
    """
    workload = Workload.load(dataset_directory, test_row_count=row_count)
    fields, rows = workload.task.fields, workload.test.rows
    mock_server = start_mock_server() if model == MOCK_MODEL else nullcontext()
    with tempfile.TemporaryDirectory() as directory, mock_server as base_url:
        os.environ["PREFER_CACHE_DIR"] = f"{directory}/predict"
        with Models(RuntimeConfig(base_url=base_url)) as models:
            predictor = workload.fit_predictor(model, models)
            start_time = time.perf_counter()
            expected_labels = predictor.predict(rows).labels
            predict_rate = len(rows) / (time.perf_counter() - start_time)
        classifier_path = Path(directory, "classifier.prefer")
        save_classifier(predictor.classifier, classifier_path)
        os.environ["PREFER_CACHE_DIR"] = f"{directory}/serve"
        with start_server(classifier_path, base_url) as address:
            request_labels(address, fields, workload.training.rows, client_count)  # loads every model
            start_time = time.perf_counter()
            labels = request_labels(address, fields, rows, client_count)
            serve_rate = len(rows) / (time.perf_counter() - start_time)
    match_count = sum(label == expected for label, expected in zip(labels, expected_labels, strict=True))
    click.echo(
        f"Rows per second: predict {predict_rate:.1f}, serve {serve_rate:.1f} "
        f"({serve_rate / predict_rate:.0%}). {match_count} of {len(rows)} labels match."
    )


if __name__ == "__main__":
    main()
