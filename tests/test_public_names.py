"""The documented names of the first release still resolve."""

import inspect
import pkgutil
import warnings
from operator import attrgetter

import pytest
from fastapi.testclient import TestClient
from support.cli import MOCK_MODEL, TASK, TEAMS

from prefer import PreferClassifier
from prefer.cli import main
from prefer.core.results import Status

PARAMETERS = {
    "prefer:PreferClassifier": """task labels model writer embedder method n_rounds random_state
        n_demonstrations feedback bagging gate n_samples n_reasons scoring precision max_input_tokens
        early_exit base_url api_key_env price writer_base_url writer_api_key_env writer_price max_concurrency
        timeout max_cost max_calls cache verbose""",
    "prefer:PreferClassifier.fit": "X y unlabeled",
    "prefer:PreferClassifier.classify": "X min_confidence",
    "prefer.distill:distill": "cascade limit random_state",
    "prefer.review:review": "n limit random_state",
    "prefer.evaluation:evaluate": "classifier rows labels models",
    "prefer.report:render_report": "usage",
    "prefer.server:create_app": "token min_confidence max_rows max_bytes max_queue",
}
CONNECTION_FLAGS = """--base-url --api-key-env --price --max-cost --max-calls --max-concurrency --timeout
    --no-cache --json"""
WRITER_FLAGS = "--model --writer --rounds --writer-base-url --writer-api-key-env --writer-price"
FLAGS = {
    "demo": f"-o --output --examples {WRITER_FLAGS} {CONNECTION_FLAGS}",
    "fit": f"""--task -o --output --text --label --sheet --labels --unlabeled --embedder --method --seed
        --demonstrations --feedback --no-feedback --bagging --gate --samples --reasons --scoring --precision
        --max-input-tokens --dry-run {WRITER_FLAGS} {CONNECTION_FLAGS}""",
    "predict": f"""-o --output --text --sheet --limit --proba --min-confidence --all-prompts --ray --dry-run
        {CONNECTION_FLAGS}""",
    "evaluate": f"--text --label --sheet --target-accuracy {CONNECTION_FLAGS}",
    "explain": CONNECTION_FLAGS,
    "report": f"-o --output --text --label --sheet --target-accuracy {CONNECTION_FLAGS}",
    "review": f"-o --output -n --text --sheet --limit --seed {CONNECTION_FLAGS}",
    "distill": f"""-o --output --train --cascade --text --sheet --label --train-sheet --limit --seed
        {CONNECTION_FLAGS}""",
    "serve": f"--host --port --min-confidence --max-rows --max-bytes --max-queue {CONNECTION_FLAGS}",
    "cache": "--clear --json",
}
STATUSES = (
    "ok shortened unsure empty unreadable refused filtered too_long cut_off invalid rejected error budget"
)
DETERMINERS = ("a", "my", "our", "the", "this", "that", "your", "one", "each", "any")


def assert_has_attributes(value, names):
    attrgetter(*names.split())(value)


@pytest.mark.parametrize("name", PARAMETERS)
def test_function_keeps_parameters(name):
    assert set(PARAMETERS[name].split()) <= set(inspect.signature(pkgutil.resolve_name(name)).parameters)


@pytest.mark.parametrize("name", FLAGS)
def test_command_keeps_flags(name):
    parameters = main.get_command(None, name).params
    flags = {flag for parameter in parameters for flag in parameter.opts + parameter.secondary_opts}
    assert set(FLAGS[name].split()) <= flags


def test_status_keeps_values():
    assert {*STATUSES.split(), "unfamiliar"} == set(Status)


def test_python_objects_keep_attributes(cli):
    resolve = pkgutil.resolve_name
    assert_has_attributes(
        resolve("prefer"), "PreferClassifier PreferError InputError ModelError PreferWarning"
    )
    examples = resolve("prefer.tables:read_examples")([cli.write_tickets("train.csv")])
    classifier = PreferClassifier(TASK, model=MOCK_MODEL, base_url=cli.server.url, n_rounds=0)
    assert_has_attributes(
        classifier.fit(examples.rows, examples.labels),
        """predict predict_proba staged_predict staged_predict_proba score explain forecast save load rows_of
        classes_ prompts_ weights_ reflections_ usage_ classifier_ record_.rounds record_.stop_reason
        record_.macro_f1 record_.accuracy record_.failures record_.suspects""",
    )
    assert_has_attributes(
        classifier.classify(examples.rows), "labels probabilities confidences statuses failed"
    )
    evaluation = classifier.evaluate(examples.rows, examples.labels)
    assert evaluation.macro_f1.value > 0.5
    assert evaluation.threshold(0.9).describe()

    texts = [f"{word} {team} note" for word in DETERMINERS for team in TEAMS]
    (candidate,) = resolve("prefer.review:review")(classifier, texts, n=1)
    assert_has_attributes(candidate, "position row suggestion confidence")
    with warnings.catch_warnings(action="ignore"):
        student = resolve("prefer.distill:distill")(classifier, texts)
    assert_has_attributes(student.distilled_, "agreement calls_saved")

    with classifier.open_models() as models:
        assert isinstance(models, resolve("prefer.models:Models"))
        assert models.full_usage.calls == 0
        app = resolve("prefer.server:create_app")(classifier.classifier_, models)
    assert {"/predict", "/predict/batch", "/classifier", "/health"} <= set(app.openapi()["paths"])
    assert [TestClient(app, "http://localhost").get(path).status_code for path in ("/", "/docs")] == [
        200,
        200,
    ]
