from dataclasses import replace

import numpy as np
import pytest
from support import classifiers
from support.mock_server import build_error_response

from prefer.classifier.explanation import Exchange, Explanation, StageContribution
from prefer.classifier.serialization import save_classifier
from prefer.cli.explain import print_explanation
from prefer.core.results import Status


@pytest.fixture
def save_model(cli):
    spec = classifiers.script_server(cli.server)

    def save_built_classifier(build_classifier=classifiers.build_prompt_classifier, **changes):
        save_classifier(replace(build_classifier(spec), **changes), cli.directory / "model.prefer")

    return save_built_classifier


def test_explain_json_keeps_its_keys(cli, save_model):
    save_model(decision_bias=np.array([0.0, 0.0, 2.0]))
    result = cli.run_json("explain", "model.prefer", "billing 0.6", "billing 0.99")
    overridden, unchanged = result["explanations"]
    for document, expected_keys in [
        (
            result,
            "task fields labels method models stages prompts weights reflections "
            "rows explanations rounds usage",
        ),
        (result["models"][0], "name revision precision scoring max_input_tokens answer_format address"),
        (overridden, "row prediction confidence status says passage override"),
        (overridden["says"][0], "stage needed favours strength probabilities exchanges"),
        (overridden["says"][0]["exchanges"][0], "message confidences"),
        (overridden["override"], "model_label model_confidence cause"),
    ]:
        assert set(document) == set(expected_keys.split())
    assert (overridden["override"]["cause"], unchanged["override"]) == ("decision_rule", None)


def test_explain_prints_the_prompts_without_a_call(cli, save_model):
    save_model(classifiers.build_voting_classifier)
    output = cli.run("explain", "model.prefer", exit_code=0).output
    assert "Prompt 2 (round 2), weight 0.75 Who can fix it? Reflection: It missed refunds." in output
    assert not cli.server.requests


def test_explain_prints_the_message_and_why_the_label_differs(cli, save_model):
    save_model(decision_bias=np.array([0.0, 0.0, 2.0]))
    output = cli.run_with_server("explain", "model.prefer", "billing 0.6", exit_code=0).output
    assert "Label: account at 0.20 (ok) The model's own answer was 'billing' (0.60)." in output
    assert "because of the decision rule" in output
    assert "| Which team? | Text: billing 0.6" in output and "Response: billing 0.60" in output


def test_explain_prints_the_server_message_for_a_failed_row(cli, save_model):
    save_model()
    cli.server.override = lambda request: build_error_response(400, "The prompt violates policy 17.")
    output = cli.run_with_server("explain", "model.prefer", "billing 0.6", exit_code=3).output
    assert "No label: rejected" in output and "The prompt violates policy 17." in output


def test_explain_requires_one_text_for_each_field(cli, save_model):
    save_model(lambda spec: classifiers.build_student_classifier(fields=("subject", "body")))
    assert "reads 2 fields (subject, body)" in cli.run("explain", "model.prefer", "text", exit_code=2).stderr


def test_explain_prints_each_round_of_synthetic_examples(cli, save_model):
    save_model(lambda spec: classifiers.add_example_rounds(classifiers.build_prompt_classifier(spec)))
    assert (
        "Round 1: 10 examples, weight 0.50 Mistakes: 'billing' was predicted as 'shipping' "
        "Reason: It missed refunds. Classes: shipping 6, billing 4 "
        "After it: out-of-fold accuracy 88% (was 80%)"
    ) in cli.run("explain", "model.prefer", exit_code=0).output
    rows = [(f"Refund {index}", "billing", 1, "") for index in range(5)] + [
        ("Late", "shipping", 1, "Contrast")
    ]
    cli.write_csv("examples.csv", ("text", "label", "round", "reason"), rows)
    arguments = ("explain", "model.prefer", "--synthetic", "examples.csv")
    assert "[shipping] Late Written for: Contrast Example: [billing] Refund 0" in cli.run(*arguments).output
    _, first, second = cli.run_json(*arguments)["rounds"]
    assert [example["row"] for example in first["examples"]] == [["Late"], ["Refund 0"], ["Refund 1"]]
    assert first["mistakes"] == [{"true": "billing", "predicted": "shipping"}]
    assert (second["label_counts"], second["error"], second["examples"]) == ({"account": 3}, 0.1, [])
    save_model()
    assert "has no example from a round" in cli.run(*arguments, exit_code=2).stderr


def test_explain_prints_every_label_of_a_multi_label_row(cli, save_model):
    save_model(classifiers.build_multi_label_classifier)
    output = cli.run("explain", "model.prefer", "account billing", "hello", exit_code=0).output
    assert "Label: billing; account at 0.9" in output and "Label: (none) at 0.9" in output


def test_print_explanation_shows_the_passage_instead_of_a_long_row(capsys):
    exchanges = (Exchange("word " * 300, {"billing": 0.9}),) * 30
    contribution = StageContribution("Which team?", True, "billing", 0.9, (0.9, 0.05, 0.05), exchanges)
    explanation = Explanation(
        ("word " * 2000,), "billing", 0.9, Status.OK, (contribution,), passage="Refund me."
    )
    print_explanation(classifiers.build_prompt_classifier(), explanation)
    output = capsys.readouterr().out
    assert "The passage that decided:\n  | Refund me." in output and "9,600 characters not shown" in output
    assert output.count("Sent:") == 2 and "28 more messages" in output
