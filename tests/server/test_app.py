"""The routes and their access control, in process."""

from dataclasses import replace

import pytest
from fastapi.testclient import TestClient
from support.classifiers import (
    build_multi_label_classifier,
    build_prompt_classifier,
    build_student_classifier,
    script_server,
)
from support.mock_server import build_error_response

from prefer.classifier.predictor import Predictor
from prefer.models import Models
from prefer.models.config import RuntimeConfig
from prefer.server import create_app

TOKEN = "a-token-for-these-tests"
JSON_HEADERS = {"Content-Type": "application/json"}


def create_client(classifier, models=None, **options):
    return TestClient(create_app(classifier, models or Models(), **options), base_url="http://127.0.0.1:8000")


@pytest.fixture
def remote_client(server, request):
    """A client of a classifier with the labels 1 to 3. The fixture's parameter is ``max_calls``."""
    classifier = build_prompt_classifier(script_server(server), labels=(1, 2, 3))
    config = RuntimeConfig(base_url=server.url, max_calls=getattr(request, "param", None))
    with Models(config) as models, create_client(classifier, models) as client:
        yield client


def test_predict_returns_label_and_probabilities(remote_client):
    prediction = remote_client.post("/predict", json={"text": "shipping 0.8"}).json()
    assert prediction == {
        "prediction": 2,
        "confidence": pytest.approx(0.8, abs=1e-3),
        "status": "ok",
        "probabilities": pytest.approx({"1": 0.1, "2": 0.8, "3": 0.1}, abs=1e-3),
    }
    assert remote_client.get("/health").json() == {"status": "ok"}


def test_predict_batch_returns_status_of_each_row(remote_client):
    body = {"texts": ["account 0.9", "billing 0.5", " ", "blocked"], "min_confidence": 0.7}
    predictions = remote_client.post("/predict/batch", json=body).json()["predictions"]
    expected = [(3, "ok"), (None, "unsure"), (None, "empty"), (None, "filtered")]
    assert [(row["prediction"], row["status"]) for row in predictions] == expected
    assert [row["confidence"] is None for row in predictions] == [False, False, True, True]
    assert remote_client.post("/predict/batch", json={"texts": []}).json() == {"predictions": []}


def test_predict_matches_fields_by_name():
    with create_client(build_student_classifier(fields=("e-mail title", "model_config"))) as client:
        text = {"model_config": "account", "e-mail title": "account"}
        assert client.post("/predict", json={"text": text}).json()["prediction"] == "account"
        response = client.post("/predict", json={"text": {"model_config": "account"}})
    assert response.status_code == 422 and "e-mail title" in response.text


@pytest.mark.parametrize(
    "body",
    [
        b'{"text": NaN}',
        b'{"text": "x", "min_confidence": NaN}',
        b'{"text": "\\ud800"}',
        b'{"\\ud800": 1}',
        b'{"text": "\xff"}',
        b'{"text": ["private"]}',
        b"[" * 50_000,
        b"",
    ],
    ids=range(8),
)
def test_predict_rejects_invalid_body_without_echo(body):
    with create_client(build_student_classifier()) as client:
        response = client.post("/predict", content=body, headers=JSON_HEADERS)
    assert response.status_code in (400, 422) and "private" not in response.text


def test_predict_rejects_oversized_request():
    with create_client(build_student_classifier(), max_rows=3, max_bytes=200) as client:
        assert client.post("/predict/batch", json={"texts": ["a"] * 3}).status_code == 200
        assert client.post("/predict/batch", json={"texts": ["a"] * 4}).status_code == 413
        assert client.post("/predict", json={"text": "a" * 200}).status_code == 413
        chunked_body = iter([b'{"text": "', b"a" * 200, b'"}'])
        assert client.post("/predict", content=chunked_body, headers=JSON_HEADERS).status_code == 413


@pytest.mark.parametrize(
    ("headers", "status_code"),
    [
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        (
            {"Host": "other.test:8000", "Origin": "http://other.test:8000", "Sec-Fetch-Site": "same-origin"},
            403,
        ),
        ({"Host": "localhost.other.test"}, 403),
        ({"Host": "["}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "LOCALHOST"}, 200),
    ],
)
def test_middleware_allows_only_loopback_and_same_origin(remote_client, server, headers, status_code):
    response = remote_client.post("/predict", content='{"text": "hello"}', headers=JSON_HEADERS | headers)
    assert (response.status_code, len(server.requests)) == (status_code, status_code == 200)
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


def test_middleware_requires_token_for_classifier_routes():
    classifier = build_student_classifier()
    classifier = replace(classifier, task=replace(classifier.task, instruction="A private task"))
    with create_client(classifier, token=TOKEN) as client:
        for headers in ({}, {"Authorization": TOKEN}, {"Authorization": b"Bearer \xe9"}):
            assert client.post("/predict", json={"text": "a"}, headers=headers).status_code == 401
            assert client.get("/classifier", headers=headers).status_code == 401
        for path in ("/", "/health", "/docs", "/openapi.json"):
            response = client.get(path)
            assert (
                response.status_code == 200 and "private" not in response.text and TOKEN not in response.text
            )
        headers = {"Authorization": f"Bearer {TOKEN}", "Host": "classifier.test"}
        assert client.post("/predict", json={"text": "a"}, headers=headers).status_code == 200
        assert client.get("/classifier", headers=headers).json()["task"] == "A private task"


def test_predict_returns_503_until_model_recovers(remote_client, server, caplog):
    server.override = lambda request: build_error_response(401, f"Bad key for {request.text}")
    assert remote_client.post("/predict", json={"text": "private"}).status_code == 503
    server.override = lambda request: None
    assert remote_client.post("/predict", json={"text": "private"}).json()["status"] == "ok"
    assert caplog.text and "private" not in caplog.text


def test_predict_logs_no_text_on_unexpected_error(monkeypatch, caplog):
    monkeypatch.setattr(Predictor, "predict", lambda _, rows: {}[rows[0]])
    with create_client(build_student_classifier()) as client:
        assert client.post("/predict", json={"text": "private"}).status_code == 500
    assert "KeyError" in caplog.text and "private" not in caplog.text


@pytest.mark.parametrize("remote_client", [1], indirect=True)
def test_predict_applies_budget_across_requests(remote_client):
    statuses = [remote_client.post("/predict", json={"text": text}).json()["status"] for text in "ab"]
    assert statuses == ["ok", "budget"]
    assert remote_client.get("/health").json()["status"] == "budget_ended"


def test_predict_batch_returns_a_list_for_a_multi_label_classifier(remote_client):
    with create_client(build_multi_label_classifier(labels=(1, 2, 3))) as client:
        response = client.post("/predict/batch", json={"texts": ["account billing", "hello", " "]})
        assert [row["prediction"] for row in response.json()["predictions"]] == [[1, 3], [], None]
        for server_client, is_multi_label in ((client, True), (remote_client, False)):
            schemas = server_client.get("/openapi.json").json()["components"]["schemas"]
            types = [item["type"] for item in schemas["Prediction"]["properties"]["prediction"]["anyOf"]]
            assert (
                ("array" in types) == server_client.get("/classifier").json()["multi_label"] == is_multi_label
            )
