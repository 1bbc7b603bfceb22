"""The flags of ``prefer fit`` for synthetic examples, several labels a row and no labels."""

import pytest
from support.fake_backend import open_fake_models
from support.training import (
    build_example_writer,
    build_hidden_state_function,
    build_noisy_scorer,
    build_rows,
)

from prefer.classifier.serialization import load_classifier
from prefer.cli.fit_inputs import get_label_columns
from prefer.models.config import MULTILINGUAL_MODEL

INSTRUCTION = "Name the kind, counting from 0"  # a fit with no rows scores this, so it ends in a class index
FIT_ARGUMENTS = ("fit", "--task", INSTRUCTION, "--model", "fake", "--embedder", "none")
TRAINING_ROWS = list(zip(*build_rows(3, 30), strict=True))
SYNTHETIC_ROWS = list(zip(*build_rows(3, 12, seed="synthetic"), strict=True))


@pytest.fixture(autouse=True)
def training_files(cli):
    cli.write_csv("train.csv", ["Message", "Kind"], TRAINING_ROWS)
    cli.write_text("labels.txt", "a: first\nb: second\nc: third\n")


@pytest.fixture
def backends(monkeypatch):
    """Serve every model with the fake backend, and return the backend factory of each run."""
    factories = []

    def open_models(config, progress):
        models = open_fake_models(
            build_noisy_scorer(0.5),
            build_example_writer(),
            hidden_state_function=build_hidden_state_function(1.5),
            progress=progress,
        )
        factories.append(models.backend_factory)
        return models

    monkeypatch.setattr("prefer.models.Models", open_models)
    return factories


def fit_classifier(cli, *arguments, exit_code=0):
    return cli.run(*FIT_ARGUMENTS, *arguments, exit_code=exit_code)


def test_export_request_writes_message_without_model(cli, backends):
    output = fit_classifier(cli, "train.csv", "--export-request", "request.txt").output
    message = (cli.directory / "request.txt").read_text()
    assert all(part in message for part in (INSTRUCTION, TRAINING_ROWS[0][0], '"Message","label"'))
    assert "holds training rows" in output
    assert "--synthetic response.txt" in output
    assert backends == []
    assert (
        fit_classifier(cli, "train.csv", "--export-request", "request.txt", "--json").json["output"]
        == "request.txt"
    )
    cli.write_text("request.txt", "mine")
    assert (
        "--overwrite"
        in fit_classifier(cli, "train.csv", "--export-request", "request.txt", exit_code=2).output
    )


def test_synthetic_learns_from_response_and_counts_excluded_rows(cli, backends):
    table = "".join(f'"{text}","{label}"\n' for text, label in [*SYNTHETIC_ROWS, *TRAINING_ROWS[:2]])
    cli.write_text("response.txt", f'Sure, here they are:\n```csv\ntext,label\n{table}"cut sho')
    arguments = ("train.csv", "--synthetic", "response.txt", "--rounds", 0, "-o", "model.prefer")
    output = fit_classifier(cli, *arguments).output
    assert "response.txt: 12 synthetic examples." in output
    assert "Left out 1 unusable row" in output
    assert "Left out 2 rows of response.txt: each copies a training row" in output
    assert "12 examples provided: 4 a, 4 b, 4 c" in output and "kept at training weight" in output
    assert backends[0].generation_requests == []
    result = fit_classifier(cli, *arguments, "--json").json
    assert (result["rows"], result["synthetic_examples"]) == (30, 12)
    assert SYNTHETIC_ROWS[0][0] not in (cli.directory / "model.prefer").read_text()
    assert (
        "Pass the file again"
        in fit_classifier(cli, "train.csv", "--from", "model.prefer", "--dry-run").output
    )


def test_synthetic_reaches_served_scorer_only_through_embedder(cli):
    cli.write_tickets("tickets.csv")
    cli.write_text(
        "response.txt", "| text | label |\n|-|-|\n| Refund me | billing |\n| Lost box | shipping |\n"
    )
    arguments = ("fit", "tickets.csv", "--task", INSTRUCTION, "--model", "openai:mock", "--rounds", 0)
    arguments += ("--synthetic", "response.txt", "-o", "model.prefer")
    assert "--embedder" in cli.run_with_server(*arguments, exit_code=2).output
    assert cli.server.requests == []
    embedder_flags = ("--embedder", "openai:embedder", "--embedder-base-url", cli.server.url)
    assert cli.run_json(*arguments, *embedder_flags)["synthetic_examples"] == 2


@pytest.mark.parametrize("name", ["examples.csv", "examples.xlsx"])
def test_save_synthetic_round_trips(cli, backends, name):
    arguments = ("train.csv", "-o", "model.prefer", "--json")
    example_count = fit_classifier(cli, *arguments, "--rounds", 1, "--save-synthetic", name).json[
        "synthetic_examples"
    ]
    fit_classifier(cli, *arguments, "--rounds", 0, "--synthetic", name, "--save-synthetic", "copy.csv")
    rows = cli.read_csv("copy.csv")
    assert len(rows) == example_count > 0
    assert list(rows[0]) == ["Message", "label", "origin", "round", "reason"]
    assert all(row["origin"] == "model-written" and row["reason"] for row in rows)
    assert all("abc"[int(row["Message"][-1])] == row["label"] for row in rows)


def test_saved_examples_are_refused_as_real_rows(cli, backends):
    fit_classifier(cli, "train.csv", "-o", "model.prefer", "--rounds", 1, "--save-synthetic", "examples.csv")
    for arguments in (
        (*FIT_ARGUMENTS, "examples.csv", "-o", "other.prefer"),
        (*FIT_ARGUMENTS, "train.csv", "examples.csv", "-o", "other.prefer"),
        ("evaluate", "model.prefer", "examples.csv"),
    ):
        assert "--synthetic" in cli.run(*arguments, exit_code=2).output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["mine.csv"], "--overwrite"),
        (["train.csv", "--overwrite"], "also an input"),
        (["model.prefer"], "both name"),
        (["examples.doc"], "no known format"),
        (["examples.csv", "--rounds", 0], "nothing to write"),
        (["examples.csv", "--model", "openai:mock"], "--embedder"),
    ],
)
def test_save_synthetic_is_validated_before_any_call(cli, backends, flags, message):
    cli.write_text("mine.csv", "mine")
    output = fit_classifier(
        cli, "train.csv", "-o", "model.prefer", "--save-synthetic", *flags, exit_code=2
    ).output
    assert message in output
    assert backends == []


def test_fit_shows_mistake_reason_and_examples_without_saving_them(cli, backends):
    output = fit_classifier(cli, "train.csv", "-o", "model.prefer", "--rounds", 2).stdout
    mistake = output.partition("Mistake: ")[2].partition("\n")[0]
    label = dict(TRAINING_ROWS)[mistake]
    assert f"labelled {label}, predicted" in output
    assert "Reason:  It misses subject" in output
    assert output.count(f"Example: [{label}]") == 3
    assert "Leave-one-out error: 0." in output
    assert mistake not in (cli.directory / "model.prefer").read_text()


def test_fit_hints_at_embedder_only_for_served_scorer_without_one(cli):
    arguments = ("fit", "train.csv", "--task", INSTRUCTION, "--model", "openai:mock", "--dry-run")
    assert cli.run_with_server(*arguments, exit_code=0).output.count("only through an embedder") == 1
    for flags in (
        ["--embedder", "openai:mock"],
        ["--embedder", "none"],
        ["--method", "paper"],
        ["--rounds", 0],
    ):
        assert "only through an embedder" not in cli.run_with_server(*arguments, *flags, exit_code=0).output


def test_multi_label_records_label_columns_for_refit(cli, backends):
    rows = [
        (text, int(label == "a"), int(label != "c"), index % 2)
        for index, (text, label) in enumerate(TRAINING_ROWS)
    ]
    cli.write_csv("wide.csv", ["text", "a", "b", "checked"], rows)
    flags = ("--multi-label", "--label", "a", "--label", "b", "--rounds", 0, "-o", "model.prefer")
    output = fit_classifier(cli, "wide.csv", *flags).output
    assert "30 rows in 2 classes: b (20), a (10)." in output
    assert "Out-of-fold micro-F1" in output
    result = cli.run(
        "fit", "wide.csv", "--from", "model.prefer", "-o", "refit.prefer", "--json", exit_code=0
    ).json
    assert result["label_counts"] == {"a": 10, "b": 20}
    assert set(result["estimate"]) == {"micro_f1", "macro_f1", "accuracy"}
    classifier = load_classifier(cli.directory / "refit.prefer")
    assert (classifier.task.is_multi_label, get_label_columns(classifier)) == (True, ["a", "b"])


def test_multi_label_round_shows_mistake_and_saves_examples(cli, backends):
    cli.write_csv(
        "joined.csv", ["text", "label"], [(text, label.replace("a", "a; b")) for text, label in TRAINING_ROWS]
    )
    arguments = ("joined.csv", "--rounds", 1, "-o", "model.prefer", "--save-synthetic", "examples.csv")
    assert "--multi-label" in fit_classifier(cli, *arguments, exit_code=2).output
    assert "Mistake: " in fit_classifier(cli, *arguments, "--multi-label").output
    assert (
        {"a", "b", "c"}
        >= {x for cell in cli.read_column("examples.csv", "label") for x in cell.split("; ")}
        != set()
    )


def test_fit_without_training_file_prints_no_estimate(cli, backends):
    cli.write_csv("new.csv", ["Message"], [row[:1] for row in TRAINING_ROWS])
    arguments = ("--labels", "labels.txt", "-o", "model.prefer")
    output = fit_classifier(cli, *arguments).output
    assert all(part in output for part in ("unknown", "prefer sample", "prefer evaluate"))
    assert not any(part in output for part in ("macro-F1", "Leave-one-out error:", "nan"))
    result = fit_classifier(cli, *arguments, "--unlabeled", "new.csv", "--json").json
    assert (result["rows"], result["fields"], result["estimate"]["macro_f1"]) == (0, ["Message"], None)
    assert result["synthetic_examples"] > 0
    assert cli.run("evaluate", "model.prefer", "train.csv", "--json", exit_code=0).json["accuracy"] > 0.5
    assert fit_classifier(cli, *arguments, "--dry-run", "--json").json["usage"]["calls"] > 0


def test_fit_without_training_file_needs_labels(cli, backends):
    fit_classifier(cli, "train.csv", "--rounds", 0, "-o", "model.prefer")
    for flags in ([], ["--from", "model.prefer"]):
        assert "TRAIN is missing" in fit_classifier(cli, *flags, "-o", "model.prefer", exit_code=2).output


def test_multilingual_selects_model_and_is_inherited(cli, backends):
    arguments = ("fit", "train.csv", "--rounds", 0, "-o", "model.prefer")
    for flags in (["--task", INSTRUCTION, "--multilingual"], ["--from", "model.prefer"]):
        cli.run(*arguments, *flags, exit_code=0)
        settings = load_classifier(cli.directory / "model.prefer").record.settings
        assert (settings["model"], settings["multilingual"]) == (MULTILINGUAL_MODEL, True)
