"""The results file: one JSON line per cell, which is one method on one draw of one dataset."""

import hashlib
import json
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from benchmarks.quality.protocol import LABEL_COUNT, TEST_ROW_COUNT, Target
from prefer.evaluation import metrics

DEFAULT_RESULTS_PATH = Path("benchmarks/results.jsonl")
METHOD_VERSION = "0.2.0"
"""The version of the default method. Raise it when a change makes that method's stored cells obsolete."""


class CellKey(NamedTuple):
    """Identifies a cell. ``scorer`` and ``writer`` are empty for a method that uses neither.

    ``variant`` is "standard", or names a departure from the protocol such as "labels-200".
    """

    method: str
    dataset: str
    draw: int
    scorer: str = ""
    writer: str = ""
    variant: str = "standard"
    split: str = "test"
    test_row_count: int = TEST_ROW_COUNT

    @property
    def label_count(self) -> int:
        """The number of training rows."""
        return int(self.variant.removeprefix("labels-")) if self.variant != "standard" else LABEL_COUNT


@dataclass(frozen=True)
class Cell:
    """A cell's test predictions and costs. A failed row has the prediction -1 (or []) and no confidence.

    The usage counts calls and tokens as if the cache were empty. Its times cover all of the work only if
    ``cache_hits`` is 0. ``estimate`` is the fit's own out-of-fold macro-F1.
    """

    key: CellKey
    version: str
    class_count: int
    targets: list[Target]
    predictions: list[Target]
    confidences: list[float | None]
    fit_usage: dict[str, float]
    predict_usage: dict[str, float]
    estimate: float | None = None
    calibration_error: float | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def compute_f1(self, indices: np.ndarray | slice = slice(None)) -> float:
        """Return the macro-F1 of the test rows at ``indices``, or micro-F1 for a multi-label dataset."""
        if isinstance(self.targets[0], int):
            targets, predictions = np.array([self.targets, self.predictions])[:, indices]
            return metrics.compute_macro_f1(targets, predictions, self.class_count)
        pairs = zip(self.targets, self.predictions, strict=True)
        counts = np.array([(len({*true} & {*guess}), len(true) + len(guess)) for true, guess in pairs])
        overlap_count, total_count = counts[indices].sum(axis=0)
        return float(2 * overlap_count / max(total_count, 1))


def compute_calibration_error(
    targets: list[Target], predictions: list[Target], confidences: list[float | None]
) -> float:
    """Return the expected calibration error. A multi-label row is correct only if all of its labels are."""
    is_correct = [target == prediction for target, prediction in zip(targets, predictions, strict=True)]
    return round(metrics.compute_calibration_error(np.array(confidences, dtype=float), is_correct), 4)


def get_lock(path: Path, key: CellKey | None = None) -> FileLock:
    """Return the interprocess lock of the results file, or of one of its cells."""
    digest = hashlib.sha256(repr((path.resolve(), key)).encode()).hexdigest()
    return FileLock(Path(tempfile.gettempdir(), "prefer-benchmark-locks", digest))


def append_cell(path: Path, cell: Cell) -> None:
    """Append ``cell`` to the results file."""
    line = json.dumps(asdict(cell) | {"key": cell.key._asdict()}, separators=(",", ":"))
    with get_lock(path), path.open("a", encoding="utf-8") as file:
        file.write(line + "\n")


def read_cells(path: Path) -> list[Cell]:
    """Return the cells in the results file. A later line replaces one with the same key and version."""
    with get_lock(path):
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    cells = (Cell(**record | {"key": CellKey(**record["key"])}) for record in map(json.loads, lines))
    return list({(cell.key, cell.version): cell for cell in cells}.values())
