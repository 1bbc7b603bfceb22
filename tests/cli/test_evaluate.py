from importlib.resources import files

import pytest
import requests
from support import classifiers
from support.classifiers import build_prompt_classifier
from support.mock_server import build_error_response

from prefer import PreferClassifier
from prefer.classifier.serialization import save_classifier
from prefer.tables import read_examples

PAIRS = [
    ("billing 0.95", "billing"),
    ("billing 0.92", "billing"),
    ("shipping 0.65", "billing"),
    ("shipping 0.85", "shipping"),
    ("account 0.75", "account"),
]
INTERVAL_KEYS = "value low high"


@pytest.fixture
def spec(server):
    return classifiers.script_server(server)


@pytest.fixture
def run_evaluate(cli, spec):
    def run_command(rows, *flags, classifier=None, header=("text", "label"), exit_code=0):
        save_classifier(classifier or build_prompt_classifier(spec), cli.directory / "model.prefer")
        cli.write_csv("test.csv", header, rows)
        return cli.run_with_server("evaluate", "model.prefer", "test.csv", *flags, exit_code=exit_code)

    return run_command


def assert_keys(document, expected_keys):
    assert set(document) == set(expected_keys.split())


def test_evaluate_json_keeps_its_keys(run_evaluate):
    result = run_evaluate(PAIRS, "--json", "--target-accuracy", 0.1).json
    assert_keys(
        result,
        "rows macro_f1 macro_f1_interval accuracy accuracy_interval ece failed training_rows classes "
        "confusion calibration coverage stages threshold notes usage "
        "baseline beats_baseline weighted_kappa agreement comparison micro_f1 micro_f1_interval unfamiliar",
    )
    assert_keys(result["classes"][0], "label rows precision recall f1 ece failures")
    assert_keys(result["calibration"][0], "rows confidence accuracy")
    assert_keys(result["calibration"][0]["accuracy"], INTERVAL_KEYS)
    assert_keys(result["coverage"][0], "min_confidence coverage accuracy")
    assert_keys(result["stages"][0], "micro_f1 macro_f1 accuracy reached")
    assert_keys(result["threshold"], "target rows outcome min_confidence coverage accuracy")
    assert_keys(result["threshold"]["coverage"], INTERVAL_KEYS)
    assert_keys(result["usage"], "calls input_tokens output_tokens cost cache_hits")
    assert (result["rows"], result["accuracy"], result["usage"]["calls"]) == (5, 0.8, 5)
    assert result["baseline"] == {"label": "billing", "accuracy": 0.6, "macro_f1": 0.25, "micro_f1": None}


def test_evaluate_prints_every_part_and_exits_with_3_for_a_failed_row(run_evaluate):
    result = run_evaluate([*PAIRS, ("blocked", "billing")], "--target-accuracy", 0.9, exit_code=3)
    for text in (
        "Accuracy 0.67 (95% interval",
        "Majority baseline macro-F1 0.27, accuracy 0.67 (always 'billing')",
        "does not beat the majority-class baseline",
        "Calibration error",
        "billing 4 1.00 0.50 0.67 1 filtered",
        "billing 2 1 0 1",
        "too few test rows",
        "Used 6 calls",
    ):
        assert text in result.output


def test_evaluate_prints_the_server_message_if_every_row_fails(run_evaluate, server):
    server.override = lambda request: build_error_response(400, "The prompt violates policy 17.")
    assert "The prompt violates policy 17." in run_evaluate(PAIRS[:2], exit_code=3).stdout


def test_evaluate_rejects_mostly_unknown_labels_before_any_call(run_evaluate, server):
    result = run_evaluate([("one", "yes"), ("two", "no"), ("three", "yes")], exit_code=2)
    assert "'yes', 'no'" in result.stderr and "'billing'" in result.stderr
    assert not server.requests


def test_evaluate_matches_text_labels_to_integer_classes(run_evaluate, spec):
    classifier = build_prompt_classifier(spec, labels=(10, 20, 30))
    result = run_evaluate(
        [("billing 0.9", "10"), ("shipping 0.9", "20")], "--json", classifier=classifier
    ).json
    assert result["accuracy"] == 1 and result["classes"][2]["f1"] is None


def test_evaluate_resumes_from_the_cache_after_the_budget_ends(run_evaluate):
    result = run_evaluate(PAIRS, "--json", "--max-calls", 2, "--target-accuracy", 0.5, exit_code=3).json
    assert (result["failed"], result["threshold"]["outcome"]) == (3, "unfinished")
    assert "budget ended" in result["notes"][0]
    assert run_evaluate(PAIRS, "--json").json["usage"]["calls"] == 3


def test_evaluate_threshold_has_the_same_coverage_in_predict(run_evaluate, cli):
    pairs = [(f"billing 0.9{index:02}", "billing") for index in range(50)]
    pairs += [(f"billing 0.6{index:02}", "shipping") for index in range(30)]
    threshold = run_evaluate(pairs, "--json", "--target-accuracy", 0.9).json["threshold"]
    assert threshold["coverage"]["value"] == 51 / 80  # one error in 51 rows is significant, and two are not
    flags = ("-o", "output.csv", "--min-confidence", threshold["min_confidence"])
    cli.run_with_server("predict", "model.prefer", "test.csv", *flags)
    assert cli.read_column("output.csv", "prediction_status").count("unsure") == 29


def test_evaluate_lists_confusions_for_many_classes_and_escapes_labels(run_evaluate):
    labels = tuple(f"topic{index}\x1b[2J" for index in range(20))
    classifier = classifiers.build_student_classifier(labels=labels, keywords=[f"word{n}" for n in range(20)])
    result = run_evaluate([("word3", labels[3]), ("word4", labels[3])] * 2, classifier=classifier)
    assert r"topic3\x1b[2J topic4\x1b[2J 2" in result.output and "\x1b" not in result.output


def test_evaluate_decodes_the_test_file_with_encoding(cli):
    labels = ("счёт", "доставка")
    classifier = classifiers.build_student_classifier(labels=labels, keywords=("billing", "shipping"))
    save_classifier(classifier, cli.directory / "model.prefer")
    (cli.directory / "test.csv").write_bytes(f"text,label\nbilling,{labels[0]}\n".encode("iso8859-5"))
    assert cli.run_json("evaluate", "model.prefer", "test.csv", "--encoding", "iso8859-5")["accuracy"] == 1
    cli.run("evaluate", "model.prefer", "test.csv", "--encoding", "latin-1", exit_code=2)


def test_evaluate_against_reports_the_paired_difference(run_evaluate, cli, spec):
    other = build_prompt_classifier(spec, labels=("shipping", "billing", "account"))
    save_classifier(other, cli.directory / "old.prefer")
    result = run_evaluate(PAIRS * 4, "--against", "old.prefer", "--json").json
    assert_keys(
        result["comparison"], "rows other_failed micro_f1_difference macro_f1_difference accuracy_difference"
    )
    assert_keys(result["comparison"]["accuracy_difference"], INTERVAL_KEYS)
    assert result["usage"]["calls"] == 5  # both classifiers send the same prompt
    output = run_evaluate(PAIRS * 8, "--against", "old.prefer").output
    assert "Accuracy +0.400 (95% interval +" in output and "significantly higher macro-F1" in output


def test_evaluate_against_excludes_rows_over_the_budget(run_evaluate, cli, spec):
    save_classifier(build_prompt_classifier(spec, instruction="Who?"), cli.directory / "old.prefer")
    flags = ("--against", "old.prefer", "--max-calls", 7, "--json")
    comparison = run_evaluate(PAIRS, *flags, exit_code=3).json["comparison"]
    assert (comparison["rows"], comparison["other_failed"]) == (2, 3)
    assert comparison["accuracy_difference"]["value"] == 0


def test_evaluate_reports_agreement_for_repeated_label_columns(run_evaluate, spec):
    rows = [(text, label, text.split()[0]) for text, label in PAIRS]
    flags = ("--label", "Ann", "--label", "Bob")
    options = {"header": ("text", "Ann", "Bob"), "classifier": build_prompt_classifier(spec, is_ordinal=True)}
    agreement = run_evaluate(rows, *flags, "--json", **options).json["agreement"]
    assert_keys(agreement, "coder_alpha coder_pairs model_pairs")
    assert_keys(agreement["coder_pairs"][0], "coder other_coder rows observed kappa weighted_kappa alpha")
    assert agreement["coder_pairs"][0]["kappa"] == pytest.approx((0.8 - 0.36) / (1 - 0.36))
    assert [(pair["coder"], pair["observed"]) for pair in agreement["model_pairs"]] == [
        ("Ann", 0.8),
        ("Bob", 1),
    ]
    assert "Bob (the classifier) 5 1.00 1.00 1.00 1.00" in run_evaluate(rows, *flags, **options).output


@pytest.mark.real
def test_evaluate_agrees_with_report_serve_and_the_estimator_on_a_real_model(cli):
    training_path, test_path = (files("prefer") / "example" / name for name in ("train.csv", "test.csv"))
    task, path = "Which team should handle this?", cli.directory / "model.prefer"
    flags = ("--model", "google/flan-t5-small", "--embedder", "none", "--rounds", 0)
    cli.run("fit", training_path, "--task", task, *flags, "-o", path, exit_code=0)
    examples, estimator = read_examples(test_path), PreferClassifier.load(path)
    texts = [text for (text,) in examples.rows]

    evaluation = cli.run("evaluate", path, test_path, "--json").json
    report = cli.run("report", path, test_path, "-o", "report.html", "--json").json
    assert evaluation["accuracy"] == report["accuracy"] == estimator.score(texts, examples.labels) > 0.5
    assert evaluation["usage"]["calls"] > 0 == report["usage"]["calls"] == evaluation["training_rows"]
    assert "your own machine" in (cli.directory / "report.html").read_text(encoding="utf-8")
    assert cli.run("evaluate", path, training_path, "--json").json["training_rows"] > 0
    assert task in estimator._repr_html_()

    with cli.start_server(path, "--no-cache") as process:
        body = {"texts": [*texts, "你好，世界", "word " * 3000]}
        *results, chinese, long = requests.post(f"{process.url}/predict/batch", json=body).json()[
            "predictions"
        ]
        process.stop()
    expected = estimator.classify(texts)
    assert [result["prediction"] for result in results] == expected.labels
    assert [result["confidence"] for result in results] == pytest.approx(expected.confidences, abs=0.02)
    assert (chinese["status"], long["status"]) == ("unreadable", "ok")


@pytest.mark.parametrize(
    ("header", "cells", "flags"),
    [
        (["label"], [["billing|shipping"], ["billing; account"], [""]], []),
        (classifiers.LABELS, [[1, 1, 0], [1, 0, 1], [0, 0, 0]], [f"--label={x}" for x in classifiers.LABELS]),
    ],
)
def test_evaluate_reads_a_multi_label_file(run_evaluate, header, cells, flags):
    rows = [[text, *row] for text, row in zip(["billing shipping", "billing", "hello"], cells, strict=True)]
    options = {"classifier": classifiers.build_multi_label_classifier(), "header": ["text", *header]}
    result = run_evaluate(rows, *flags, "--json", **options).json
    assert (result["rows"], result["micro_f1"], result["accuracy"]) == pytest.approx((3, 6 / 7, 2 / 3))
    output = run_evaluate(
        rows, *flags, "--against", "model.prefer", "--target-accuracy", 0.9, **options
    ).output
    for text in ("Micro-F1 0.86 (95%", "Exact match 0.67", "account 1 - 0.00 0.00 0.3", "Micro-F1 +0.000"):
        assert text in output
