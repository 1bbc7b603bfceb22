from support.cli import MOCK_MODEL
from support.fake_backend import open_fake_models
from support.training import build_text

from prefer.classifier.serialization import load_classifier
from prefer.cli.demo import TASK

DEMO_ARGUMENTS = ("demo", "--model", MOCK_MODEL, "--rounds", 0)
DEMO_KEYS = """task fields labels method models stages prompts weights reflections rows macro_f1
    macro_f1_interval accuracy accuracy_interval ece baseline beats_baseline weighted_kappa failed
    training_rows classes confusion calibration coverage agreement comparison threshold notes usage
    micro_f1 micro_f1_interval unfamiliar"""


def test_demo_json_has_stable_keys(cli):
    result = cli.run_json(*DEMO_ARGUMENTS)
    assert result["rows"] == 30
    assert set(result) == set(DEMO_KEYS.split())


def test_demo_prints_three_steps_and_saves_classifier(cli):
    output = cli.run_with_server(*DEMO_ARGUMENTS, "-o", "demo.prefer", exit_code=0).output
    assert all(step in output for step in ("1. prefer fit", "2. prefer evaluate", "3. prefer explain"))
    assert load_classifier(cli.directory / "demo.prefer").task.instruction == TASK


def test_demo_examples_replace_user_file_only_with_overwrite(cli):
    cli.write_text("train.csv", "mine")
    assert "--overwrite" in cli.run("demo", "--examples", ".", exit_code=2).output
    assert [path.read_text() for path in cli.directory.glob("*.csv")] == ["mine"]
    result = cli.run("demo", "--examples", ".", "--overwrite", "--json", exit_code=0).json
    assert set(result) == {"rows", "files", "usage"}
    assert [len(cli.read_csv(name)) for name in result["files"][:3]] == [30, 30, 48]
    cli.run("demo", "--examples", ".", exit_code=0)


def test_demo_shows_mistake_reason_examples_and_error_of_each_round(cli, monkeypatch):
    def generate_response(request):
        if request.prefill[-1:] == ".":
            return f"{request.prefill} {build_text(0, request.seed)}"
        return f"{request.prefill} It confuses refunds with deliveries.<END>"

    def open_models(config, progress):
        return open_fake_models(
            lambda request: [1 / len(request.answers)] * len(request.answers),
            generate_response,
            supports_prefill=True,
            progress=progress,
        )

    monkeypatch.setattr("prefer.models.Models", open_models)
    output = cli.run("demo", "--model", "fake", "--rounds", 2, exit_code=0).stdout
    assert "confuses refunds with deliveries" in output
    assert [output.count(part) for part in ("Mistake: ", "Example: [", "Leave-one-out error: ")] == [2, 6, 2]
