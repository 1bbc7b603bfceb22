"""The default prefer predict beside one prompt on plain transformers: python -m benchmarks.speed DATA"""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import click

from benchmarks.markdown import format_table
from benchmarks.processes import measure_module
from benchmarks.quality.product import build_problem_set
from benchmarks.quality.protocol import UNSEEN_DATASETS, load_draw, read_examples
from benchmarks.quality.runtime import BenchmarkModels
from benchmarks.workload import EXISTING_DIRECTORY
from prefer.boosting import FitConfig, fit_classifier
from prefer.classifier.serialization import save_classifier
from prefer.tables import write_table


def prepare_files(dataset_directory: Path, row_count: int, classifier_path: Path, input_path: Path) -> None:
    """Save the default fit on draw 0, and the first rows of test.csv, then any that train.csv must add."""
    problem, _, _ = load_draw(dataset_directory, 0)
    with BenchmarkModels() as models:
        result = fit_classifier(build_problem_set(problem), FitConfig(), models)
    save_classifier(result.classifier, classifier_path)
    test_examples, training_examples = (
        read_examples(dataset_directory / name, problem.task) for name in ("test.csv", "train.csv")
    )
    examples = [*test_examples, *training_examples[len(problem.rows) :]][:row_count]
    write_table(input_path, problem.task.fields, [row for row, _ in examples])


@click.command(context_settings={"show_default": True})
@click.argument("data_directory", type=EXISTING_DIRECTORY)
@click.option("--datasets", default=",".join(UNSEEN_DATASETS))
@click.option("--rows", "row_count", type=click.IntRange(1), default=500)
@click.option("--peer-model", "peer_models", multiple=True, default=["google/flan-t5-base"])
def main(data_directory: Path, datasets: str, row_count: int, peer_models: Sequence[str]) -> None:
    """Time whole commands. A ratio is the peer's CPU seconds over prefer's."""
    table, ratios = [], {model: [] for model in peer_models}
    for dataset in datasets.split(","):
        with tempfile.TemporaryDirectory() as directory:
            classifier_path, input_path = Path(directory, "default.prefer"), Path(directory, "input.csv")
            prepare_files(data_directory / dataset, row_count, classifier_path, input_path)
            flags = "-o", input_path.with_stem("output"), "--json"
            own = measure_module("prefer", "predict", classifier_path, input_path, *flags)
            result = json.loads(own.output)
            row = [dataset, result["rows"], result["usage"]["calls"], result["usage"]["input_tokens"]]
            row.append(f"{own.cpu_seconds:.0f}")
            for model in peer_models:
                paths = data_directory / dataset / "task.json", input_path, input_path.with_stem("peer")
                peer_seconds = measure_module("benchmarks.speed_peer", model, *paths).cpu_seconds
                ratios[model].append(peer_seconds / own.cpu_seconds)
                row += [f"{peer_seconds:.0f}", f"{ratios[model][-1]:.2f}"]
        table.append(row)
        click.echo(row, err=True)
    peer_columns = [name for model in peer_models for name in (model, "Ratio")]
    click.echo(format_table(["Dataset", "Rows", "Calls", "Tokens", "prefer", *peer_columns], table))
    for model in peer_models:
        click.echo(f"Geometric mean against {model}: {geometric_mean(ratios[model]):.2f}")


if __name__ == "__main__":
    main()
