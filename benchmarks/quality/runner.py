"""Running cells. Several processes can share one results file."""

import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from filelock import Timeout

from benchmarks.quality import results
from benchmarks.quality.interface import MethodContext
from benchmarks.quality.methods import METHODS, is_current
from benchmarks.quality.protocol import load_draw
from benchmarks.quality.results import Cell, CellKey
from benchmarks.quality.runtime import BenchmarkModels
from prefer.models import Models
from prefer.models.config import ModelConfig


def run_missing_cell(
    key: CellKey, data_directory: Path, results_path: Path, models: BenchmarkModels, rerun: bool = False
) -> Cell | None:
    """Run and store a cell. Return None if it is already stored, or if another process is running it."""
    try:
        lock = results.get_lock(results_path, key).acquire(blocking=False)
    except Timeout:
        return None
    with lock:
        if not rerun and any(
            cell.key == key and is_current(cell) for cell in results.read_cells(results_path)
        ):
            return None
        with redirect_stdout(sys.stderr):  # the peers print their progress
            cell = run_cell(key, data_directory, models)
        results.append_cell(results_path, cell)
        return cell


def run_cell(key: CellKey, data_directory: Path, models: BenchmarkModels) -> Cell:
    """Fit the method once, and predict the test rows once. The seed is the draw."""
    method = METHODS[key.method]
    problem, rows, targets = load_draw(
        data_directory / key.dataset, key.draw, key.label_count, key.split, key.test_row_count
    )
    models.start_cell(method.hide_hidden_states)
    context = MethodContext(models, ModelConfig(key.scorer), key.writer, key.draw)
    fitted, fit_usage = _measure_usage(lambda: method.fit(problem, context), models)
    (predictions, raw_confidences), predict_usage = _measure_usage(lambda: fitted.predict(rows), models)
    confidences = [None if np.isnan(value) else round(float(value), 4) for value in raw_confidences]
    return Cell(
        key,
        results.METHOD_VERSION,
        problem.class_count,
        targets,
        predictions,
        confidences,
        fit_usage,
        predict_usage,
        fitted.estimate,
        results.compute_calibration_error(targets, predictions, confidences),
        fitted.details,
    )


def _measure_usage[T](function: Callable[[], T], models: Models) -> tuple[T, dict[str, float]]:
    initial_usage, initial_hit_count = models.full_usage, models.usage.cache_hits
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    result = function()
    usage = models.full_usage - initial_usage
    return result, {
        "calls": usage.calls,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "seconds": round(time.perf_counter() - start_time, 2),
        "cpu_seconds": round(time.process_time() - start_cpu_time, 2),
        "cache_hits": models.usage.cache_hits - initial_hit_count,
    }
