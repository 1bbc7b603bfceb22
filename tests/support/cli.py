"""The harness that runs the ``prefer`` command in tests, and its fixtures."""

import csv
import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from prefer.cli import main
from support.mock_server import MockServer

TASK = "Which team?"
TEAMS = ("billing", "bug report", "shipping")
MOCK_MODEL = "openai:mock"
PROCESS_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def output(self):
        """Both streams, with each run of whitespace collapsed to one space."""
        return " ".join(f"{self.stdout} {self.stderr}".split())


@dataclass(frozen=True)
class ServerProcess:
    process: subprocess.Popen
    url: str

    def stop(self, signal_number=signal.SIGTERM):
        """Stop the server, and return what it printed after start-up."""
        self.process.send_signal(signal_number)
        stdout, stderr = self.process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)
        assert self.process.returncode == 0, stderr
        return CommandResult(0, stdout, stderr)


@dataclass
class CliHarness:
    """Runs commands in ``directory``, which is the working directory, against the mock ``server``."""

    directory: Path
    server: MockServer

    def run(self, *arguments, stdin=None, exit_code=None):
        """Run a command in this process. If ``exit_code`` is provided, assert it."""
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert exit_code in (None, result.exit_code), result.output
        return CommandResult(result.exit_code, result.stdout, result.stderr)

    def run_with_server(self, *arguments, stdin=None, exit_code=None):
        """Run a command with ``--base-url`` set to the mock server."""
        return self.run(*arguments, "--base-url", self.server.url, stdin=stdin, exit_code=exit_code)

    def run_json(self, *arguments, exit_code=0):
        """Run a command with the mock server and ``--json``, and return the parsed object."""
        return self.run_with_server(*arguments, "--json", exit_code=exit_code).json

    def fit_classifier(self, *files_and_flags, output="model.prefer", exit_code=0):
        """Fit with the mock model and no reflection, unless a flag overrides that. Return the JSON."""
        defaults = ["--task", TASK, "--model", MOCK_MODEL, "--rounds", 0, "-o", output]
        return self.run_json("fit", *defaults, *files_and_flags, exit_code=exit_code)

    def start_process(self, *arguments, setup_code="", **popen_options):
        """Start a command in a new process with piped text output, after running ``setup_code`` there."""
        script = f"{setup_code}\nfrom prefer.cli import main\nmain()"
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | popen_options
        return subprocess.Popen([sys.executable, "-c", script, *map(str, arguments)], **options)

    def run_process(self, *arguments, **options):
        """Run ``start_process`` to completion."""
        with self.start_process(*arguments, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)
            finally:
                process.kill()
        return CommandResult(process.returncode, stdout, stderr)

    @contextmanager
    def start_server(self, classifier_path, *flags):
        """Run ``prefer serve`` on a free port, and yield its ``ServerProcess``."""
        with self.start_process("serve", classifier_path, "--port", 0, *flags) as process:
            try:
                stderr = ""
                while not (match := re.search(r"Serving on (\S+)", stderr)):
                    line = process.stderr.readline()
                    assert line, stderr
                    stderr += line
                yield ServerProcess(process, match[1])
            finally:
                process.kill()

    def write_text(self, name, content):
        path = self.directory / name
        path.write_bytes(content.encode())
        return path

    def write_csv(self, name, header, rows):
        path = self.directory / name
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])
        return path

    def write_tickets(self, name, row_count=15, adjective="an old"):
        """Write ``text`` and ``label``. Each text names its team, but every seventh names a wrong one."""
        rows = []
        for index in range(row_count):
            named_team = TEAMS[(index + (index % 7 == 6)) % 3]
            text = f"This is {adjective} ticket {index}, and it is clearly a {named_team} matter."
            rows.append((text, TEAMS[index % 3]))
        return self.write_csv(name, ["text", "label"], rows)

    def read_csv(self, name):
        with (self.directory / name).open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def read_column(self, name, column):
        return [row[column] for row in self.read_csv(name)]

    def list_temporary_files(self):
        return [path.name for path in self.directory.iterdir() if path.suffix in (".partial", ".tmp")]


@pytest.fixture
def server():
    with MockServer() as mock_server:
        yield mock_server


@pytest.fixture
def cli(tmp_path, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return CliHarness(tmp_path, server)
