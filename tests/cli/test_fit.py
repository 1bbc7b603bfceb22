from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import openpyxl
import pytest
from support.cli import MOCK_MODEL, TASK, TEAMS

from prefer import InputError, PreferClassifier
from prefer.boosting import FitConfig
from prefer.classifier.features import HashedNgrams
from prefer.classifier.serialization import load_classifier, save_classifier

FIT_ARGUMENTS = ("fit", "--task", TASK, "--model", MOCK_MODEL, "--rounds", 0, "-o", "model.prefer")
INPUT_KEYS = {"rows", "label_counts", "fields", "label_column", "notes", "prompts", "usage"}
FIT_KEYS = """task labels method models stages weights reflections rounds stop_reason ending estimate baseline
    beats_baseline uncovered_classes failures shortened suspects synthetic_examples synthetic_output output"""
USAGE_KEYS = {"calls", "input_tokens", "output_tokens", "cost"}
CLASS_LINES = "shipping\nbilling: money\nbug report\nlegal: contracts\n"


@pytest.fixture(autouse=True)
def training_files(cli):
    cli.write_tickets("train.csv")
    cli.write_text("labels.txt", CLASS_LINES)


def fit_classifier(cli, *arguments, exit_code=0):
    return cli.run_with_server(*FIT_ARGUMENTS, *arguments, exit_code=exit_code)


def refit(cli, *arguments):
    cli.run_json("fit", *arguments, "--from", "model.prefer", "-o", "refit.prefer")
    return load_classifier(cli.directory / "refit.prefer")


def test_fit_prints_rounds_stop_reason_estimate_and_baseline(cli):
    output = fit_classifier(cli, "train.csv", "--rounds", 1).output
    for expected in (
        "Round Candidate Leave-one-out error Weight Outcome",
        "kept",
        "dropped",
        "Stopped:",
        "95% interval",
        "Majority-class baseline:",
        "Used ",
    ):
        assert expected in output
    assert "does not beat" not in output


def test_fit_json_has_stable_keys(cli):
    result = cli.fit_classifier("train.csv")
    assert set(result) == INPUT_KEYS | set(FIT_KEYS.split())
    assert set(result["usage"]) == USAGE_KEYS | {"cache_hits"}
    assert set(result["rounds"][0]) == {
        "number",
        "instruction",
        "kept",
        "error",
        "weight",
        "reflection",
        "note",
    }
    assert set(result["estimate"]["macro_f1"]) == {"value", "low", "high"}
    assert (result["rows"], result["prompts"], result["beats_baseline"]) == (15, [TASK], True)
    assert result["label_counts"] == dict.fromkeys(TEAMS, 5)
    assert result["usage"]["calls"] == len(cli.server.requests)


def test_fit_json_locates_suspect_labels(cli):
    rows = [(f"Note {index} on {TEAMS[index % 3]}.", TEAMS[index % 3]) for index in range(45)]
    cli.write_csv("noisy.csv", ["text", "label"], [("Clearly a billing matter.", "shipping"), *rows])
    (suspect,) = cli.fit_classifier("noisy.csv")["suspects"]
    assert set(suspect) == {"place", "likely", "confidence"}
    assert (suspect["likely"], suspect["place"].endswith("2")) == ("billing", True)


def test_dry_run_json_has_stable_keys(cli):
    result = cli.fit_classifier("train.csv", "--dry-run")
    assert set(result) == INPUT_KEYS | {"dry_run", "range", "hosts"}
    assert (set(result["usage"]), set(result["range"])) == (USAGE_KEYS, USAGE_KEYS | {"seconds"})
    assert (cli.server.requests, list(cli.directory.glob("*.prefer"))) == ([], [])


def test_fit_reports_majority_class_baseline(cli):
    words = "alpha bravo charlie delta echo foxtrot golf hotel india juliett kilo lima"
    rows = [
        (f"{word} {label}", label)
        for word, label in zip(words.split(), ["cat", "cat", "dog"] * 4, strict=True)
    ]
    cli.write_csv("skewed.csv", ["text", "label"], rows)
    assert "Majority-class baseline: macro-F1 0.40, accuracy 0.67" in fit_classifier(cli, "skewed.csv").output
    assert cli.fit_classifier("skewed.csv")["baseline"] == pytest.approx({"macro_f1": 0.4, "accuracy": 2 / 3})


def test_fit_reports_classifier_below_baseline(cli):
    cli.write_csv("same.csv", ["text", "label"], [("One and the same text.", label) for label in "ab" * 6])
    arguments = ("same.csv", "--text", "text", "--label", "label")
    assert "does not beat the majority-class baseline" in fit_classifier(cli, *arguments).output
    assert cli.fit_classifier(*arguments)["beats_baseline"] is False


def test_fit_accepts_class_with_no_row_and_excludes_it_from_estimate(cli):
    result = cli.fit_classifier("train.csv", "--labels", "labels.txt")
    assert (result["label_counts"]["legal"], result["uncovered_classes"]) == (0, ["legal"])
    assert cli.server.requests[-1].text.startswith("billing: money\nlegal: contracts\n")
    assert (
        cli.run_json("explain", "model.prefer", "a legal matter")["explanations"][0]["prediction"] == "legal"
    )
    assert (
        "with no training row: 'legal'" in fit_classifier(cli, "train.csv", "--labels", "labels.txt").output
    )


def test_fit_paper_method_is_explained_with_exact_messages(cli):
    cli.fit_classifier("train.csv", "--method", "paper", "--rounds", 2)
    cli.server.requests.clear()
    assert "Prompt 1 (your instruction)" in cli.run("explain", "model.prefer").stdout
    result = cli.run_json("explain", "model.prefer", "no clue {here}")
    stages = result["explanations"][0]["says"]
    messages = [exchange["message"] for stage in stages for exchange in stage["exchanges"]]
    assert messages == [request.text for request in cli.server.requests]
    assert len(messages) == 2 * len(result["prompts"])


def test_fit_and_explain_escape_terminal_control_characters(cli):
    text, expected = "\x1b]0;title\x07 [bold]billing", "\\x1b]0;title\\x07 [bold]billing"
    assert expected in fit_classifier(cli, "train.csv", "--task", text).stdout
    assert expected in cli.run_with_server("explain", "model.prefer", text).stdout.partition("Text:")[2]


@pytest.mark.parametrize("mode", [(), ("--dry-run",)])
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing.csv"], "missing.csv"),
        (["train.csv", "--label", "nope"], "nope"),
        (["one_class.csv", "--label", "label"], "more than one class"),
        (["train.csv", "-o", "missing/model.prefer"], "does not exist"),
        (["train.csv", "-o", "train.csv", "--overwrite"], "also an input"),
        (["train.csv", "-o", "one_class.csv"], "--overwrite"),
        (["train.csv", "--writer", ".", "--rounds", 1], "config.json"),
        (["train.csv", "--bagging", "voting"], "paper"),
        (["train.csv", "--max-cost", "nan"], "finite"),
        (["train.csv", "--max-input-tokens", 5], "32"),
        (["train.csv", "--method", "paper", "--unlabeled", "one_class.csv"], "paper"),
        (["train.csv", "--ordinal"], "--labels"),
        (["train.csv", "--add-class", "legal"], "--from"),
    ],
)
def test_fit_rejects_invalid_input_before_any_request(cli, mode, arguments, expected_message):
    cli.write_text("one_class.csv", "text,label\nfirst row,a\nsecond row,a\n")
    assert expected_message in fit_classifier(cli, *arguments, *mode, exit_code=2).output
    assert (cli.server.requests, list(cli.directory.glob("*.prefer"))) == ([], [])


def test_fit_requires_task_and_output(cli):
    assert "--task is missing" in cli.run("fit", "train.csv", "--dry-run", exit_code=2).output
    assert "-o is missing" in cli.run("fit", "train.csv", "--task", TASK, exit_code=2).output


def test_fit_names_install_command_of_missing_extra(cli, monkeypatch):
    monkeypatch.setattr("prefer.core.errors.find_spec", lambda name: None)
    result = cli.run("fit", "train.csv", "--task", TASK, "-o", "model.prefer", exit_code=2)
    assert 'pip install ".[local]"' in result.output


def test_fit_overwrite_replaces_other_file(cli):
    path = cli.write_text("model.prefer", "my notes")
    cli.fit_classifier("train.csv", "--overwrite")
    assert load_classifier(path).task.labels == TEAMS


def test_fit_stopped_by_budget_keeps_complete_classifier(cli):
    cli.fit_classifier("train.csv")
    content = (cli.directory / "model.prefer").read_bytes()
    result = cli.fit_classifier("train.csv", "--rounds", 3, "--max-calls", 1)
    assert (result["ending"], result["output"]) == ("budget", "model.incomplete.prefer")
    assert (cli.directory / "model.prefer").read_bytes() == content


def test_fit_reads_unlabeled_with_sheet_and_text(cli):
    workbook = openpyxl.Workbook()
    for row in ["body", *(f"A ticket of February, number {index}." for index in range(5))]:
        workbook.active.append([row])
    sheet = workbook.create_sheet("March")
    for row in [("text", "body"), ("A first subject line", "A later ticket."), ("A subject, no body", None)]:
        sheet.append(row)
    workbook.save(cli.directory / "new.xlsx")
    arguments = ("train.csv", "--unlabeled", "new.xlsx", "--dry-run")
    cli.write_csv("train.csv", ["body", "label"], [row.values() for row in cli.read_csv("train.csv")])
    notes = " ".join(cli.fit_classifier(*arguments, "--sheet", "March", "--text", "body")["notes"])
    assert "new.xlsx: text from 'body'" in notes
    assert "1 row with no text" in notes


def test_fit_decodes_files_with_encoding(cli):
    (cli.directory / "koi.csv").write_bytes("text,label\nок,да\nне,нет\nну,да\nах,нет\n".encode("koi8-r"))
    arguments = ("koi.csv", "--text", "text", "--label", "label", "--encoding", "koi8-r", "--dry-run")
    assert cli.fit_classifier(*arguments)["label_counts"] == {"да": 2, "нет": 2}


def test_fit_from_restores_task_classes_columns_and_settings(cli):
    rows = [
        ("An unrelated remark, which is the longest text of the row.", *row.values(), "ab"[index % 2])
        for index, row in enumerate(cli.read_csv("train.csv"))
    ]
    cli.write_csv("wide.csv", ["text", "body", "queue", "label"], rows)
    flags = ["--text", "body", "--label", "queue", "--labels", "labels.txt", "--method", "paper", "--seed", 7]
    cli.fit_classifier("wide.csv", *flags, "--gate", 0.6, "--no-feedback", "--max-input-tokens", 400)
    previous, classifier = load_classifier(cli.directory / "model.prefer"), refit(cli, "wide.csv")
    assert (classifier.task, classifier.record.label_column) == (previous.task, "queue")
    config = FitConfig.from_classifier(classifier)
    assert config == FitConfig.from_classifier(previous)
    assert (config.method, config.seed, config.confidence_threshold, config.feedback) == (
        "paper",
        7,
        0.6,
        False,
    )
    assert (config.round_count, config.model.name, config.model.max_input_tokens) == (0, MOCK_MODEL, 400)


def test_fit_from_gives_priority_to_explicit_flags_equal_to_defaults(cli):
    cli.fit_classifier("train.csv", "--method", "paper", "--seed", 7)
    classifier = refit(cli, "train.csv", "--method", "calibrated", "--seed", 0, "--task", "Which queue?")
    assert (classifier.record.method, classifier.record.seed) == ("calibrated", 0)
    assert classifier.task.instruction == "Which queue?"


def test_fit_from_rejects_new_label_unless_declared(cli):
    cli.fit_classifier("train.csv")
    cli.write_csv("more.csv", ["text", "label"], [("A legal matter.", "legal"), ("On billing.", "billing")])
    arguments = ("fit", "train.csv", "more.csv", "--from", "model.prefer", "-o", "model.prefer")
    output = cli.run_with_server(*arguments, exit_code=2).output
    assert all(expected in output for expected in ("more.csv", "'legal'", "--add-class"))
    for flags in (["--add-class", "legal: contracts"], ["--labels", "labels.txt"]):
        task = refit(cli, "train.csv", "more.csv", *flags).task
        assert dict(zip(task.labels, task.descriptions, strict=True))["legal"] == "contracts"


def test_fit_from_does_not_select_another_server(cli):
    cli.fit_classifier("train.csv")
    result = cli.run("fit", "train.csv", "--from", "model.prefer", "--dry-run", exit_code=2)
    assert "--base-url" in result.output


@pytest.mark.parametrize("is_student", [False, True])
def test_refit_does_not_send_rows_to_a_provider_that_only_the_file_selects(cli, monkeypatch, is_student):
    cli.fit_classifier("train.csv")
    classifier = load_classifier(Path("model.prefer"))
    stage = classifier.stages[0]
    extractor = replace(stage.extractor, model_spec=replace(stage.extractor.model_spec, base_url=""))
    extractor = HashedNgrams(len(stage.weights)) if is_student else extractor
    save_classifier(replace(classifier, stages=(replace(stage, extractor=extractor),)), Path("hosted.prefer"))
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setattr("prefer.models.remote.consent._consented_urls", set())
    # This step precedes any request, so a regression fails here instead of reaching the provider.
    monkeypatch.setattr("prefer.models.Models.resolve_model_spec", Mock(side_effect=AssertionError))
    result = cli.run("fit", "train.csv", "--from", "hosted.prefer", "-o", "refit.prefer", exit_code=2)
    assert "--base-url" in result.output
    with pytest.raises(InputError, match="--base-url"):
        PreferClassifier.load("hosted.prefer").fit(["one", "two"], classifier.task.labels[:2])


def test_fit_from_requires_flag_for_writer_on_another_provider(cli):
    cli.fit_classifier("train.csv", "--writer", "anthropic:mock")
    arguments = ("fit", "train.csv", "--from", "model.prefer", "--rounds", 1, "--dry-run")
    assert "--writer anthropic:mock" in cli.run_with_server(*arguments, exit_code=2).output
    cli.run_with_server(*arguments, "--writer-base-url", cli.server.url, exit_code=0)
    assert PreferClassifier.load("model.prefer").writer is None


def test_fit_ordinal_keeps_order_of_labels_file(cli):
    cli.fit_classifier("train.csv", "--labels", "labels.txt", "--ordinal")
    task = refit(cli, "train.csv").task
    assert (task.labels, task.is_ordinal) == (("shipping", "billing", "bug report", "legal"), True)
