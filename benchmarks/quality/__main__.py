"""python -m benchmarks.quality run | compare | tables"""

import os
from collections.abc import Callable
from itertools import product
from pathlib import Path

import click

from benchmarks.quality import protocol
from benchmarks.quality.comparison import compare_methods, select_cells
from benchmarks.quality.methods import METHODS
from benchmarks.quality.results import DEFAULT_RESULTS_PATH, Cell, CellKey, read_cells
from benchmarks.quality.runner import run_missing_cell
from benchmarks.quality.runtime import BenchmarkModels
from benchmarks.quality.tables import format_interval, update_page
from prefer.boosting import FitConfig
from prefer.core.errors import PreferError
from prefer.core.formatting import format_count
from prefer.models.config import DEFAULT_MODEL, ModelConfig, RuntimeConfig

_results_option = click.option(
    "--results", "results_path", type=click.Path(dir_okay=False, path_type=Path), default=DEFAULT_RESULTS_PATH
)


class _CommaSeparated(click.ParamType):
    name = "a,b,..."

    def __init__(self, item_type: click.ParamType = click.STRING) -> None:
        self._item_type = item_type

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> list[object]:
        return [self._item_type.convert(item, param, ctx) for item in value.split(",")]


def _add_selection_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--datasets", type=_CommaSeparated(), default=",".join(protocol.UNSEEN_DATASETS)),
        click.option(
            "--split",
            type=click.Choice(["test", "dev"]),
            default="test",
            help=f"dev uses only the rows of train.csv after the first {protocol.RESERVED_ROW_COUNT}.",
        ),
        click.option("--model", default=DEFAULT_MODEL, help="The scorer, as for prefer fit."),
        click.option("--writer", help="The writer, as for prefer fit."),
        _results_option,
    ):
        command = option(command)
    return command


@click.group(context_settings={"show_default": True})
def main() -> None:
    """Measure every method under one protocol, and write the tables of docs/results.md."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # otherwise DSPy downloads a price list
    os.environ.setdefault("TQDM_DISABLE", "1")


@main.command("run")
@click.option(
    "--methods", type=_CommaSeparated(click.Choice(list(METHODS))), required=True, help=", ".join(METHODS)
)
@click.option(
    "--data",
    "data_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    help="The directory with one subdirectory per dataset.",
)
@click.option("--draws", type=_CommaSeparated(click.IntRange(0)), default=",".join(map(str, protocol.DRAWS)))
@click.option("--labels", "label_count", type=click.IntRange(1), default=protocol.LABEL_COUNT)
@click.option("--test-rows", "test_row_count", type=click.IntRange(1), default=protocol.TEST_ROW_COUNT)
@click.option("--base-url", help="The server of an openai: or ollama: model.")
@click.option("--cache/--no-cache", default=True, help="Times cover all of the work only with --no-cache.")
@click.option("--rerun", is_flag=True, help="Also run the cells that are already stored.")
@_add_selection_options
def run_benchmark(
    methods: list[str],
    data_directory: Path,
    datasets: list[str],
    draws: list[int],
    label_count: int,
    test_row_count: int,
    split: str,
    model: str,
    writer: str | None,
    base_url: str | None,
    cache: bool,
    rerun: bool,
    results_path: Path,
) -> None:
    """Run each method on each dataset and draw. Concurrent processes share the cells."""
    writer = FitConfig(ModelConfig(model), writer).writer_name
    variant = "standard" if label_count == protocol.LABEL_COUNT else f"labels-{label_count}"
    results_path.parent.mkdir(parents=True, exist_ok=True)
    failure_count = 0
    with BenchmarkModels(RuntimeConfig(base_url=base_url, cache=cache)) as models:
        for draw, dataset, method in product(draws, datasets, methods):
            model_names = (model, writer) if METHODS[method].uses_scorer else ("", "")
            key = CellKey(method, dataset, draw, *model_names, variant, split, test_row_count)
            try:
                if cell := run_missing_cell(key, data_directory, results_path, models, rerun):
                    click.echo(_format_cell(cell))
            except PreferError as error:
                failure_count += 1
                click.echo(f"{method} {dataset} {draw} failed: {error}", err=True)
            except ModuleNotFoundError as error:
                raise click.ClickException(f"{error}. Install benchmarks/requirements.txt.") from None
    if failure_count:
        raise click.ClickException(f"Failed cells: {failure_count}.")


@main.command("compare")
@click.argument("method", type=click.Choice(list(METHODS)), metavar="METHOD")
@click.argument("baseline", type=click.Choice(list(METHODS)), metavar="BASELINE")
@_add_selection_options
def print_comparison(
    method: str,
    baseline: str,
    datasets: list[str],
    split: str,
    model: str,
    writer: str | None,
    results_path: Path,
) -> None:
    """Print the F1 of METHOD minus that of BASELINE, from stored cells."""
    cells = read_cells(results_path)
    grids = (select_cells(cells, name, model, writer, split) for name in (method, baseline))
    if not (comparison := compare_methods(*grids, datasets)):
        raise click.ClickException(f"No draw has both methods on all of --datasets {','.join(datasets)}.")
    for dataset, difference in comparison.differences.items():
        click.echo(f"{dataset}: {difference:+.3f}")
    click.echo(
        f"Mean of {format_count(comparison.draw_count, 'draw')}: {format_interval(comparison.interval)}"
    )


@main.command("tables")
@click.option(
    "--page",
    "page_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default="docs/results.md",
)
@_results_option
def write_tables(page_path: Path, results_path: Path) -> None:
    """Rewrite the marked tables of the results page."""
    if not (cells := read_cells(results_path)):
        raise click.ClickException(f"--results {results_path} has no cell. Use the run command first.")
    page_path.write_text(update_page(page_path.read_text(encoding="utf-8"), cells), encoding="utf-8")


def _format_cell(cell: Cell) -> str:
    estimate = "none" if cell.estimate is None else f"{cell.estimate:.3f}"
    return (
        f"{cell.key.method} {cell.key.dataset} {cell.key.draw}: F1 {cell.compute_f1():.3f}, "
        f"estimate {estimate}, calibration error {cell.calibration_error:.3f}, "
        f"{cell.fit_usage['calls']} + {cell.predict_usage['calls']} calls, "
        f"{cell.fit_usage['cpu_seconds']:.0f} + {cell.predict_usage['cpu_seconds']:.0f} CPU seconds"
    )


if __name__ == "__main__":
    try:
        main()
    except PreferError as error:
        raise SystemExit(f"Error: {error}") from None
