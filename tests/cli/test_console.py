import io
import sys
from dataclasses import dataclass

import pytest

from prefer.cli import main
from prefer.cli.console import RemainingTimeEstimator, format_usage, print_json
from prefer.core.results import Usage


def simulate_estimates(step_durations):
    """Return the estimated and the actual remaining seconds after each step that has an estimate."""
    estimator, timestamp, pairs = RemainingTimeEstimator(len(step_durations)), 0.0, []
    total_seconds = sum(step_durations)
    for completed_count, duration in enumerate(step_durations, 1):
        timestamp += duration
        estimator.add_sample(timestamp, completed_count)
        if (seconds := estimator.estimate_seconds()) is not None:
            pairs.append((seconds, total_seconds - timestamp))
    return pairs


SORTED_BATCH = [1 - 0.8 * index / 256 for index in range(256)]


@pytest.mark.parametrize(
    ("step_durations", "tolerance"),
    [
        ([14.0] + [1.0] * 47, 1.01),
        ([0.0001] * 9000 + [0.5] * 1000, 1.01),
        (SORTED_BATCH * 10, 1.7),
        (SORTED_BATCH[::5], 2.1),
    ],
    ids=["model loading", "resumed rows", "sorted batches", "one sorted batch"],
)
def test_estimate_seconds_is_close_to_actual_time(step_durations, tolerance):
    min_seconds = 0.1 * sum(step_durations)  # near the end, a large ratio is a small absolute error
    pairs = [
        (estimate, actual) for estimate, actual in simulate_estimates(step_durations) if actual > min_seconds
    ]
    assert len(pairs) > 10
    assert all(1 / tolerance < estimate / actual < tolerance for estimate, actual in pairs)


def test_print_json_rejects_dataclass_without_schema():
    @dataclass
    class Internal:
        attribute: int

    with pytest.raises(TypeError):
        print_json({"value": Internal(1)})


def test_main_writes_redirected_output_as_utf8(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit):
        main(["predict", str(tmp_path / "账单.prefer"), "in.csv", "-o", "-"])
    assert "账单.prefer" in sys.stderr.buffer.getvalue().decode()


def test_format_usage_omits_tokens_and_cost_without_calls():
    assert format_usage(Usage(), 1) == "Used 0 calls, in 1.0 s."
    assert format_usage(Usage(cache_hits=1), 1) == "Used 0 calls (1 response from the cache), in 1.0 s."
