import subprocess
import sys

import pytest

from prefer.cli import COMMANDS


@pytest.mark.parametrize("names", [[], ["predict"], ["evaluate"], ["report"]])
def test_help_imports_no_heavy_module(names):
    script = "import sys, prefer.cli\ntry: prefer.cli.main()\nfinally: print(*sys.modules)"
    command = [sys.executable, "-c", script, *names, "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    module_names = set(process.stdout.split())
    assert "prefer.cli" in module_names
    assert not module_names & {"numpy", "sklearn", "torch", "openai", "pydantic", "socket"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_examples_and_json_flag(cli, name):
    help_text = cli.run(name, "--help", exit_code=0).stdout
    assert f"prefer {name}" in help_text.partition("Example")[2]
    assert "--json" in help_text
