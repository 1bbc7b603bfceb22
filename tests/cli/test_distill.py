import base64
import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.mock_server import build_error_response
from support.tickets import (
    fitted_teacher,  # noqa: F401
    generate_texts,
    generate_tickets,
    load_estimator,
    write_unlabeled,
)

from prefer import PreferWarning
from prefer.classifier.serialization import load_classifier, save_classifier
from prefer.distill import distill

pytestmark = pytest.mark.usefixtures("fitted_teacher")
DISTILL = ("distill", "teacher.prefer", "unlabeled.csv", "-o", "student.prefer")


def test_distill_json_has_stable_keys(cli):
    write_unlabeled(cli, generate_texts(20, seed=1))
    result = cli.run_json(*DISTILL)
    assert set(result) == {
        *("rows", "true_labels", "failed", "failures", "budget_ended", "agreement", "agreement_interval"),
        *("agreement_macro_f1", "baseline", "verdict", "calls_saved", "calls_saved_interval", "notes"),
        *("output", "usage", "synthetic_examples", "embedder"),
    }
    assert set(result["usage"]) == {"calls", "input_tokens", "output_tokens", "cost", "cache_hits"}


def test_distill_writes_a_student_that_every_command_accepts(cli):
    write_unlabeled(cli, generate_texts(120, seed=1))
    result = cli.run_json(*DISTILL, "--train", "train.csv")
    assert (result["rows"], result["usage"]["calls"], result["true_labels"]) == (120, 120, 18)
    assert (result["verdict"], result["calls_saved"]) == ("learned", None)
    assert result["baseline"] == pytest.approx(1 / 3)
    assert 0.9 < result["agreement_interval"][0] < result["agreement"]
    teacher, student = (load_classifier(Path(name)).record for name in ("teacher.prefer", "student.prefer"))
    assert (student.method, student.calls_per_row, student.macro_f1) == ("student", 0, None)
    assert (student.fingerprints, student.label_counts) == (teacher.fingerprints, teacher.label_counts)

    cli.server.requests.clear()
    cli.write_csv("test.csv", ["ticket", "team"], generate_tickets(30, seed=2))
    assert cli.run_json("evaluate", "student.prefer", "test.csv")["accuracy"] == 1
    assert cli.run_json("evaluate", "student.prefer", "train.csv")["training_rows"] == 18
    assert cli.run_json("predict", "student.prefer", "test.csv", "-o", "output.csv")["failed"] == 0
    assert "Label: billing" in cli.run("explain", "student.prefer", "a billing problem", exit_code=0).stdout
    assert "student" in cli.run("explain", "student.prefer", exit_code=0).stdout
    review_result = cli.run_json("review", "student.prefer", "test.csv", "-o", "sheet.csv")
    assert review_result["rows"] == 25 and "--from TEACHER" in review_result["refit_command"]
    cli.run("report", "student.prefer", "test.csv", "-o", "page.html", exit_code=0)
    assert "held-out rows" in Path("page.html").read_text(encoding="utf-8")
    assert not cli.server.requests
    assert (
        "already a student"
        in cli.run("distill", "student.prefer", "unlabeled.csv", "-o", "x", exit_code=2).stderr
    )


def test_distill_student_is_served_and_predicts_without_heavy_imports(cli):
    from fastapi.testclient import TestClient

    from prefer.models import Models
    from prefer.server import create_app

    write_unlabeled(cli, generate_texts(30, seed=1))
    cli.run_json(*DISTILL)
    app = create_app(load_classifier(Path("student.prefer")), Models())
    with TestClient(app, base_url="http://127.0.0.1") as client:
        assert client.post("/predict", json={"text": "billing problem"}).json()["prediction"] == "billing"
    setup_code = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    result = cli.run_process(
        "predict", "student.prefer", "unlabeled.csv", "-o", "output.csv", setup_code=setup_code
    )
    modules = set(result.stdout.split())
    assert result.exit_code == 0 and "prefer.classifier.ngrams" in modules
    assert not modules & {"sklearn", "torch", "openai"}


def test_distill_file_is_deterministic_small_and_has_no_text(cli):
    write_unlabeled(cli, (f"{text} zanzibar" for text in generate_texts(60, seed=1)))
    cli.run_json(*DISTILL, "--no-cache")
    content = Path("student.prefer").read_text()
    arrays = b"".join(map(base64.b64decode, re.findall(r'"base64": "(.*?)"', content)))
    assert arrays and len(content) < 20_000
    assert not any(word in content or word.encode() in arrays for word in ("zanzibar", "yesterday", "urgent"))
    cli.run_json(*DISTILL, "--no-cache")
    assert Path("student.prefer").read_text() == content


def test_distill_cascade_saves_the_reported_calls(cli):
    write_unlabeled(cli, generate_texts(300, seed=1, ambiguous_fraction=0.3))
    result = cli.run_json(*DISTILL, "--cascade")
    cascade = load_estimator(cli, "student.prefer", cache=False)
    assert (cascade.record_.method, cascade.record_.macro_f1) == ("cascade", None)
    assert 0.6 < result["calls_saved"] == pytest.approx(1 - cascade.record_.calls_per_row)
    assert cascade.prompts_ == ["Which team?"]
    texts = ["Почему мой заказ до сих пор не пришёл", *generate_texts(100, seed=2, ambiguous_fraction=0.3)]
    actual, expected = cascade.classify(texts), load_estimator(cli, "teacher.prefer").classify(texts)
    is_deferred = actual.depths > 1
    assert is_deferred[0] and not actual.failed and cascade.usage_.calls == is_deferred.sum()
    assert 1 - is_deferred.mean() == pytest.approx(result["calls_saved"], abs=0.15)
    assert np.allclose(actual.probabilities[is_deferred], expected.probabilities[is_deferred])
    assert np.mean(actual.indices == expected.indices) > 0.93

    cli.run_with_server("explain", "student.prefer", "help", exit_code=0)
    cli.run_with_server("report", "student.prefer", "-o", "page.html", exit_code=0)
    second_result = cli.run_json(
        "distill", "student.prefer", "unlabeled.csv", "--cascade", "-o", "second.prefer"
    )
    assert second_result["agreement"] == result["agreement"]
    assert len(load_classifier(Path("second.prefer")).stages) == 2


def test_distill_reads_synthetic_examples_and_stores_none_of_their_words(cli):
    write_unlabeled(cli, generate_texts(60, seed=1))
    examples = [
        [f"urgent note {word} zanzibar", "shipping"] for word in ("again", "today", "please", "sorry")
    ]
    cli.write_csv("examples.csv", ["ticket", "label"], examples)
    result = cli.run_json(*DISTILL, "--synthetic", "examples.csv")
    assert (result["synthetic_examples"], result["true_labels"], result["usage"]["calls"]) == (4, 0, 60)
    assert load_estimator(cli, "student.prefer").classify(["urgent note", "zanzibar"]).labels == [
        "shipping",
        None,
    ]


def test_distill_uses_a_remote_embedder_only_if_it_is_named(cli):
    cli.fit_classifier("train.csv", "--embedder", "openai:embedder", output="teacher.prefer")
    write_unlabeled(cli, generate_texts(60, seed=1))
    assert cli.run_json(*DISTILL)["embedder"] is None
    assert not load_classifier(Path("student.prefer")).model_specs
    cli.write_csv("test.csv", ["ticket", "team"], generate_tickets(30, seed=2))
    for name in ("openai:embedder", "openai:other"):
        assert f"The student runs {name}" in cli.run_with_server(*DISTILL, "--embedder", name).stdout
        cli.server.requests.clear()
        assert cli.run_json("evaluate", "student.prefer", "test.csv", "--no-cache")["accuracy"] == 1
        assert {request.body["model"] for request in cli.server.requests} == {name.partition(":")[2]}
    assert "Label: billing" in cli.run_with_server("explain", "student.prefer", "a billing problem").stdout
    cli.run_with_server("report", "student.prefer", "test.csv", "-o", "page.html", exit_code=0)


def test_distill_cascade_is_forecast_to_embed_each_row_once(cli):
    cli.fit_classifier("train.csv", "--embedder", "openai:embedder", output="teacher.prefer")
    write_unlabeled(cli, generate_texts(30, seed=1))
    cli.run_json(*DISTILL, "--embedder", "openai:embedder", "--cascade")
    expected, actual = (
        cli.run_json("predict", name, "unlabeled.csv", "--dry-run", "--no-cache")
        for name in ("teacher.prefer", "student.prefer")
    )
    assert actual["range"]["input_tokens"][1] == expected["range"]["input_tokens"][1]


def test_distill_reads_two_sheets_of_one_workbook(cli):
    with pd.ExcelWriter("book.xlsx") as workbook:
        pd.DataFrame({"Body": generate_texts(20, seed=1)}).to_excel(workbook, sheet_name="New", index=False)
        pd.read_csv("train.csv").to_excel(workbook, sheet_name="Done", index=False)
    flags = [
        "--sheet",
        "New",
        "--text",
        "Body",
        "--train",
        "book.xlsx",
        "--train-sheet",
        "Done",
        "--label",
        "team",
    ]
    result = cli.run_json("distill", "teacher.prefer", "book.xlsx", *flags, "-o", "student.prefer")
    assert (result["rows"], result["true_labels"]) == (20, 18)


def test_distill_cascade_on_few_rows_defers_every_row(cli):
    write_unlabeled(cli, generate_texts(30, seed=1))
    assert "saves no calls: it takes 100 rows" in cli.run_with_server(*DISTILL, "--cascade").stdout
    assert (load_estimator(cli, "student.prefer").classify(generate_texts(5, seed=2)).depths == 2).all()


def test_distill_reports_that_it_cannot_learn_entailment(cli):
    def score_entailment(request):
        premise, hypothesis = re.findall(r"(?:Premise|Hypothesis): .* (\w+)", request.text)
        probability = 0.95 if premise == hypothesis else 0.05
        return {"yes": probability, "no": 1 - probability}

    generator, rows = random.Random(0), []
    for index in range(170):
        animal, other_animal = generator.sample(["cat", "dog", "hen", "fox"], 2)
        hypothesis = f"It was a {animal if index % 2 else other_animal}"
        rows.append([f"Day {index}: I saw a {animal}", hypothesis, ("no", "yes")[index % 2]])
    cli.server.score_function = score_entailment
    cli.fit_classifier(
        cli.write_csv("pairs.csv", ["premise", "hypothesis", "label"], rows[:20]), output="teacher.prefer"
    )
    unlabeled_rows = [row[:2] for row in rows[20:]]
    cli.write_csv("unlabeled.csv", ["premise", "hypothesis"], unlabeled_rows)
    output = cli.run_with_server(*DISTILL, exit_code=0).stdout
    assert "could not learn this task" in output and "entailment" in output
    assert cli.run_json(*DISTILL, "--cascade")["calls_saved"] < 0.05
    with pytest.warns(PreferWarning, match="could not learn"):
        distill(load_estimator(cli, "teacher.prefer"), unlabeled_rows)


def test_distill_does_not_count_a_constant_label_as_learning(cli):
    write_unlabeled(cli, (text for text, team in generate_tickets(45, seed=1) if team == "billing"))
    result = cli.run_json(*DISTILL)
    assert (result["agreement"], result["verdict"]) == (1, "not_learned")


def test_distill_excludes_and_counts_failures_and_repeats(cli):
    texts = generate_texts(40, seed=1)
    write_unlabeled(cli, [*texts, texts[0].upper(), "blocked one", "blocked two"])
    result = cli.run_json(*DISTILL)
    assert (result["rows"], result["failed"], result["failures"]) == (40, 2, {"filtered": 2})
    assert "1 repeated" in result["notes"][0] and "2 filtered" in result["notes"][1]


def test_distill_shows_the_server_message_when_every_row_fails(cli):
    write_unlabeled(cli, generate_texts(12, seed=1))
    cli.server.override = lambda request: build_error_response(400, "Tickets are not supported here.")
    assert "Tickets are not supported here." in cli.run_with_server(*DISTILL, exit_code=1).stderr


def test_distill_keeps_finished_rows_under_a_budget(cli):
    write_unlabeled(cli, generate_texts(70, seed=1))
    assert "labelled 4 of 70" in cli.run_with_server(*DISTILL, "--max-calls", 4, exit_code=1).stderr
    assert not Path("student.prefer").exists()
    result = cli.run_json(*DISTILL, "--max-calls", 36)
    assert (result["rows"], result["budget_ended"], result["failures"]) == (40, True, {"budget": 30})
    assert load_classifier(Path("student.prefer")).record.termination_status == "budget"
    assert cli.run_json(*DISTILL)["rows"] == len(cli.server.requests) == 70


def test_distill_under_a_budget_does_not_replace_a_complete_student(cli):
    write_unlabeled(cli, generate_texts(40, seed=1))
    cli.run_json(*DISTILL)
    content = Path("student.prefer").read_bytes()
    result = cli.run_json(*DISTILL, "--no-cache", "--max-calls", 20)
    assert (result["rows"], result["output"]) == (20, "student.incomplete.prefer")
    assert Path("student.prefer").read_bytes() == content


def test_distill_does_not_spend_a_budget_on_the_first_of_several_prompts(cli):
    teacher = load_classifier(Path("teacher.prefer"))
    (first_stage,) = teacher.stages
    prompt = replace(first_stage.extractor.prompt, instruction="Who?")
    second_stage = replace(first_stage, extractor=replace(first_stage.extractor, prompt=prompt))
    save_classifier(replace(teacher, stages=(first_stage, second_stage)), Path("teacher.prefer"))
    write_unlabeled(cli, generate_texts(200, seed=1))
    assert cli.run_json(*DISTILL, "--max-calls", 100)["rows"] >= 42


def test_distill_limit_takes_a_random_sample_that_a_higher_limit_extends(cli):
    write_unlabeled(
        cli, (text for text, _ in sorted(generate_tickets(300, seed=1), key=lambda ticket: ticket[1]))
    )
    result = cli.run_json(*DISTILL, "--limit", 45)
    assert result["rows"] == 45 and result["baseline"] < 0.6 and "random 45 of the 300" in result["notes"][0]
    assert cli.run_json(*DISTILL, "--limit", 50)["usage"]["calls"] == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["unlabeled.csv", "-o", "missing/student.prefer"], "does not exist"),
        (["unlabeled.csv", "-o", "teacher.prefer"], "also an input"),
        (["unlabeled.csv", "-o", "train.csv"], "--overwrite"),
        (["copies.csv", "-o", "student.prefer"], "at least 10 distinct"),
        (["unlabeled.csv", "-o", "student.prefer", "--train", "unknown.csv"], "'legal'"),
        (["unlabeled.csv", "-o", "train.csv", "--synthetic", "train.csv"], "also an input"),
        (["unlabeled.csv", "-o", "student.prefer", "--synthetic", "unlabeled.csv"], "unlabeled.csv"),
        (["unlabeled.csv", "-o", "student.prefer", "--text", "body"], "no column"),
    ],
)
def test_distill_rejects_invalid_input_before_any_call(cli, arguments, message):
    write_unlabeled(cli, generate_texts(20, seed=1))
    write_unlabeled(cli, [f"{'Re: ' * count}the same ticket" for count in range(20)], "copies.csv")
    cli.write_csv("unknown.csv", ["ticket", "team"], [*generate_tickets(9, seed=3), ("a contract", "legal")])
    assert message in cli.run_with_server("distill", "teacher.prefer", *arguments, exit_code=2).stderr
    assert not cli.server.requests
