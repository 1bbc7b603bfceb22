"""Selecting stored cells, and paired bootstrap intervals of the difference between two methods."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.quality.methods import METHODS, is_current
from benchmarks.quality.protocol import TEST_ROW_COUNT
from benchmarks.quality.results import Cell
from prefer.boosting import FitConfig
from prefer.core.errors import InputError
from prefer.core.results import Floats, Interval
from prefer.models.config import ModelConfig

RESAMPLE_COUNT = 2000

type Grid = dict[tuple[str, int], Cell]
"""One method's cells by dataset and draw."""


def select_cells(
    cells: Iterable[Cell], method: str, scorer: str, writer: str | None = None, split: str = "test"
) -> Grid:
    """Return the current cells of ``method``.

    A form of the default method must have used ``writer``. Other cells fall back to any writer.
    """
    writer = FitConfig(ModelConfig(scorer), writer).writer_name
    matches = [
        cell
        for cell in cells
        if (cell.key.method, cell.key.variant, cell.key.split) == (method, "standard", split)
        and cell.key.test_row_count == TEST_ROW_COUNT
        and cell.key.scorer in (scorer, "")
        and (cell.key.writer == writer or not METHODS[method].is_versioned)
        and is_current(cell)
    ]
    matches.sort(key=lambda cell: cell.key.writer == writer)
    return {(cell.key.dataset, cell.key.draw): cell for cell in matches}


def find_complete_draws(datasets: Sequence[str], *grids: Grid) -> list[int]:
    """Return the draws that every grid has on every dataset."""
    draws = sorted({draw for _, draw in grids[0]}) if datasets else []
    return [draw for draw in draws if all((name, draw) in grid for grid in grids for name in datasets)]


@dataclass(frozen=True)
class Comparison:
    """The mean difference in F1 with its 95% interval, and the difference on each dataset."""

    interval: Interval
    differences: dict[str, float]
    draw_count: int


def compare_methods(grid: Grid, baseline_grid: Grid, datasets: Sequence[str]) -> Comparison | None:
    """Subtract the baseline's F1 on the draws that both methods completed. Return None if there are none."""
    if not (draws := find_complete_draws(datasets, grid, baseline_grid)):
        return None
    differences, resampled_differences = {}, []
    for dataset in datasets:
        pairs = [(grid[dataset, draw], baseline_grid[dataset, draw]) for draw in draws]
        if any(cell.targets != baseline.targets for cell, baseline in pairs):
            raise InputError(f"The cells of {dataset} have different test rows. Run them with --rerun.")
        differences[dataset] = float(
            np.mean([cell.compute_f1() - other.compute_f1() for cell, other in pairs])
        )
        resampled_differences += [resample_f1(cell) - resample_f1(other) for cell, other in pairs]
    low, high = np.quantile(np.mean(resampled_differences, axis=0), [0.025, 0.975]).tolist()
    return Comparison(
        Interval(float(np.mean(list(differences.values()))), low, high), differences, len(draws)
    )


def draw_resamples(dataset: str, row_count: int) -> np.ndarray:
    """Return how often each resample holds each test row. A dataset's cells share this, which pairs them."""
    rng = np.random.default_rng(zlib.crc32(dataset.encode()))
    return rng.multinomial(row_count, np.full(row_count, 1 / row_count), RESAMPLE_COUNT)


def resample_f1(cell: Cell) -> Floats:
    """Return the cell's F1 in each bootstrap resample of its test rows."""
    counts = draw_resamples(cell.key.dataset, len(cell.targets))
    if isinstance(cell.targets[0], list) or -1 in cell.predictions:  # the vectorized form covers neither
        return np.array([cell.compute_f1(np.repeat(np.arange(len(row)), row)) for row in counts])
    targets, predictions = np.eye(cell.class_count)[np.array([cell.targets, cell.predictions])]
    totals = counts @ (targets + predictions)
    return np.nanmean(2 * counts @ (targets * predictions) / np.where(totals > 0, totals, np.nan), axis=1)
