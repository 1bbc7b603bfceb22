import json
import tracemalloc
from collections import Counter

import openpyxl
import pytest

from prefer import InputError
from prefer.core.task import Task
from prefer.review import ReviewCandidate, write_sample_sheet
from prefer.review.sheets import write_review_sheet


def write_numbered_rows(cli, row_count):
    rows = [[f"This is the text of ticket {index}"] for index in range(row_count)]
    return cli.write_csv("input.csv", ["text"], rows)


def test_write_sample_sheet_is_uniform_in_every_sheet_position(cli):
    path = write_numbered_rows(cli, 5)
    samples = [write_sample_sheet(path, "sheet.csv", 2, random_state=seed).source_rows for seed in range(200)]
    for row_numbers in zip(*samples, strict=True):
        counts = Counter(row_numbers)
        assert set(counts) == {2, 3, 4, 5, 6}
        assert all(22 <= count <= 58 for count in counts.values())  # 40 ± 3.2 standard deviations


def test_write_sample_sheet_extends_a_smaller_sample(cli):
    path = write_numbered_rows(cli, 100)
    samples = [write_sample_sheet(path, "sheet.csv", row_count).source_rows for row_count in (1, 10, 100)]
    assert samples[0] == samples[1][:1] and samples[1] == samples[2][:10]
    assert sorted(samples[2]) == list(range(2, 102)) != samples[2]


def test_write_sample_sheet_keeps_duplicates_and_excludes_empty_rows(cli):
    path = cli.write_csv("input.csv", ["id", "text"], enumerate(["No comment at all"] * 4 + [" "]))
    result = write_sample_sheet(path, "sheet.csv", text=["text"])
    assert (sorted(result.source_rows), result.population_size) == ([2, 3, 4, 5], 4)
    assert "Excluded 1 row with no readable text." in result.notes


def test_write_sample_sheet_memory_does_not_grow_with_the_input(cli):
    peak_byte_counts = []
    for row_count in (5000, 20_000):  # 5 and 20 MB, both more than the reader's buffer
        path = cli.write_text("input.csv", "text\n" + f"{'word ' * 200}\n" * row_count)
        tracemalloc.start()
        write_sample_sheet(path, "sheet.csv", encoding="utf-8")
        peak_byte_counts.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_byte_counts[1] < peak_byte_counts[0] + 2e6


def test_write_sample_sheet_keeps_nested_json_values(cli):
    records = [
        {"site": "north", "data": {"body": f"The text of ticket {index}", "month": index}}
        for index in range(3)
    ]
    path = cli.write_text("input.jsonl", "\n".join(map(json.dumps, records)))
    write_sample_sheet(path, "sheet.csv", text=["data.body"])
    rows = cli.read_csv("sheet.csv")
    assert list(rows[0]) == ["data.body", "label", "site", "data.month", "source_row", "population_size"]
    assert all(row["data.body"].endswith(row["data.month"]) for row in rows)


@pytest.mark.parametrize(("arguments", "name"), [({"n": 0}, "n"), ({"random_state": None}, "random_state")])
def test_write_sample_sheet_rejects_invalid_arguments(cli, arguments, name):
    with pytest.raises(InputError, match=f"{name} must be an integer"):
        write_sample_sheet(write_numbered_rows(cli, 3), "sheet.csv", **arguments)


def test_write_review_sheet_joins_several_suggestions_and_has_no_drop_down(cli):
    task = Task("Which teams?", ("text",), ("billing", "shipping"), ("", ""), is_multi_label=True)
    candidate = ReviewCandidate(1, ("late and overcharged",), ["billing", "shipping"], 0.5)
    write_review_sheet(cli.directory / "sheet.xlsx", task, [candidate], row_numbers=[2, 7])
    worksheet = openpyxl.load_workbook("sheet.xlsx").active
    assert [cell.value for cell in worksheet[2]] == [
        "late and overcharged",
        None,
        "billing; shipping",
        0.5,
        7,
    ]
    assert not worksheet.data_validations.dataValidation
