"""The files that ``prefer demo --examples`` writes."""

import csv
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from prefer import tables
from prefer.core.atomic_write import check_output_path, write_atomically
from prefer.review.sheets import LABEL_COLUMN, write_sample_sheet

EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "example"
_COPIED_FILES = ("new.csv", "test.csv", "train.csv", "teams.txt")
_WORKBOOK_COLUMNS = ("month", "site", "ticket")
_WORKBOOK_MONTHS = {"tickets.xlsx": ("2026-01", "2026-02", "2026-03"), "april.xlsx": ("2026-04",)}
# The input, -n and --seed of each ``prefer sample`` command in the tutorial.
_FILLED_SHEETS = {
    "filled/train.xlsx": ("tickets.xlsx", 40, 0),
    "filled/check.xlsx": ("tickets.xlsx", 60, 1),
    "filled/april-train.xlsx": ("april.xlsx", 15, 0),
    "filled/april-check.xlsx": ("april.xlsx", 40, 1),
}


def write_example_files(output_directory: Path, overwrite: bool) -> list[Path]:
    """Write every example file and return the paths. If any would replace a user's file, write none."""
    paths = {name: output_directory / name for name in (*_COPIED_FILES, *_WORKBOOK_MONTHS, *_FILLED_SHEETS)}
    for name, path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        inputs = [EXAMPLE_DIRECTORY / name] if name in _COPIED_FILES else []
        check_output_path(path, inputs, kind="example", overwrite=overwrite)
    for name in _COPIED_FILES:
        with write_atomically(paths[name], kind="example") as temporary_path:
            shutil.copyfile(EXAMPLE_DIRECTORY / name, temporary_path)
    with (EXAMPLE_DIRECTORY / "tickets.csv").open(newline="", encoding="utf-8") as file:
        tickets = list(csv.DictReader(file))
    for name, months in _WORKBOOK_MONTHS.items():
        rows = [[row[column] for column in _WORKBOOK_COLUMNS] for row in tickets if row["month"] in months]
        tables.write_table(paths[name], _WORKBOOK_COLUMNS, rows, kind="example")
    teams = {row["ticket"]: row["team"] for row in tickets}
    for name, (input_name, row_count, seed) in _FILLED_SHEETS.items():
        _write_filled_sheet(paths[input_name], paths[name], row_count, seed, teams)
    return list(paths.values())


def _write_filled_sheet(
    input_path: Path, output_path: Path, row_count: int, seed: int, teams: dict[str, str]
) -> None:
    with TemporaryDirectory() as directory:
        sample = write_sample_sheet(input_path, Path(directory, "sheet.jsonl"), row_count, random_state=seed)
        rows = [json.loads(line) for line in sample.path.read_text(encoding="utf-8").splitlines()]
    filled_rows = [list((row | {LABEL_COLUMN: teams[row["ticket"]]}).values()) for row in rows]
    tables.write_table(output_path, list(rows[0]), filled_rows, kind="example")
