import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.mock_server import MockServer, build_error_response
from support.remote import build_requests, get_top_indices, score_requests

from prefer.core.errors import ModelError
from prefer.models import Models
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.remote.concurrency import ConcurrencyLimiter
from prefer.models.types import Scores

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


def test_run_concurrently_reaches_max_concurrency():
    with MockServer(latency=0.3) as server:
        score_requests(server, build_requests(24), scoring="logprobs", max_concurrency=6)
    assert server.max_in_flight == 6


def test_limiter_adapts_to_a_server_with_few_slots():
    with MockServer(latency=0.02, max_concurrency=3) as server:
        _, results = score_requests(server, build_requests(150))
    assert get_top_indices(results) == [0, 1, 2] * 50
    assert len(server.requests) < 2 * 150


def test_limiter_loses_no_row_under_a_rate_limit(workflow, command):
    workflow.prepare_command(command)
    accepted_times = []

    def limit_rate(request):
        if sum(request.received_at - at < 0.1 for at in accepted_times) >= 3:
            return build_error_response(429, "Rate limit reached", "rate_limit_exceeded")
        return accepted_times.append(request.received_at)

    workflow.server.override = limit_rate
    result = workflow.run_command(command, "--json")
    assert workflow.count_failures(command, result) == {}
    assert result.json["usage"]["calls"] == len(accepted_times)


def test_pause_calls_delays_every_call(workflow, command):
    workflow.prepare_command(command)
    workflow.server.override = lambda request: (
        build_error_response(429, "Wait", Retry_After="0.6") if request.index == 4 else None
    )
    assert (
        workflow.count_failures(command, workflow.run_command(command, "--json", "--max-concurrency", 1))
        == {}
    )
    assert workflow.server.requests[5].received_at - workflow.server.requests[4].received_at >= 0.6


def test_run_concurrently_works_inside_an_event_loop(server):
    async def score_in_loop():
        return score_requests(server, build_requests(3))[1]

    assert get_top_indices(asyncio.run(score_in_loop())) == [0, 1, 2]


def test_limiter_is_shared_by_threads_and_recovers_from_an_error(server):
    server.latency, server.override = (
        0.02,
        lambda request: build_error_response(401, "Expired") if request.index == 0 else None,
    )
    with Models(RuntimeConfig(base_url=server.url, max_concurrency=3)) as models:
        scorer = models.get_scorer(models.resolve_model_spec(ModelConfig("openai:mock", "logprobs")))
        with pytest.raises(ModelError):
            scorer.score_requests(build_requests(1))
        with ThreadPoolExecutor(12) as pool:
            results = list(pool.map(lambda request: scorer.score_requests([request])[0], build_requests(36)))
    assert all(isinstance(response, Scores) for response in results)
    assert server.max_in_flight <= 3


def test_limiter_scales_with_latency_and_decreases_once_per_burst():
    slow, fast, sent_at = (
        ConcurrencyLimiter(64, timeout=120),
        ConcurrencyLimiter(64, timeout=120),
        time.monotonic(),
    )
    slow.record_response(sent_at - 9)
    fast.record_response(sent_at)
    assert (int(slow.limit), fast.limit) == (3, 64)
    for _ in range(30):
        fast.record_rate_limit(sent_at, None)
    assert int(fast.limit) == 38
