"""The accuracy guarantee of --target-accuracy on new rows: python -m benchmarks.threshold DATA/DATASET"""

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np

from benchmarks.markdown import format_table
from benchmarks.quality.runtime import BenchmarkModels
from benchmarks.workload import EXISTING_DIRECTORY, Workload, mark_correct, model_option
from prefer.evaluation.threshold import compute_coverage_curve, find_threshold

type Selector = Callable[[np.ndarray, np.ndarray, float], float | None]


def find_naive_threshold(confidences: np.ndarray, is_correct: np.ndarray, target: float) -> float | None:
    """Return the lowest threshold whose sample accuracy reaches ``target``."""
    thresholds, covered_counts, correct_counts = compute_coverage_curve(confidences, is_correct)
    return min(thresholds[correct_counts >= target * covered_counts], default=None)


SELECTORS: dict[str, Selector] = {
    "prefer": lambda *arguments: find_threshold(*arguments).min_confidence,
    "naive": find_naive_threshold,
}


def run_trials(
    confidences: np.ndarray, is_correct: np.ndarray, selector: Selector, target: float, trial_count: int
) -> tuple[float, float, float]:
    """Return the fraction of trials with a threshold, their mean coverage, and the violation rate.

    A trial samples half as many rows with replacement, so a threshold's true accuracy is that on all rows.
    """
    samples = np.random.default_rng(0).integers(len(is_correct), size=(trial_count, len(is_correct) // 2))
    thresholds = (selector(confidences[indices], is_correct[indices], target) for indices in samples)
    masks = [confidences >= threshold for threshold in thresholds if threshold is not None]
    violation_count = sum(is_correct[mask].mean() < target for mask in masks)
    return len(masks) / trial_count, float(np.mean(masks)) if masks else 0.0, violation_count / trial_count


@click.command(context_settings={"show_default": True})
@click.argument("dataset_directory", type=EXISTING_DIRECTORY)
@model_option
@click.option("--target", "targets", type=float, multiple=True, default=(0.9, 0.95, 0.97))
@click.option("--trials", "trial_count", type=click.IntRange(1), default=2000)
def main(dataset_directory: Path, model: str, targets: tuple[float, ...], trial_count: int) -> None:
    """Fit on draw 0, and select thresholds on samples of the rows that no draw trains on."""
    workload = Workload.load(dataset_directory)
    with BenchmarkModels() as models:
        predictions = workload.fit_predictor(model, models).predict(workload.pool.rows)
    is_correct, table = np.array(mark_correct(predictions, workload.pool.labels)), []
    for target in targets:
        for name, selector in SELECTORS.items():
            rates = run_trials(predictions.confidences, is_correct, selector, target, trial_count)
            table.append([f"{target:.0%}", name, *(f"{rate:.1%}" for rate in rates)])
    click.echo(f"{len(is_correct)} rows, accuracy {is_correct.mean():.3f}.\n")
    click.echo(format_table(["Target", "Selector", "Has a threshold", "Coverage", "Below target"], table))


if __name__ == "__main__":
    main()
