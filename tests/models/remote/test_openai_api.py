import math

import numpy as np
import pytest
from support.mock_server import MockResponse, build_error_response
from support.remote import build_requests, get_top_indices, score_requests

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


def test_build_body_disables_thinking(server):
    score_requests(server, build_requests(1))
    assert server.requests[0].body["reasoning_effort"] == "none"
    assert server.requests[0].body["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize("inline", [True, False])
def test_score_raises_the_output_limit_for_visible_thinking(server, inline):
    def respond_with_thinking(request):
        is_complete = request.body["max_tokens"] > 1000
        answer = '{"confidences": {"shipping": 80}}' if request.is_stated else '{"answer": "yes"}'
        finish_reason = "stop" if is_complete else "length"
        if inline:
            return MockResponse(
                '<think>Say {"billing": 99}?' + f"</think>{answer}" * is_complete, finish_reason
            )
        return MockResponse(answer * is_complete, finish_reason, {"reasoning_content": "Hmm."})

    server.override = respond_with_thinking
    spec, results = score_requests(server, build_requests(3))
    assert (spec.scoring, get_top_indices(results), len(server.requests)) == ("stated", [2, 2, 2], 5)


def build_completion(content, finish_reason="stop", entries=None, **usage):
    choice = {
        "message": {"content": content},
        "finish_reason": finish_reason,
        "logprobs": {"content": entries},
    }
    return MockResponse(body={"choices": [choice], "usage": usage})


def build_entry(token, logprob, alternatives=()):
    top_logprobs = [{"bytes": list(key), "logprob": value} for key, value in alternatives]
    return {"bytes": list(token), "logprob": logprob, "top_logprobs": top_logprobs}


@pytest.mark.parametrize(
    "response",
    [
        build_completion(None, "length", prompt_tokens=40, completion_tokens=0, total_tokens=70),
        build_error_response(
            400, "Could not finish the message because max_tokens or model output limit was reached."
        ),
    ],
    ids=["usage gap", "output limit error"],
)
@pytest.mark.parametrize("scoring", ["auto", "stated"])
def test_score_raises_the_output_limit_for_hidden_thinking(server, response, scoring):
    server.override = lambda request: response if request.body["max_tokens"] < 1000 else None
    _, results = score_requests(server, build_requests(3), scoring=scoring)
    assert get_top_indices(results) == [0, 1, 2]
    assert sum(not request.is_answered for request in server.requests) == 1


def test_score_retries_finish_reason_error(server):
    server.override = lambda request: MockResponse('{"ans', "error") if request.repeat_count == 0 else None
    _, results = score_requests(server, build_requests(3), scoring="logprobs")
    assert (get_top_indices(results), len(server.requests)) == ([0, 1, 2], 6)


@pytest.mark.parametrize(
    ("answers", "entries"),
    [
        *[
            (("yes", "no"), [build_entry(b"yes", value, [(b"no", math.log(0.45))])])
            for value in (None, math.nan, -9999)
        ],
        (("好", "差"), [build_entry("好".encode(), -0.001, [(b"\xbd", -0.001), (b"\xb9", -7)])]),
        (("好", "差"), [build_entry("\ufffd".encode(), -0.6), build_entry("\ufffd".encode(), -0.001)]),
        (("yes", "差"), [build_entry(b"yes", math.log(0.55), [("\ufffd".encode(), math.log(0.45))])]),
    ],
    ids=["null", "NaN", "placeholder", "llama.cpp", "Ollama", "Ollama alternative"],
)
def test_score_falls_back_to_stated_confidences_for_incomplete_logprobs(server, answers, entries):
    server.score_function = lambda request: dict(zip(answers, (0.55, 0.45), strict=True))
    server.override = lambda request: (
        None if request.is_stated else build_completion(answers[0], entries=entries)
    )
    _, (result,) = score_requests(server, build_requests(1, answers), scoring="logprobs")
    assert np.exp(result.logprobs) == pytest.approx([0.55, 0.45], abs=0.001)
    assert result.usage.calls == 2
