"""Parquet input and output."""

import json
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest
from support.table_files import ROWS, extend_file, read_cells, write_file

from prefer.tables import parquet, read_examples
from prefer.tables.writer import write_table

CLASS_LABEL = {"names": ["billing", "delivery"], "_type": "ClassLabel"}


def test_read_parquet_table_keeps_the_type_of_labels(tmp_path):
    columns = {"text": [text for text, _ in ROWS], "label": [0, 1, 0, 1, None, 1]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    assert read_examples([tmp_path / "a.parquet"]).labels == [0, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("feature", "values", "expected"),
    [
        (CLASS_LABEL, [1, -1, 0], ["delivery", None, "billing"]),
        ({"feature": CLASS_LABEL, "_type": "List"}, [[0, 1], []], [["billing", "delivery"], []]),
        ([CLASS_LABEL], [[1]], [["delivery"]]),
        ({"dtype": "int64", "_type": "Value"}, [1, -1], [1, -1]),
    ],
)
def test_read_parquet_table_decodes_class_labels(tmp_path, feature, values, expected):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    pyarrow.parquet.write_table(pyarrow.table({"label": values}, metadata=metadata), tmp_path / "a.parquet")
    assert read_cells(tmp_path / "a.parquet") == [(value,) for value in expected]


def test_write_parquet_passes_columns_and_metadata_through(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROW_COUNT", 4)
    instants = pyarrow.array(range(10**18 + 1, 10**18 + 7), pyarrow.timestamp("ns", "UTC"))
    columns = {
        "text": [text for text, _ in ROWS],
        "instant": instants,
        "nested": pyarrow.StructArray.from_arrays([instants], ["at"]),
        "price": [Decimal("1.10")] * 6,
        "team": pyarrow.array([label for _, label in ROWS]).dictionary_encode(),
    }
    source = pyarrow.table(columns, metadata={"owner": "support"})
    pyarrow.parquet.write_table(source, tmp_path / "a.parquet", row_group_size=5)
    assert (
        read_cells(tmp_path / "a.parquet")[0][1:3] == ("2001-09-09 01:46:40.000000001Z",) * 2
    )  # no pandas type
    output = pyarrow.parquet.read_table(
        extend_file(tmp_path / "a.parquet", tmp_path / "b.parquet", ["a", "b"])
    )
    assert output.select(source.column_names).to_pylist() == source.to_pylist()
    assert output.schema.types[:5] == source.schema.types
    assert output.schema.metadata == {b"owner": b"support"}
    assert output["prediction"].to_pylist() == [["a", "b"]] * 6
    assert output["number"].to_pylist() == [1, 2, 3, 4, 5, 6]


def test_write_parquet_infers_a_type_that_fits_every_value(tmp_path):
    write_table(tmp_path / "a.parquet", ["n", "x", "mixed"], [[1, None, 7], [None, 0.5, "007"]])
    columns = pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pydict()
    assert columns == {"n": [1, None], "x": [None, 0.5], "mixed": ["7", "007"]}


def test_write_parquet_stores_an_inexact_json_number_as_text(tmp_path):
    path = write_file(tmp_path / "a.jsonl", '{"short": 1.10, "long": 98765432109876543.21}\n')
    (row,) = pyarrow.parquet.read_table(extend_file(path, tmp_path / "b.parquet")).to_pylist()
    assert (row["short"], row["long"]) == (1.1, "98765432109876543.21")


@pytest.mark.parametrize(
    ("values", "expected"),
    [([[1, 2], [], None], [[1, 2], [], None]), ([["a"], []], [["a"], []]), ([[1], ["a"]], ["[1]", '["a"]'])],
)
def test_write_table_keeps_the_item_type_of_lists(tmp_path, values, expected):
    write_table(tmp_path / "a.parquet", ["prediction"], [[value] for value in values])
    assert pyarrow.parquet.read_table(tmp_path / "a.parquet")["prediction"].to_pylist() == expected
