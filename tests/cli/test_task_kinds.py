"""Every command accepts every kind of classifier."""

import pytest
from fastapi.testclient import TestClient
from support.cli import MOCK_MODEL, TASK
from support.fake_backend import open_fake_models
from support.tickets import TEAMS, fill_labels, generate_tickets

from prefer.classifier.serialization import load_classifier
from prefer.models import Models
from prefer.models.config import RuntimeConfig
from prefer.server import create_app

FIT_ARGUMENTS = {
    "multi_label": ("train.csv", "--multi-label", "--model", MOCK_MODEL),
    "long_rows": ("train.csv", "--max-input-tokens", 128, "--model", MOCK_MODEL),
    "no_labels": ("--labels", "teams.txt", "--unlabeled", "new.csv", "--model", MOCK_MODEL),
    "embedding_only": ("train.csv", "--model", "fake-embedder"),
}
FILLER = "Nothing more happened in the office during the afternoon. " * 10


def generate_rows(kind, row_count, seed):
    rows = generate_tickets(row_count, seed)
    if kind == "long_rows":
        return [(FILLER * (1 + index % 2) + text, team) for index, (text, team) in enumerate(rows)]
    if kind == "multi_label":
        for index in range(0, row_count, 6):
            rows[index] = (f"{rows[index][0]} billing", "account; billing")
            rows[index + 1] = (rows[index + 1][0].replace("billing", "hello"), "none")
    return rows


@pytest.mark.parametrize("kind", FIT_ARGUMENTS)
def test_commands_accept_classifier(cli, monkeypatch, kind):
    if kind == "embedding_only":
        factory = open_fake_models(None).backend_factory
        monkeypatch.setattr("prefer.models.runtime.LocalBackendFactory", lambda progress, device: factory)
    new_rows = generate_rows(kind, 36, seed=1)
    training_rows = [(text, label.replace("none", "")) for text, label in generate_rows(kind, 24, seed=0)]
    cli.write_csv("train.csv", ["ticket", "team"], training_rows)
    cli.write_csv("new.csv", ["ticket", "site"], [(text, "ab"[len(text) % 2]) for text, _ in new_rows])
    cli.write_text("teams.txt", "\n".join(TEAMS))

    def run_command(*arguments):
        return cli.run_with_server(*arguments, exit_code=0)

    def label_sheet(name):
        fill_labels(name, [dict(new_rows)[text] for text in cli.read_column(name, "ticket")])

    run_command("fit", *FIT_ARGUMENTS[kind], "--task", TASK, "--rounds", 0, "-o", "model.prefer")
    assert "no call was made" in run_command("predict", "model.prefer", "new.csv", "--dry-run").output
    run_command("predict", "model.prefer", "new.csv", "--proba", "-o", "labelled.csv")
    predictions = cli.read_column("labelled.csv", "prediction")
    assert sum((x or "none") == label for x, (_, label) in zip(predictions, new_rows, strict=True)) > 18

    cli.run("sample", "new.csv", "-n", 18, "-o", "check.csv", exit_code=0)
    label_sheet("check.csv")
    assert "On 18 test rows" in run_command("evaluate", "model.prefer", "check.csv").output
    assert ("(logprobs)" in run_command("explain", "model.prefer").output) == (kind != "embedding_only")
    explanation = run_command("explain", "model.prefer", new_rows[2][0]).output
    assert f"Label: {predictions[2]}" in explanation and "own answer" not in explanation
    assert ("The passage that decided" in explanation) == (kind == "long_rows")
    for test_files in ((), ("check.csv",)):
        run_command("report", "model.prefer", *test_files, "-o", "report.html")
        assert TASK in (cli.directory / "report.html").read_text(encoding="utf-8")
    count_arguments = ("count", "model.prefer", "new.csv", "--checked", "check.csv", "--by", "site")
    assert "36 rows, 18 checked" in run_command(*count_arguments, "-o", "counts.html").output

    run_command("review", "model.prefer", "new.csv", "-n", 12, "-o", "review.csv")
    label_sheet("review.csv")
    run_command("fit", "train.csv", "review.csv", "--from", "model.prefer", "-o", "refit.prefer")
    run_command("evaluate", "refit.prefer", "check.csv", "--against", "model.prefer")

    for name, flags in (("student.prefer", ()), ("cascade.prefer", ("--cascade",))):
        run_command("distill", "model.prefer", "new.csv", "--train", "train.csv", *flags, "-o", name)
        assert "On 18 test rows" in run_command("evaluate", name, "check.csv").output
        run_command("explain", name, new_rows[2][0])
        run_command("report", name, "check.csv", "-o", "report.html")

    with Models(RuntimeConfig(base_url=cli.server.url), None) as models:
        app = create_app(load_classifier(cli.directory / "model.prefer"), models)
        with TestClient(app, "http://localhost") as client:
            label = client.post("/predict", json={"text": new_rows[2][0]}).json()["prediction"]
            assert client.get("/classifier").is_success
    assert ("; ".join(label) if kind == "multi_label" else label) == predictions[2]
