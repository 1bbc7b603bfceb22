"""``--ray`` on a real local cluster, and the division of a budget among workers."""

import json
import os
import signal
import subprocess
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.predict import SMALL_CHUNKS_CODE, save_remote_classifier, save_student, write_input

from prefer.batch.ray_executor import BudgetAllocator, connect_to_ray
from prefer.core.errors import PreferError
from prefer.core.results import Usage
from prefer.models.config import RuntimeConfig

requires_ray = pytest.mark.skipif(
    find_spec("ray") is None or not Path("/proc").is_dir(), reason="needs Ray on Linux"
)
MAX_START_ATTEMPTS = 3  # Ray gives its processes a fixed time to start, which a busy machine can miss


def list_descendants(pid):
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child_pid in map(int, listing.read_text().split()):
            yield child_pid
            yield from list_descendants(child_pid)


def kill_busy_worker(driver):
    """Ray shows the task that a worker is running in its process title."""
    for pid in list_descendants(driver.pid):
        if b"MapWorker" in (title := Path(f"/proc/{pid}/cmdline").read_bytes()) and b".submit" in title:
            os.kill(pid, signal.SIGKILL)
            return pid
    return None


def run_with_worker_failure(cli, *arguments):
    """Return the exit code and JSON of a run on two workers, one of which is killed during a chunk."""
    killed_pids, lock, fatal_index = [], threading.Lock(), len(cli.server.requests) + 10

    def kill_worker_once(request):
        with lock:
            if request.index >= fatal_index and not killed_pids:
                killed_pids.append(kill_busy_worker(driver))

    cli.server.override = kill_worker_once
    environment = os.environ | {"RAY_ADDRESS": "local", "RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}
    for _ in range(MAX_START_ATTEMPTS):
        with Path("stderr.log").open("w") as log:
            options = {"setup_code": SMALL_CHUNKS_CODE, "env": environment, "stderr": log}
            with cli.start_process(*arguments, "-o", "out.csv", "--ray", **options) as driver:
                try:
                    stdout, _ = driver.communicate(timeout=600)
                except subprocess.TimeoutExpired:
                    driver.kill()
                    raise
        if "Ray did not start" not in (stderr := Path("stderr.log").read_text()):
            break
    assert killed_pids and killed_pids[0] is not None, stderr
    assert cli.read_column("out.csv", "id") == [str(index) for index in range(120)]
    return driver.returncode, json.loads(stdout)


@requires_ray
def test_predict_on_ray_survives_killed_worker_within_budget(cli, server):
    flags = ["--base-url", server.url, "--no-cache", "--json"]
    arguments = ["predict", save_remote_classifier(cli), write_input(cli, 120), *flags]
    exit_code, first_report = run_with_worker_failure(cli, *arguments, "--max-calls", 80)
    assert (exit_code, set(first_report["statuses"])) == (3, {"ok", "budget"})
    answered_count = first_report["statuses"]["ok"]
    assert 20 <= answered_count <= len(server.requests) <= 80
    exit_code, second_report = run_with_worker_failure(cli, *arguments)
    assert (exit_code, second_report["resumed"], second_report["statuses"]) == (
        0,
        answered_count,
        {"ok": 120},
    )
    cli.run(*arguments, "-o", "expected.csv")
    assert Path("out.csv").read_bytes() == Path("expected.csv").read_bytes()


@requires_ray
def test_predict_on_ray_refuses_pipe(cli):
    arguments = ["predict", save_student(cli), "-", "-o", "out.csv", "--ray"]
    assert "cannot read a pipe" in cli.run(*arguments, stdin="text\nwords\n", exit_code=2).stderr


@requires_ray
def test_connect_to_ray_disables_metadata_requests(monkeypatch):
    """``ray.init`` is replaced, so no Ray process starts."""
    monkeypatch.setattr(
        os, "environ", {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"}
    )
    import ray
    from ray._private import node, services

    original_function, calls = services.start_api_server, []

    def record_init(address, **options):
        assert services.start_api_server is not original_function
        calls.append(
            (services.start_api_server(), options["resources"], os.environ["RAY_USAGE_STATS_ENABLED"])
        )
        raise RuntimeError("Timed out.")

    monkeypatch.setattr(ray, "init", record_init)
    with pytest.raises(PreferError, match="Ray did not start: Timed out"), connect_to_ray():
        pass
    assert calls == [((None, None), {"TPU": 0}, "0")]
    assert services.start_api_server is original_function
    assert "ray._private.services.start_api_server(" in Path(node.__file__).read_text()


@given(st.integers(0, 100), st.lists(st.tuples(st.sampled_from("abc"), st.floats(0, 1), st.booleans())))
def test_allocate_budget_never_exceeds_limits(max_calls, attempts):
    allocator, total = BudgetAllocator(RuntimeConfig(max_calls=max_calls, max_cost=1.0), 3), Usage()
    for key, used_fraction, is_killed in attempts:
        allocation = allocator.allocate_budget(key)
        usage = Usage(
            calls=int(allocation.max_calls * used_fraction), cost=allocation.max_cost * used_fraction
        )
        total += usage
        if not is_killed:
            allocator.release_budget(
                key, usage, allocation.max_calls - usage.calls, allocation.max_cost - usage.cost
            )
    assert total.calls <= max_calls
    assert total.cost <= 1 + 1e-9
