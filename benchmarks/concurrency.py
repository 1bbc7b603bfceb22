"""The fraction of a server's capacity that scoring reaches: python -m benchmarks.concurrency"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection

import click

from prefer.core.task import Prompt
from prefer.models import Models
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.types import ScoreRequest, Scores
from tests.support.mock_server import MockServer

MOCK_MODEL = "openai:mock"
LATENCY_SECONDS, MAX_CONCURRENCY = 0.2, 64
_PROMPT = Prompt("Which team?", ("billing", "bug", "shipping"), "{row}\n\n{instruction}\nOPTIONS:\n{options}")


@contextmanager
def start_mock_server() -> Iterator[str]:
    """Run the tests' mock server in its own process, and yield its URL."""
    parent_connection, child_connection = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_run_mock_server, args=(child_connection,), daemon=True)
    process.start()
    child_connection.close()
    try:
        yield parent_connection.recv()
    finally:
        process.terminate()


def _run_mock_server(connection: Connection) -> None:
    with MockServer(latency=LATENCY_SECONDS, max_concurrency=MAX_CONCURRENCY) as server:
        connection.send(server.url)
        connection.recv()


@click.command(context_settings={"show_default": True})
@click.option("--rows", "row_count", type=click.IntRange(1), default=5000)
def main(row_count: int) -> None:
    """Score distinct rows on a mock server. The time includes the first call, which is sent alone."""
    import_module("openai")  # keeps the import out of the measured time
    messages = (
        _PROMPT.build_message(("text",), (f"Ticket {index}: my parcel has not come.",))
        for index in range(row_count)
    )
    requests = [ScoreRequest(message, _PROMPT.answers) for message in messages]
    with tempfile.TemporaryDirectory() as cache_directory, start_mock_server() as url:
        os.environ["PREFER_CACHE_DIR"] = cache_directory
        with Models(RuntimeConfig(base_url=url)) as models:
            scorer = models.get_scorer(models.resolve_model_spec(ModelConfig(MOCK_MODEL, "logprobs")))
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            success_count = sum(isinstance(result, Scores) for result in scorer.score_requests(requests))
            seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    rate, capacity = success_count / seconds, MAX_CONCURRENCY / LATENCY_SECONDS
    click.echo(
        f"{success_count:,} of {row_count:,} rows at {rate:.0f} per second, {rate / capacity:.0%} of the "
        f"capacity of {capacity:.0f}. CPU time: {1000 * cpu_seconds / row_count:.1f} ms per call."
    )


if __name__ == "__main__":
    main()
