import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.quality import results
from benchmarks.quality.__main__ import main
from benchmarks.quality.results import CellKey
from benchmarks.quality.runner import run_cell, run_missing_cell


def build_key(method):
    return CellKey(method, "pets", 0, "scorer", "writer")


def test_run_cell_counts_calls_as_if_the_cache_were_empty(dataset_directory, models):
    first, second = (run_cell(build_key("default-rounds-0"), dataset_directory.parent, models) for _ in "12")
    assert first.fit_usage["calls"] == second.fit_usage["calls"] == 50
    assert first.predict_usage["calls"] == second.predict_usage["calls"] > 0
    assert (first.fit_usage["cache_hits"], second.fit_usage["cache_hits"]) == (0, 50)
    assert first.predictions == first.targets  # although the classifier sorts "cat" before "dog"
    assert first.estimate == 1


def test_run_cell_scores_each_row_once_for_all_draws_and_methods(dataset_directory, models):
    keys = [build_key("default-rounds-0"), build_key("default-rounds-0")._replace(draw=1)]
    for key in [*keys, build_key("scores-embedder-rounds-0"), build_key("default-provided")]:
        run_cell(key, dataset_directory.parent, models)
    messages = [request.message for request in models.backend_factory.score_requests]
    assert len(messages) == len(set(messages))


def test_run_cell_hides_hidden_states_from_the_scores_only_method(dataset_directory, models):
    scores = [
        run_cell(build_key(method), dataset_directory.parent, models).compute_f1()
        for method in ("scores-embedder-rounds-0", "default-rounds-0")
    ]
    assert scores[0] < 0.6 < scores[1] == 1


def test_run_cell_trains_on_provided_examples(dataset_directory, models):
    assert (
        run_cell(build_key("default-provided"), dataset_directory.parent, models).details["example_count"]
        == 6
    )


def test_run_cell_predicts_label_sets(write_dataset, models):
    directory = write_dataset(cat_label="cat", dog_label="dog|cat", multi_label=True)
    cell = run_cell(build_key("default-rounds-0"), directory.parent, models)
    assert cell.predictions == cell.targets == [[0, 1]] * 133 + [[1]] * 67


@pytest.mark.parametrize("method", ["no-labels", "no-labels-unlabeled"])
def test_run_cell_without_labels_has_predictions_and_no_estimate(dataset_directory, models, method):
    cell = run_cell(build_key(method), dataset_directory.parent, models)
    assert (cell.estimate, len(cell.predictions), -1 in cell.predictions) == (None, 200, False)


@pytest.mark.parametrize(("method", "is_rerun"), [("default-rounds-0", True), ("single", False)])
def test_run_missing_cell_replaces_only_old_cells_of_the_default_method(
    dataset_directory, models, tmp_path, method, is_rerun
):
    key, path = build_key(method), tmp_path / "results.jsonl"
    results.append_cell(path, replace(run_cell(key, dataset_directory.parent, models), version="0.1.0"))
    assert (run_missing_cell(key, dataset_directory.parent, path, models) is not None) == is_rerun
    assert len(results.read_cells(path)) == 1 + is_rerun


def test_run_skips_stored_and_locked_cells_and_continues_after_a_failure(dataset_directory, tmp_path):
    path = tmp_path / "results.jsonl"

    def run_majority(*flags):
        paths = ["--data", str(dataset_directory.parent), "--results", str(path)]
        return CliRunner().invoke(
            main, ["run", "--methods", "majority", "--datasets", "pets", *paths, *flags]
        )

    assert run_majority("--draws", "0").stdout.startswith("majority pets 0: F1 0.399")
    with results.get_lock(path, CellKey("majority", "pets", 1)):
        result = run_majority("--draws", "99,0,1,2")
    assert (result.exit_code, "majority pets 99 failed" in result.stderr) == (1, True)
    assert [cell.key.draw for cell in results.read_cells(path)] == [0, 2]
    assert run_majority("--draws", "0", "--test-rows", "10").stdout
    assert run_majority("--draws", "0", "--rerun").stdout
    assert (len(path.read_text().splitlines()), len(results.read_cells(path))) == (4, 3)


def test_append_cell_keeps_every_line_of_concurrent_processes(tmp_path):
    script = """
import pathlib, sys
from benchmarks.quality.results import *
for draw in range(30):
    cell = Cell(CellKey(sys.argv[2], "pets", draw), "1", 2, [0] * 9000, [0] * 9000, [], {}, {})
    append_cell(pathlib.Path(sys.argv[1]), cell)
"""
    path, root = tmp_path / "results.jsonl", Path(results.__file__).parents[2]
    processes = [subprocess.Popen([sys.executable, "-c", script, path, name], cwd=root) for name in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(results.read_cells(path)) == 60
