"""Rows selected by prefer review against as many random rows: python -m benchmarks.review DATA"""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from scipy import stats

from benchmarks.markdown import format_table
from benchmarks.quality.protocol import DRAWS
from benchmarks.quality.runtime import BenchmarkModels
from benchmarks.workload import EXISTING_DIRECTORY, Workload, datasets_option, model_option
from prefer.models import Models
from prefer.review.selection import DEFAULT_ROW_COUNT, review_rows


def measure_review(
    workload: Workload, model: str, models: Models, seed: int, repeat_count: int
) -> list[float]:
    """Return the macro-F1 with no added rows, with the selected rows, and with random rows on average."""

    def score_refit(pool_indices: Sequence[int]) -> float:
        predictor = workload.fit_predictor(model, models, pool_indices)
        return workload.test.compute_macro_f1(predictor.predict(workload.test.rows).labels)

    candidates = review_rows(workload.fit_predictor(model, models), workload.pool.rows).candidates
    rng = np.random.default_rng(seed)
    samples = (
        rng.choice(len(workload.pool.rows), DEFAULT_ROW_COUNT, replace=False) for _ in range(repeat_count)
    )
    selected_indices = [candidate.position for candidate in candidates]
    return [score_refit(()), score_refit(selected_indices), float(np.mean(list(map(score_refit, samples))))]


@click.command(context_settings={"show_default": True})
@click.argument("data_directory", type=EXISTING_DIRECTORY)
@datasets_option
@model_option
@click.option(
    "--repeats", "repeat_count", type=click.IntRange(1), default=10, help="Random samples per draw."
)
def main(data_directory: Path, datasets: str, model: str, repeat_count: int) -> None:
    """Refit with each kind of added rows, on every draw."""
    table, gains = [], []
    with BenchmarkModels() as models:
        for name in datasets.split(","):
            scores = np.array(
                [
                    measure_review(
                        Workload.load(data_directory / name, draw), model, models, draw, repeat_count
                    )
                    for draw in DRAWS
                ]
            )
            table.append([name, *(f"{score:.3f}" for score in scores.mean(axis=0))])
            gains.extend(scores[:, 1] - scores[:, 2])
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    click.echo(format_table(["Dataset", "No added rows", "Selected rows", "Random rows"], table))
    click.echo(f"\nSelected minus random: {np.mean(gains):+.3f} (95% t interval {low:+.3f} to {high:+.3f}).")


if __name__ == "__main__":
    main()
