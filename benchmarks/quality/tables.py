"""The generated tables of docs/results.md. A table holds only complete rows and columns."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from benchmarks.markdown import format_table
from benchmarks.quality.comparison import compare_methods, find_complete_draws, select_cells
from benchmarks.quality.methods import METHODS
from benchmarks.quality.protocol import UNSEEN_DATASETS
from benchmarks.quality.results import Cell
from prefer.core.errors import InputError
from prefer.core.results import Interval
from prefer.models.config import AUTO_MODEL, DEFAULT_MODEL

_PEERS = "gepa setfit-mpnet setfit-minilm embeddings-mpnet embeddings-minilm"
_ABLATIONS = (
    ("default", "default-rounds-0"),
    ("default", "default-blind"),
    ("default-provided", "default-rounds-0"),
    ("scores-embedder", "scores-embedder-rounds-0"),
    ("default-unlabeled", "default"),
    ("no-labels", "single"),
    ("no-labels-unlabeled", "single"),
)
_DIAGNOSTICS: dict[str, tuple[str, Callable[[Cell], float]]] = {
    "Calibration error": (".3f", lambda cell: cell.calibration_error),
    "Estimate minus test F1": ("+.3f", lambda cell: cell.estimate - cell.compute_f1()),
    "Calls per fit": (".0f", lambda cell: cell.fit_usage["calls"]),
    "Calls per test row": (".2f", lambda cell: cell.predict_usage["calls"] / len(cell.targets)),
}


def format_interval(interval: Interval) -> str:
    """Return a difference with its interval."""
    return f"{interval.value:+.3f} ({interval.low:+.3f} to {interval.high:+.3f})"


def render_scores(
    cells: Sequence[Cell], methods: str, datasets: str, scorer: str | None = DEFAULT_MODEL
) -> str:
    """Tabulate the F1 of ``methods`` on those of ``datasets`` (both space-separated) that the first one has.

    With ``scorer=None``, use the scorer with which the first method has the largest number of datasets.
    """
    names = methods.split()

    def find_columns(scorer: str) -> list[str]:
        stored_datasets = {dataset for dataset, _ in select_cells(cells, names[0], scorer)}
        return [dataset for dataset in datasets.split() if dataset in stored_datasets]

    scorers = [scorer] if scorer else [DEFAULT_MODEL, *sorted({cell.key.scorer for cell in cells} - {""})]
    scorer = max(scorers, key=lambda name: len(find_columns(name)))
    columns, reference = find_columns(scorer), select_cells(cells, names[0], scorer)
    rows = []
    for name in names:
        grid = select_cells(cells, name, scorer)
        if comparison := compare_methods(grid, reference, columns):
            draws = find_complete_draws(columns, grid, reference)
            scores = [np.mean([grid[dataset, draw].compute_f1() for draw in draws]) for dataset in columns]
            difference = "reference" if name == names[0] else format_interval(comparison.interval)
            figures = (f"{score:.3f}" for score in (*scores, np.mean(scores)))
            rows.append([METHODS[name].title, len(draws), *figures, difference])
    table = format_table(["Method", "Draws", *columns, "Mean", "Difference"], rows)
    return (table if scorer == DEFAULT_MODEL else f"Scorer: `{scorer}`.\n\n{table}") if rows else ""


def render_ablations(cells: Sequence[Cell]) -> str:
    """Tabulate the paired differences on the unseen datasets that the first method of each pair has."""
    rows = []
    for names in _ABLATIONS:
        grid, baseline_grid = (select_cells(cells, name, DEFAULT_MODEL) for name in names)
        datasets = [dataset for dataset in UNSEEN_DATASETS if (dataset, 0) in grid]
        if comparison := compare_methods(grid, baseline_grid, datasets):
            figures = format_interval(comparison.interval), f"{min(comparison.differences.values()):+.3f}"
            rows.append(
                [*(METHODS[name].title for name in names), len(datasets), comparison.draw_count, *figures]
            )
    return (
        format_table(["Method", "Baseline", "Datasets", "Draws", "Gain", "Worst dataset"], rows)
        if rows
        else ""
    )


def render_diagnostics(cells: Sequence[Cell]) -> str:
    """Tabulate calibration, the estimate and calls on the unseen datasets that the default method has."""
    grids = {name: select_cells(cells, name, DEFAULT_MODEL) for name in ("default", "default-rounds-0")}
    datasets = [dataset for dataset in UNSEEN_DATASETS if (dataset, 0) in grids["default"]]
    rows = []
    for name, grid in grids.items():
        if datasets and (draws := find_complete_draws(datasets, grid)):
            figures = (
                format(np.mean([measure(grid[x, draw]) for x in datasets for draw in draws]), number_format)
                for number_format, measure in _DIAGNOSTICS.values()
            )
            rows.append([METHODS[name].title, len(draws), *figures])
    return format_table(["Method", "Draws", *_DIAGNOSTICS], rows) if rows else ""


TABLES: dict[str, Callable[[Sequence[Cell]], str]] = {
    "unseen": lambda cells: render_scores(
        [cell for cell in cells if cell.key.draw == 0],
        f"default default-rounds-0 single {_PEERS}",
        " ".join(UNSEEN_DATASETS),
    ),
    "ablations": render_ablations,
    "diagnostics": render_diagnostics,
    "languages": partial(
        render_scores,
        methods="default embeddings-multilingual majority",
        datasets="german_offense chinese_reviews arsarcasm",
        scorer=AUTO_MODEL,
    ),
    "long": partial(render_scores, methods="default-rounds-0 default majority", datasets="nda_clauses"),
    "multi-label": partial(
        render_scores,
        methods=f"default default-rounds-0 {_PEERS}",
        datasets="restaurant_aspects banking_intents",
    ),
    "seen": partial(
        render_scores,
        methods="default-rounds-0 default single setfit-minilm embeddings-minilm",
        datasets="ethos trec qnli rte snli mnli",
    ),
    "paper": partial(
        render_scores, methods="paper synonyms single", datasets="snli mnli qnli rte ethos liar", scorer=None
    ),
    "baselines": partial(
        render_scores,
        methods="paper paper-no-bagging paper-voting cot apo promptboosting gepa",
        datasets="ethos liar",
        scorer="google/flan-t5-base",
    ),
}


def update_page(page: str, cells: Sequence[Cell]) -> str:
    """Replace the text between each ``<!-- name -->`` and ``<!-- /name -->`` with that table."""

    def render_region(match: re.Match[str]) -> str:
        name = match[1]
        if name not in TABLES:
            raise InputError(f"The page marks a table named {name!r}. Use one of {', '.join(TABLES)}.")
        return "\n\n".join(filter(None, (f"<!-- {name} -->", TABLES[name](cells), f"<!-- /{name} -->")))

    return re.sub(r"<!-- ([\w-]+) -->.*?<!-- /\1 -->", render_region, page, flags=re.DOTALL)
