"""``prefer serve`` as a process."""

import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, given, settings
from support.browser import browser, page  # noqa: F401
from support.classifiers import (
    LABELS,
    MARKUP,
    build_multi_label_classifier,
    build_prompt_classifier,
    build_student_classifier,
    script_server,
)

from prefer.classifier.predictor import Predictor
from prefer.classifier.serialization import save_classifier
from prefer.models import Models
from prefer.models.config import RuntimeConfig

TOKEN = "a-token-for-these-tests"


def serve_classifier(cli, classifier, *flags):
    save_classifier(classifier, cli.directory / "model.prefer")
    return cli.start_server("model.prefer", "--base-url", cli.server.url, *flags)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_serve_validates_token_and_port_before_listening(cli, monkeypatch):
    save_classifier(build_student_classifier(), cli.directory / "model.prefer")
    monkeypatch.delenv("PREFER_SERVE_TOKEN", raising=False)
    assert "needs a token" in cli.run("serve", "model.prefer", "--host", "0.0.0.0", exit_code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert (
            "another --port" in cli.run("serve", "model.prefer", "--port", listener.getsockname()[1]).stderr
        )
    monkeypatch.setenv("PREFER_SERVE_TOKEN", "hunter2")
    result = cli.run("serve", "model.prefer", exit_code=2)
    assert "at least 16" in result.stderr and "hunter2" not in result.output


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_serve_rejects_overload_and_finishes_accepted_requests(cli, server, signal_number):
    classifier, is_released = build_prompt_classifier(script_server(server)), threading.Event()
    server.override = lambda request: is_released.wait(30) and None if request.index else None
    with serve_classifier(cli, classifier, "--max-queue", 2) as process, ThreadPoolExecutor() as executor:
        url = f"{process.url}/predict"
        requests.post(url, json={"text": "A remote model gets its first call alone."})
        futures = [
            executor.submit(requests.post, url, json={"text": f"account 0.9 {index}"}) for index in range(2)
        ]
        wait_until(lambda: len(server.requests) == 3)
        response = requests.post(url, json={"text": "one more"})
        threading.Timer(0.5, is_released.set).start()
        output = process.stop(signal_number).output
    assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
    assert [future.result().json()["prediction"] for future in futures] == ["account"] * 2
    assert "answering 3 rows" in output and "Used 3 calls" in output


def test_serve_matches_predictor_under_load_and_logs_no_text(cli, server, monkeypatch):
    monkeypatch.setenv("PREFER_SERVE_TOKEN", TOKEN)
    classifier, headers = build_prompt_classifier(script_server(server)), {"Authorization": f"Bearer {TOKEN}"}
    texts = [f"private {LABELS[index % 3]} 0.{500 + index}" for index in range(128)]
    with serve_classifier(cli, classifier, "--json") as process:

        def post_text(text):
            return requests.post(
                f"{process.url}/predict?q=private", json={"text": text}, headers=headers
            ).json()

        with ThreadPoolExecutor(64) as executor:
            responses = list(executor.map(post_text, texts))
        assert "detail" in post_text(["private"]) and post_text("private blocked")["status"] == "filtered"
        result = process.stop()
    with Models(RuntimeConfig(base_url=server.url, cache=False)) as models:
        expected = Predictor(classifier, models).predict([(text,) for text in texts])
    assert [response["prediction"] for response in responses] == expected.labels
    assert np.allclose([response["confidence"] for response in responses], expected.confidences)
    assert "private" not in result.output and TOKEN not in result.output
    assert (list(result.json), result.json["rows"]) == (["rows", "usage"], 129)
    assert list(result.json["usage"]) == ["calls", "input_tokens", "output_tokens", "cost", "cache_hits"]


@pytest.mark.parametrize("fields", [("text",), ("title", "body")])
def test_serve_conforms_to_openapi_schema(cli, fields):
    checks = [
        schemathesis.checks.not_a_server_error,
        schemathesis.checks.status_code_conformance,
        schemathesis.checks.response_schema_conformance,
    ]
    with serve_classifier(cli, build_student_classifier(fields=fields)) as process:
        schema = schemathesis.openapi.from_url(f"{process.url}/openapi.json")
        assert len([operation.ok() for operation in schema.get_all_operations()]) == 4
        for mode in schemathesis.GenerationMode:

            @settings(max_examples=40, suppress_health_check=list(HealthCheck))
            @given(case=schema.as_strategy(generation_mode=mode))
            def validate_case(case):
                case.call_and_validate(checks=checks)

            validate_case()
        assert "Traceback" not in process.stop().output


def test_serve_pages_work_offline_and_escape_markup(cli, page, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PREFER_SERVE_TOKEN", TOKEN)
    labels = tuple(f"{label}{MARKUP}" for label in LABELS)
    classifier = build_student_classifier(labels=labels, fields=("title", MARKUP))
    with serve_classifier(
        cli, replace(classifier, task=replace(classifier.task, instruction=MARKUP))
    ) as process:
        page.goto(process.url)
        for token in ("wrong", TOKEN):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Open").click()
            page.wait_for_selector(
                "#predict-form" if token == TOKEN else "#error:has-text('not this server')"
            )
        page.get_by_label("title", exact=True).fill("account")
        page.get_by_role("button", name="Classify").click()
        page.wait_for_selector("#result")
        assert (page.inner_text("h1"), page.inner_text("#prediction")) == (MARKUP, labels[2])
        assert page.locator("progress").count() == 3 and page.locator("img, #planted").count() == 0
        page.goto(f"{process.url}/docs")
        page.wait_for_selector("text=Label one text")
        assert all(url.startswith((process.url, "data:")) for url in page.requested_urls)
        assert all("401" in error for error in page.errors)


def test_serve_page_lists_the_labels_of_a_multi_label_classifier(cli, page):  # noqa: F811
    with serve_classifier(cli, build_multi_label_classifier()) as process:
        page.goto(process.url)
        for text, expected in (("account billing", "billing; account"), ("hello", "No label applies")):
            page.get_by_label("Text").fill(text)
            page.get_by_role("button", name="Classify").click()
            page.wait_for_selector("#result")
            assert page.inner_text("#prediction") == expected


def test_serve_rejects_cross_origin_form_in_browser(cli, server, page):  # noqa: F811
    with serve_classifier(cli, build_prompt_classifier(script_server(server))) as process:
        page.goto(server.url)  # the mock server's error page is a page of another origin
        with page.expect_response(f"{process.url}/predict") as response:
            page.evaluate(
                """url => {
                    document.body.innerHTML = `<form method=post enctype=text/plain action=${url}>
                        <input name='{"text": "a' value='"}'></form>`;
                    document.forms[0].submit();
                }""",
                f"{process.url}/predict",
            )
        assert response.value.status == 403 and not server.requests
