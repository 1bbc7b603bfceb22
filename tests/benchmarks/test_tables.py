import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score

from benchmarks.quality import comparison, tables
from benchmarks.quality.protocol import UNSEEN_DATASETS
from benchmarks.quality.results import DEFAULT_RESULTS_PATH, METHOD_VERSION, Cell, CellKey, read_cells
from prefer.core.errors import InputError
from prefer.models.config import DEFAULT_MODEL, DEFAULT_WRITER

TARGETS = [0, 1] * 100


def build_cell(method, dataset="a", draw=0, error_count=0, version=METHOD_VERSION, writer=DEFAULT_WRITER):
    """Return a cell whose macro-F1 is 1 - error_count / 200, for an even error_count."""
    predictions = [1 - target if index < error_count else target for index, target in enumerate(TARGETS)]
    key = CellKey(method, dataset, draw, DEFAULT_MODEL, writer)
    return Cell(key, version, 2, TARGETS, predictions, [], {"calls": 150}, {"calls": 100}, 0.95, 0.04)


def compare_cells(cells):
    grids = (comparison.select_cells(cells, name, DEFAULT_MODEL) for name in ("default", "apo"))
    return comparison.compare_methods(*grids, ["a"])


def test_compute_f1_is_micro_f1_for_multiple_labels():
    cell = replace(build_cell("default"), targets=[[0, 1], [], [1]], predictions=[[0], [1], [1]])
    assert cell.compute_f1() == f1_score([[1, 1], [0, 0], [0, 1]], [[1, 0], [0, 1], [0, 1]], average="micro")


@pytest.mark.parametrize("min_prediction", [0, -1])
def test_resample_f1_equals_the_score_of_the_repeated_rows(min_prediction):
    predictions = np.random.default_rng(0).integers(min_prediction, 3, 200).tolist()
    cell = replace(build_cell("default"), class_count=4, predictions=predictions)
    expected = [
        cell.compute_f1(np.repeat(range(200), counts)) for counts in comparison.draw_resamples("a", 200)[:5]
    ]
    assert comparison.resample_f1(cell)[:5] == pytest.approx(expected)


def test_compare_methods_pairs_rows_and_uses_only_common_draws():
    cells = [
        build_cell("default", error_count=40),
        build_cell("default", draw=1),
        build_cell("apo", error_count=50),
    ]
    result = compare_cells(cells)
    assert (result.draw_count, result.interval.value) == (1, pytest.approx(0.05))
    assert 0.01 < result.interval.low < result.interval.high < 0.09


def test_compare_methods_finds_two_rows_insignificant():
    assert (
        compare_cells(
            [build_cell("default", error_count=22), build_cell("apo", error_count=20)]
        ).interval.high
        == 0
    )


def test_compare_methods_rejects_different_test_rows():
    with pytest.raises(InputError, match="different test rows"):
        compare_cells([build_cell("default"), replace(build_cell("apo"), targets=TARGETS[::-1])])


def test_render_scores_omits_obsolete_cells_and_incomplete_rows_and_columns():
    cells = [build_cell("default", dataset, draw, 20) for dataset in "ab" for draw in (0, 1)]
    cells += [build_cell("default", "c", writer="another"), build_cell("apo"), build_cell("single", draw=1)]
    for method in ("default", "default-rounds-0", "single"):
        cells += [build_cell(method, dataset, error_count=20, version="0.1.0") for dataset in "abc"]
    assert tables.render_scores(cells, "default default-rounds-0 apo single", "a b c").splitlines() == [
        "| Method | Draws | a | b | Mean | Difference |",
        "| --- | --- | --- | --- | --- | --- |",
        "| Default | 2 | 0.900 | 0.900 | 0.900 | reference |",
        "| Single prompt | 1 | 0.900 | 0.900 | 0.900 | +0.000 (+0.000 to +0.000) |",
    ]


def test_update_page_rewrites_only_marked_regions():
    cells = [build_cell("default", dataset, error_count=20) for dataset in UNSEEN_DATASETS]
    cells += [
        build_cell("default-rounds-0", name, error_count=22 + 10 * index)
        for index, name in enumerate(UNSEEN_DATASETS)
    ]
    regions = "".join(f"<!-- {name} -->old<!-- /{name} -->" for name in tables.TABLES)
    page = tables.update_page(f"Before {regions} after", cells)
    assert page.startswith("Before <!-- unseen -->\n\n| Method")
    assert page.endswith("<!-- baselines -->\n\n<!-- /baselines --> after")
    assert "| Default | Default, no rounds | 5 | 1 | +0.110 (" in page
    assert ") | +0.010 |" in page
    assert re.search(r"\| Default \| 1 \| [\d.]+ \| \+0\.050 \| \d+ \|", page)
    assert tables.update_page(page, cells) == page


def test_results_page_shows_the_stored_cells():
    root = Path(tables.__file__).parents[2]
    page = (root / "docs/results.md").read_text(encoding="utf-8")
    assert "| Default |" in page
    assert tables.update_page(page, read_cells(root / DEFAULT_RESULTS_PATH)) == page
