"""The commands of the tutorial and the how-to pages, run from a wheel that is installed elsewhere."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import openpyxl
import pytest
from support.mock_server import MockResponse
from support.tickets import fill_labels

pytestmark = pytest.mark.real

ROOT_DIRECTORY = Path(__file__).parent.parent
SMALL_MODEL = "google/flan-t5-small"
SMALL_MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SMALL_WRITER_FLAGS = ("--writer", "HuggingFaceTB/SmolLM2-135M-Instruct", "--rounds", "1")
# One process runs the commands of every page, so that torch is imported once.
WORKER_SCRIPT = """
import json, os, sys
from click.testing import CliRunner
from prefer.cli import main

assert sys.modules["prefer"].__file__.startswith(os.environ["PYTHONPATH"])
for directory, arguments in map(json.loads, sys.stdin):
    os.chdir(directory)
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    print(json.dumps([result.exit_code, " ".join(result.output.split())]), flush=True)
"""
RELEASED_TUTORIAL = """
prefer fit train.csv --task "Which team should handle this support ticket?" --dry-run
prefer fit train.csv --task "Which team should handle this support ticket?" -o tickets.prefer
prefer evaluate tickets.prefer test.csv --target-accuracy 0.8
prefer report tickets.prefer test.csv -o report.html
prefer explain tickets.prefer "I was charged twice."
prefer predict tickets.prefer new.csv -o labelled.xlsx --min-confidence 0.7
prefer review tickets.prefer new.csv -o sheet.xlsx -n 10
prefer fit train.csv sheet.xlsx --task "Which team should handle this support ticket?" -o tickets.prefer
"""
GERMAN_TICKETS = [
    ("Die Rechnung für den März ist leider viel zu hoch.", "billing"),
    ("Der Betrag wurde zweimal von meiner Karte abgebucht.", "billing"),
    ("Wann bekomme ich endlich mein Geld zurück?", "billing"),
    ("Können wir die Gebühr auch in Raten bezahlen?", "billing"),
    ("Das Programm stürzt bei jedem Start sofort ab.", "technical"),
    ("Seit dem Update lädt die Seite überhaupt nicht mehr.", "technical"),
    ("Beim Hochladen erscheint immer eine Fehlermeldung.", "technical"),
    ("Die Suche funktioniert auf dem Handy nicht.", "technical"),
]


@pytest.fixture(scope="module")
def installed_environment(tmp_path_factory):
    """Build a wheel from the repository's git URL, and return the environment that selects its install."""
    directory = tmp_path_factory.mktemp("site")
    source = f"git+{ROOT_DIRECTORY.as_uri()}" if (ROOT_DIRECTORY / ".git").exists() else ROOT_DIRECTORY
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", directory, source], check=True)
    (wheel,) = directory.glob("prefer_ensemble-*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--target", directory, wheel], check=True)
    provider_prefixes = ("OPENAI_", "ANTHROPIC_", "OLLAMA_")
    return {name: value for name, value in os.environ.items() if not name.startswith(provider_prefixes)} | {
        "PYTHONPATH": str(directory),
        "PATH": f"{directory / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PREFER_CACHE_DIR": str(tmp_path_factory.mktemp("cache")),
    }


@pytest.fixture(scope="module")
def worker(installed_environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", WORKER_SCRIPT], env=installed_environment, **pipes
    ) as process:
        yield process


@pytest.fixture
def run_command(worker, cli):
    """Write the example files, and return a function that runs a command there and returns its output."""

    def run_in_worker(arguments, fit_flags=()):
        if arguments[0] == "fit" and "--from" not in arguments:
            arguments = ["fit", "--model", SMALL_MODEL, "--rounds", "0", *arguments[1:], *fit_flags]
        print(json.dumps([str(cli.directory), arguments]), file=worker.stdin, flush=True)
        exit_code, output = json.loads(worker.stdout.readline())
        assert exit_code == 0, f"prefer {shlex.join(arguments)}: {output}"
        return output

    run_in_worker(["demo", "--examples", "."])
    return run_in_worker


def parse_commands(text):
    return [shlex.split(line, comments=True)[1:] for line in text.strip().splitlines()]


def read_page_commands(name):
    page = (ROOT_DIRECTORY / "docs" / name).read_text(encoding="utf-8")
    return parse_commands("".join(re.findall(r"```(?:ba)?sh\n(.*?)```", page, re.DOTALL)))


def read_column(path, name):
    header, *rows = openpyxl.load_workbook(path).active.values
    return [row[header.index(name)] for row in rows]


def read_labelled_tickets(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return [(row["ticket"], row["team"]) for row in csv.DictReader(file)]


def label_sample_sheet(arguments, tickets):
    sheet_name = arguments[arguments.index("-o") + 1]
    fill_labels(sheet_name, [dict(tickets)[text] for text in read_column(sheet_name, "ticket")])


def test_tutorial_counts_and_adds_class(run_command):
    outputs = {}
    for arguments in read_page_commands("tutorial.md"):
        outputs[arguments[0]] = run_command(arguments)
        if arguments[0] == "sample":
            name = arguments[-1]
            assert read_column(name, "ticket") == read_column(f"filled/{name}", "ticket")
            fill_labels(name, read_column(f"filled/{name}", "label"))
    assert len(list(filter(None, read_column("labelled.xlsx", "prediction")))) == 150
    for site, expected_team in (("north", "billing"), ("south", "technical")):
        counts = re.findall(r"([a-z]+) (\d+) \d+ to", outputs["count"].partition(f"site {site}")[2])[:3]
        assert max(counts, key=lambda item: int(item[1]))[0] == expected_team
    assert "<svg" in Path("counts.html").read_text(encoding="utf-8")
    assert "55 rows in 4 classes" in outputs["fit"]
    assert "significantly higher macro-F1" in outputs["evaluate"]
    assert "Label: shipping" in outputs["explain"]


def test_released_tutorial_still_runs(run_command, installed_environment):
    for arguments in parse_commands(RELEASED_TUTORIAL):
        output = run_command(arguments)
        if arguments[0] == "review":
            fill_labels("sheet.xlsx", read_column("sheet.xlsx", "suggestion")[:4])
    assert "52 rows in 3 classes" in output
    assert read_column("labelled.xlsx", "id")[0] == "001"
    command = ["prefer", "serve", "tickets.prefer", "--port", "0"]
    with subprocess.Popen(command, env=installed_environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(match[1] for line in process.stderr if (match := re.search(r"Serving on (\S+)", line)))
            body = {"text": "I was charged twice."}
            response = httpx2.post(f"{url.rstrip('/')}/predict", json=body, trust_env=False, timeout=120)
        finally:
            process.terminate()
    assert response.json()["prediction"] == "billing"


def test_how_to_page_runs(run_command, cli):
    tickets, new_tickets = read_labelled_tickets("train.csv"), read_labelled_tickets("test.csv")[:20]
    pairs = [(f"{a[0]} {b[0]}", f"{a[1]}; {b[1]}") for a, b in zip(tickets[:8], tickets[-8:], strict=True)]
    cli.write_csv("tagged.csv", ["ticket", "teams"], [*pairs, *tickets[8:18], ("Thanks, that is all.", "")])
    filler = " ".join(f"We wrote to your office on day {day} and then waited." for day in range(45))
    cli.write_csv("letters.csv", ["letter", "team"], [(f"{filler} {x}", team) for x, team in tickets[:9]])
    definitions = [line.split(": ") for line in Path("teams.txt").read_text().splitlines()]
    cli.write_csv("codebook.csv", ["Code", "Definition"], definitions)
    cli.write_csv("new.csv", ["ticket"], [[text] for text, _ in new_tickets])
    cli.write_csv("inbox.csv", ["ticket"], [["I was charged twice."], ["It is raining in the mountains."]])
    outputs = ""
    for arguments in read_page_commands("how-to.md"):
        outputs += run_command(arguments, SMALL_WRITER_FLAGS if "--unlabeled" in arguments else ())
        if arguments[0] == "sample":
            label_sample_sheet(arguments, new_tickets)
    for expected_text in (
        "micro-F1",
        "tokens are classified by",
        "quality is unknown",
        "On 20 test rows",
    ):
        assert expected_text in outputs
    assert "billing" in cli.read_column("tags.csv", "prediction")
    assert cli.read_column("labelled.csv", "prediction_status") == ["ok", "unfamiliar"]


def test_languages_page_runs(run_command, cli):
    cli.write_csv("german.csv", ["ticket", "team"], GERMAN_TICKETS)
    shutil.copyfile("train.csv", "english.csv")
    for arguments in read_page_commands("languages.md"):
        run_command(arguments, ("--model", SMALL_MULTILINGUAL_MODEL))
        run_command(["predict", "tickets.prefer", "german.csv", "-o", "labelled.csv"])
        assert sum(row["prediction"] == row["team"] for row in cli.read_csv("labelled.csv")) >= 7


def test_synthetic_page_runs(run_command, cli):
    tickets, written_tickets = read_labelled_tickets("train.csv")[:12], read_labelled_tickets("test.csv")[:9]
    cli.write_csv("train.csv", ["ticket", "team"], tickets)
    cli.write_csv("tickets.csv", ["ticket"], [[text] for text, _ in tickets])
    cli.write_csv("response.txt", ["ticket", "label"], written_tickets)
    examples = json.dumps({"examples": [{"label": team, "text": text} for text, team in written_tickets]})
    cli.server.override = lambda request: MockResponse(examples) if '"examples"' in request.text else None
    outputs = []
    for arguments in read_page_commands("synthetic.md"):
        fit_flags = ()
        if "--writer" in arguments:
            fit_flags = ("--writer-base-url", cli.server.url, "--rounds", "1")
        elif not outputs:
            fit_flags = SMALL_WRITER_FLAGS
        outputs.append(run_command(arguments, fit_flags))
        if arguments[0] == "sample":
            label_sample_sheet(arguments, tickets)
    assert all("Example: [" in output for output in outputs[:2])
    assert tickets[0][0] in Path("request.txt").read_text(encoding="utf-8")
    assert "9 examples provided" in outputs[3]
