import signal
import stat
import threading
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support.fake_backend import open_fake_models
from support.mock_server import MockResponse, MockServer, build_error_response
from support.remote import ROW_COUNT

from prefer.core.results import Usage
from prefer.core.task import Message
from prefer.models import Models
from prefer.models.cache import compute_generation_keys, compute_score_keys, get_cache_path
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.remote.capabilities import ServerCapabilities
from prefer.models.types import Generation, GenerationRequest, ModelSpec, ScoreRequest

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


def count_entries() -> int:
    with Models() as models:
        return models.cache.count_entries()


def wait_for_entries(count: int) -> None:
    deadline = time.monotonic() + 30
    while count_entries() < count:
        assert time.monotonic() < deadline, "received responses were not cached"
        time.sleep(0.02)


def test_repeated_command_makes_no_call(workflow, command):
    workflow.prepare_command(command)
    flags = ("--rounds", 1) if command == "fit" else ()
    workflow.run_command(command, *flags)
    usage = workflow.run_command(command, "--json", *flags).json["usage"]
    assert usage["calls"] == 0 and usage["cache_hits"] >= ROW_COUNT


def test_cache_files_are_private_and_contain_no_request(workflow):
    workflow.run_command("fit")
    with Models() as models:
        models.cache.put_value(b"key", b"value")
        files = list(get_cache_path().parent.iterdir())
        assert len(files) == 4
        assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
        stored_bytes = b"".join(file.read_bytes() for file in files)
    assert (
        b"ticket" not in stored_bytes
        and b"Which team" not in stored_bytes
        and b"127.0.0.1" not in stored_bytes
    )


def test_compute_generation_keys_covers_address_model_and_seed(server):
    def count_calls(url, name, seed):
        with Models(RuntimeConfig(base_url=url)) as models:
            models.get_writer(name, ModelConfig(name)).generate_texts(
                [GenerationRequest(Message(("<START>",)), seed)] * 2
            )
            return models.usage.calls

    with MockServer() as other:
        runs = [(server.url, "openai:a", 0), (other.url, "openai:a", 0), (server.url, "openai:b", 0)]
        assert [count_calls(*run) for run in [*runs, (server.url, "openai:a", 1), runs[0]]] == [1, 1, 1, 1, 0]


def test_run_resumes_after_an_expired_key(workflow, command):
    workflow.prepare_command(command)
    workflow.server.latency, workflow.server.override = (
        0.05,
        lambda request: build_error_response(401, "Expired") if request.index > 8 else None,
    )
    assert workflow.run_command(command).exit_code == 1
    workflow.server.override = lambda request: None
    assert workflow.count_failures(command, workflow.run_command(command, "--json")) == {}
    assert set(
        Counter(request.text for request in workflow.server.requests if request.is_answered).values()
    ) == {1}


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_run_resumes_after_a_signal(workflow, command, signal_number):
    """The server answers eight calls and blocks the others."""
    workflow.prepare_command(command)
    blocked, release = threading.Semaphore(0), threading.Event()

    def block_request(request):
        if request.index >= 8:
            blocked.release()
            release.wait(60)
            return MockResponse(drop_connection=True)
        return None

    workflow.server.override = block_request
    initial_count = count_entries()
    with workflow.cli.start_process(*workflow.build_arguments(command, "--max-concurrency", 4)) as process:
        try:
            assert all(blocked.acquire(timeout=60) for _ in range(4))
            wait_for_entries(initial_count + 8 - (command == "fit"))  # the probe is not a cached response
            process.send_signal(signal_number)
            output = process.communicate(timeout=60)[1]
        finally:
            process.kill()
            release.set()
    if signal_number == signal.SIGINT:
        assert process.returncode == 130 and "Used 8 calls" in output and "Traceback" not in output
    workflow.server.override = lambda request: None
    assert workflow.count_failures(command, workflow.run_command(command, "--json")) == {}
    assert set(
        Counter(request.text for request in workflow.server.requests if request.is_answered).values()
    ) == {1}


def test_cache_is_shared_by_two_processes(workflow):
    workflow.prepare_command("predict")
    workflow.cli.run("cache", "--clear")
    inputs = [workflow.cli.write_tickets(f"{name}.csv", 40, name) for name in ("left", "right")]
    commands = [
        ("predict", workflow.classifier_path, path, "-o", f"{path}.csv", *workflow.url_flags)
        for path in inputs
    ]
    processes = [workflow.cli.start_process(*arguments) for arguments in commands]
    assert [(process.communicate(timeout=120), process.returncode)[1] for process in processes] == [0, 0]
    assert [workflow.cli.run(*arguments, "--json").json["usage"]["cache_hits"] for arguments in commands] == [
        40,
        40,
    ]


LOCAL_SPEC = ModelSpec("fake", "abc123", "int8")
PROJECTION = np.array([[1.0], [0.5], [2.0]])


def build_message(text):
    return Message(("Text: ", text, "\nSpam?"))


PLAIN_REQUEST = ScoreRequest(build_message("plain é"), ("yes", "no"))
FULL_REQUEST = ScoreRequest(build_message("full"), ("yes", "no"), return_hidden_state=True)
PROJECTED_REQUEST = ScoreRequest(build_message("projected"), ("yes", "no"), return_hidden_state=True)
GENERATION_REQUEST = GenerationRequest(build_message("write"), 3, 50, 0.7, "<START>", ("\n",), "", "<END>")


def test_compute_keys_match_version_0_1():
    keys = [
        *compute_score_keys(LOCAL_SPEC, [PLAIN_REQUEST, FULL_REQUEST]),
        *compute_score_keys(LOCAL_SPEC, [PROJECTED_REQUEST], PROJECTION),
        *compute_generation_keys(ModelSpec("fake"), [GENERATION_REQUEST]),
    ]
    assert [key.hex() for key in keys] == [
        "bcba889100703da13268e9534e3ce5a820d5accb6713404151b7e5a999b24980",
        "206e9994250906c7f04ab141dc20521b0795ebead74de626ac16806a18f4eca4",
        "5089ae4e0ce7abf00ec682b0ff421625c5311097ef233b6027c9a4a8bdcf6bc9",
        "d38dc4fa3e58c003c48bb7ee200ca66482f225ddc5065d6016c2fa32ea2b0627",
    ]
    assert (
        compute_generation_keys(ModelSpec("fake"), [replace(GENERATION_REQUEST, allow_truncation=True)])
        != keys[3:]
    )


@pytest.mark.usefixtures("released_cache")
def test_released_cache_serves_local_results():
    with open_fake_models(None, config=RuntimeConfig(max_calls=0)) as models:
        plain, full = models.get_scorer(LOCAL_SPEC).score_requests([PLAIN_REQUEST, FULL_REQUEST])
        (projected,) = models.get_scorer(LOCAL_SPEC).score_requests([PROJECTED_REQUEST], PROJECTION)
        generations = models.get_writer("fake", ModelConfig("fake")).generate_texts([GENERATION_REQUEST])
    assert np.exp(plain.logprobs) == pytest.approx([0.75, 0.25])
    assert (plain.hidden_state, list(full.hidden_state), list(projected.hidden_state)) == (
        None,
        [1, 2, 3],
        [8],
    )
    assert generations == [Generation("<START>Is it urgent?<END>", True, Usage(1, 12, 7))]
    assert models.usage == Usage(cache_hits=4)


@pytest.mark.usefixtures("released_cache")
def test_released_cache_serves_remote_results_and_capabilities():
    with Models(RuntimeConfig(max_calls=0)) as models:
        spec = models.resolve_model_spec(ModelConfig("openai:gpt-test"))
        (result,) = models.get_scorer(spec).score_requests(
            [ScoreRequest(build_message("remote"), ("yes", "no"), seed=2)]
        )
        capabilities = models.server_store.load_capabilities(models.get_endpoint(spec))
    assert np.exp(result.logprobs) == pytest.approx([0.4, 0.6])
    assert (spec.scoring, capabilities) == ("stated", ServerCapabilities(frozenset({"seed"}), 5, True))
