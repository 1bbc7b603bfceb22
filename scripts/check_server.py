"""Check embeddings, synthetic examples, and the commands in both scoring modes, on real llama.cpp servers.

It uses llama-server from PATH, or installs conda-forge's build into .tools/, beside the converted models.
"""

import csv
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

import httpx2
import numpy as np

from prefer.boosting import build_training_set
from prefer.boosting.example_planning import ExampleTarget
from prefer.boosting.example_writing import build_example_requests
from prefer.boosting.reflection import Reflection
from prefer.models import Models
from prefer.models.config import DEFAULT_EMBEDDER, ModelConfig, RuntimeConfig
from prefer.models.types import Embedding, Generation

ROOT = Path(__file__).resolve().parent.parent
TOOLS_DIRECTORY = ROOT / ".tools"
EXAMPLE_DIRECTORY = ROOT / "src" / "prefer" / "example"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASK = "Which team should handle this ticket?"
KEY_VARIABLE = "LLAMA_API_KEY"  # llama-server reads it too
STARTUP_TIMEOUT_SECONDS = 60
MIN_LABELED_FRACTION = 0.6  # a model this small produces some invalid responses
MIN_COSINE_SIMILARITY = 0.98  # allows for int8 weights in the local embedder


def find_server_executable() -> str:
    """Return the path of llama-server, installing it if necessary."""
    prefix = TOOLS_DIRECTORY / "llama"
    if path := shutil.which("llama-server") or shutil.which("llama-server", path=prefix / "bin"):
        return path
    installer = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if installer is None:
        sys.exit("Put llama.cpp's llama-server on PATH, or install micromamba so that it can be fetched.")
    channel = ["--override-channels", "-c", "conda-forge"]
    subprocess.run([installer, "create", "-qy", "-p", prefix, *channel, "llama.cpp=*=cpu*"], check=True)
    return str(prefix / "bin" / "llama-server")


def get_gguf_path(model: str) -> Path:
    """Return the path of the model's GGUF file, converting it if necessary."""
    path = TOOLS_DIRECTORY / f"{Path(model).name}.gguf"
    if not path.exists():
        subprocess.run([sys.executable, ROOT / "scripts" / "to_gguf.py", model, path], check=True)
    return path


@contextmanager
def start_server(model: str, directory: Path, *flags: str) -> Generator[str]:
    """Run llama-server on a free loopback port, and yield its base URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    thread_count = os.environ.get("OMP_NUM_THREADS") or str(min(4, os.cpu_count() or 1))
    command = [find_server_executable(), "-m", get_gguf_path(model), "--host", "127.0.0.1"]
    command += ["--port", str(port), "--cache-ram", "0", "--threads", thread_count, *flags]
    log_path = directory / f"{port}.log"
    with log_path.open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            is_healthy = wait_until_healthy(process, f"http://127.0.0.1:{port}/health")
            check_condition(
                is_healthy, f"llama-server did not start:\n{log_path.read_text(errors='replace')[-2000:]}"
            )
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def wait_until_healthy(process: subprocess.Popen, health_url: str) -> bool:
    """Return whether the server became healthy before it exited or timed out."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if httpx2.get(health_url, trust_env=False).is_success:
                return True
        time.sleep(0.2)
    return False


def run_command(*arguments: object) -> dict:
    """Run ``prefer`` and return its JSON. Exit code 3 (some rows failed) is accepted."""
    command = [sys.executable, "-m", "prefer", *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    check_condition(
        result.returncode in (0, 3), f"{arguments[0]} exited with {result.returncode}:\n{result.stderr}"
    )
    check_condition(os.environ[KEY_VARIABLE] not in result.stdout + result.stderr, "the API key was printed")
    return json.loads(result.stdout)


def check_condition(condition: bool, message: str) -> None:
    """Exit with ``message`` unless ``condition`` holds."""
    if not condition:
        sys.exit(f"FAILED: {message}")


def read_example(name: str) -> list[list[str]]:
    """Return the header and the rows of an example file."""
    with (EXAMPLE_DIRECTORY / name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def write_balanced_subset(name: str, row_count: int, directory: Path) -> Path:
    """Copy ``row_count`` rows of an example file, taking the classes in turn."""
    header, *rows = read_example(name)
    rows_by_class = [[row for row in rows if row[-1] == label] for label in sorted({row[-1] for row in rows})]
    with (directory / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *islice(chain(*zip(*rows_by_class, strict=False)), row_count)])
    return directory / name


def check_embeddings(url: str) -> None:
    """Compare the server's vectors with the local backend's for the same model."""
    texts = [" ".join(row[:-1]) for row in read_example("train.csv")[1:]]
    with Models(RuntimeConfig(embedder_base_url=url, embedder_api_key_env=KEY_VARIABLE)) as models:
        vectors = []
        for name in ("openai:minilm", "openai:minilm", DEFAULT_EMBEDDER):
            results = models.get_embedder(models.resolve_embedder_spec(name)).embed_texts(texts)
            vectors.append([result.vector for result in results if isinstance(result, Embedding)])
            check_condition(len(vectors[-1]) == len(texts), f"{name}: {models.get_last_failure_detail()}")
    similarity = np.multiply(vectors[1], vectors[2]).sum(axis=1).min()
    check_condition(similarity >= MIN_COSINE_SIMILARITY, f"the minimum cosine similarity is {similarity:.4f}")
    check_condition(models.usage.calls == 1, f"expected 1 embedding call, got {models.usage.calls}")
    print(
        f"embeddings: {len(texts)} texts in 1 call; cosine similarity to local >= {similarity:.4f}",
        flush=True,
    )


def check_synthetic_examples(url: str) -> None:
    """Request an example of two classes in one JSON response, as a fit does from a served writer."""
    header, *records = read_example("train.csv")
    rows, labels = [tuple(record[:-1]) for record in records], [record[-1] for record in records]
    training_set = build_training_set(TASK, header[:-1], rows, labels)
    classes = training_set.task.labels[:2]
    targets = [ExampleTarget(index, (labels.index(label),), 1) for index, label in enumerate(classes)]
    plan = build_example_requests(training_set, targets, Reflection(1), use_prefill=False)
    with Models(RuntimeConfig(base_url=url, api_key_env=KEY_VARIABLE)) as models:
        (result,) = models.get_writer("openai:smol", ModelConfig("openai:smol")).generate_texts(plan.requests)
        capabilities = models.server_store.load_capabilities(models.get_endpoint("openai:smol"))
    check_condition(isinstance(result, Generation), f"the writer failed: {result}")
    check_condition("response_format" not in capabilities.rejected_parameters, "the schema was rejected")
    # The parser skips an example with an unknown label, so the labels are also checked in the response.
    response_labels = re.findall(r'"label":\s*"([^"]*)"', result.text)
    check_condition(set(response_labels) <= set(classes), f"a label is outside the schema: {result.text}")
    examples = plan.parse_response(0, result.text)
    parsed_labels = [training_set.task.labels[example.class_indices[0]] for example in examples]
    check_condition(bool(examples), f"the response has no complete example: {result.text}")
    check_condition(parsed_labels == response_labels[: len(examples)], f"an example was lost: {result.text}")
    print(f"synthetic examples: {parsed_labels} from {result.usage.output_tokens} output tokens", flush=True)


def check_commands(
    url: str, directory: Path, scoring: str, row_count: int, fit_flags: list, shared_flags: list
) -> None:
    """Run fit, a dry run, predict and evaluate in one scoring mode."""
    train_path, test_path = (
        write_balanced_subset(name, row_count, directory) for name in ("train.csv", "test.csv")
    )
    classifier_path, output_path = directory / f"{scoring}.prefer", directory / f"{scoring}.csv"
    flags = ["--base-url", url, "--api-key-env", KEY_VARIABLE, *shared_flags]
    model_flags = ["--model", "openai:smol", "--scoring", scoring, *fit_flags]
    fit = run_command("fit", train_path, "--task", TASK, "-o", classifier_path, *model_flags, *flags)
    forecast = run_command("predict", classifier_path, test_path, "-o", output_path, "--dry-run", *flags)
    prediction = run_command("predict", classifier_path, test_path, "-o", output_path, *flags)
    evaluation = run_command("evaluate", classifier_path, test_path, *flags)
    with output_path.open(newline="", encoding="utf-8-sig") as file:
        labels = [row["prediction"] for row in csv.DictReader(file)]
    labeled_count = sum(label in fit["label_counts"] for label in labels)
    min_count = MIN_LABELED_FRACTION * row_count
    check_condition(fit["usage"]["calls"] >= row_count, "fit did not score every row")
    check_condition(len(labels) == row_count, "predict lost a row")
    check_condition(labeled_count >= min_count, f"too few labels: {labels}")
    allowed_hosts = {flag.split("/")[2] for flag in flags if flag.startswith("http://")}
    check_condition(set() < set(forecast["hosts"]) <= allowed_hosts, f"unexpected hosts: {forecast['hosts']}")
    check_condition(evaluation["usage"]["cache_hits"] >= min_count, "evaluate repeated predict's calls")
    print(
        f"{scoring}: fit made {fit['usage']['calls']} calls; predict labelled {labeled_count} of {row_count} "
        f"rows with {prediction['usage']['input_tokens']} input tokens (dry run: "
        f"{forecast['usage']['input_tokens']}); accuracy {evaluation['accuracy']:.2f}",
        flush=True,
    )


def main() -> None:
    """Start a chat server and an embedding server, and run all checks."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        os.environ.update({"PREFER_CACHE_DIR": directory_name, KEY_VARIABLE: secrets.token_hex(16)})
        with start_server(DEFAULT_EMBEDDER, directory, "--embeddings") as embedder_url:
            check_embeddings(embedder_url)
            embedder_flags = ["--embedder-base-url", embedder_url, "--embedder-api-key-env", KEY_VARIABLE]
            with start_server(MODEL, directory, "--parallel", "4", "--ctx-size", "16384") as url:
                check_synthetic_examples(url)
                fit_flags = ["--rounds", 1, "--embedder", "openai:minilm"]
                check_commands(url, directory, "logprobs", 12, fit_flags, embedder_flags)
                check_commands(url, directory, "stated", 6, ["--rounds", 0, "--method", "paper"], [])


if __name__ == "__main__":
    main()
