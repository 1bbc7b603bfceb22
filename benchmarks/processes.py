"""The time and peak memory of a whole command, in a new process with an empty cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import click

# A child's peak memory starts at its parent's, so a small intermediate process starts the command.
_MEASURE_SCRIPT = """
import json, resource, subprocess, sys
process = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(json.dumps([process.returncode, usage.ru_utime + usage.ru_stime, megabytes, process.stdout]))
"""
_PARTIAL_SUCCESS_EXIT_CODE = 3


@dataclass(frozen=True)
class Measurement:
    """A command's cost and its standard output."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    output: str


def measure_module(*arguments: object) -> Measurement:
    """Run ``python -m`` with ``arguments``."""
    command = [sys.executable, "-m", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"PREFER_CACHE_DIR": cache_directory}
        start_time = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-c", _MEASURE_SCRIPT, *command], capture_output=True, text=True, env=environment
        )
        seconds = time.perf_counter() - start_time
    exit_code, *figures = json.loads(process.stdout)
    if exit_code not in (0, _PARTIAL_SUCCESS_EXIT_CODE):
        raise click.ClickException(f"{' '.join(command)} exited with {exit_code}:\n{process.stderr}")
    return Measurement(seconds, *figures)
