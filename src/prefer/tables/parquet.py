"""Parquet files, read and written one batch at a time. Import it lazily, as pyarrow is slow to load."""

import json
import pickle
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from itertools import batched, chain
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet

from prefer.core.errors import InputError
from prefer.tables.json_reader import build_leaf_columns, build_path_column
from prefer.tables.table import Column, NumberLiteral, Record, Table, TableSource, format_cell, sample_records

_BATCH_ROW_COUNT = 16_384
_MAX_EXACT_FLOAT_INTEGER = 2**53


def read_parquet_table(name: str, stream: BinaryIO) -> Table:
    """Read a Parquet file. Hugging Face ``ClassLabel`` columns yield class names."""
    with _convert_read_errors(name):
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    schema = file.schema_arrow
    sample, records = sample_records(name, _read_records(name, file))
    columns = build_leaf_columns(sample) or [build_path_column((key,)) for key in schema.names]
    columns = [_decode_class_labels(column, schema.metadata) for column in columns]
    source = TableSource(parquet_file=file)
    return Table(name, "parquet", schema.names, columns, sample, records, source=source)


@contextmanager
def _convert_read_errors(name: str) -> Generator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{name} cannot be read as Parquet ({error}). Export it again.") from None


def _read_records(name: str, file: Any) -> Iterator[Record]:
    with _convert_read_errors(name):
        batches = file.iter_batches(_BATCH_ROW_COUNT, use_threads=False)
        for row_number, cells in enumerate(chain.from_iterable(map(_convert_batch, batches)), 1):
            yield row_number, cells, ""


def _convert_batch(batch: Any) -> list[dict[str, Any]]:
    schema = pyarrow.schema([field.with_type(_replace_nanoseconds(field.type)) for field in batch.schema])
    return (batch if schema.types == batch.schema.types else batch.cast(schema)).to_pylist()


def _replace_nanoseconds(data_type: Any) -> Any:
    """Replace nanosecond types with strings, because ``datetime`` has only microseconds."""
    if getattr(data_type, "unit", None) == "ns":
        return pyarrow.string()
    if pyarrow.types.is_struct(data_type):
        return pyarrow.struct([field.with_type(_replace_nanoseconds(field.type)) for field in data_type])
    if pyarrow.types.is_list(data_type) or pyarrow.types.is_large_list(data_type):
        item_type = _replace_nanoseconds(data_type.value_type)
        return data_type if item_type == data_type.value_type else pyarrow.large_list(item_type)
    return data_type


def _decode_class_labels(column: Column, metadata: dict[bytes, bytes] | None) -> Column:
    """Map a ``ClassLabel`` column's indices to names. A negative index means no label."""
    try:
        feature = json.loads((metadata or {})[b"huggingface"])["info"]["features"][column.name]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        class_names = tuple(map(str, feature["names"]))
    except LookupError, ValueError, TypeError, AttributeError:
        return column

    def decode_value(value: Any) -> Any:
        if isinstance(value, list):
            return [name for name in map(decode_value, value) if name is not None]
        if type(value) is not int or value >= len(class_names):
            return value
        return class_names[value] if value >= 0 else None

    return Column(column.name, lambda cells: decode_value(column.read(cells)), class_names=class_names)


def write_parquet(
    stream: BinaryIO, names: list[str], rows: Iterable[Sequence[Any]], source_file: Any = None
) -> None:
    """Write ``rows`` as the columns ``names``, after the unchanged columns of ``source_file``, if any.

    A column's type depends on all of its values, so the rows are first spooled to a temporary file.
    """
    value_types: list[set[type]] = [set() for _ in names]
    batch_count = 0
    with tempfile.TemporaryFile() as spool:
        for batch in batched(rows, _BATCH_ROW_COUNT, strict=False):
            columns = list(zip(*batch, strict=True))
            for types, values in zip(value_types, columns, strict=True):
                types.update(_get_value_type(value) for value in values if value is not None and value != "")
            pickle.dump(columns, spool)
            batch_count += 1
        spool.seek(0)
        arrow_types = list(map(_choose_arrow_type, value_types))
        schema = source_file.schema_arrow if source_file else pyarrow.schema([])
        for name, arrow_type in zip(names, arrow_types, strict=True):
            schema = schema.append(pyarrow.field(name, arrow_type))
        source_batches = source_file.iter_batches(_BATCH_ROW_COUNT) if source_file else None
        pending: Any = source_file.schema_arrow.empty_table() if source_file else None
        with pyarrow.parquet.ParquetWriter(stream, schema) as writer:
            for _ in range(batch_count):
                arrays = list(map(_build_array, pickle.load(spool), arrow_types, strict=True))
                if source_batches is not None:
                    row_count = len(arrays[0])
                    while len(pending) < row_count:  # source batches may end at row group boundaries
                        pending = pyarrow.concat_tables([pending, pyarrow.table(next(source_batches))])
                    arrays, pending = [*pending[:row_count].columns, *arrays], pending[row_count:]
                writer.write_table(pyarrow.table(arrays, schema=schema))


def _get_value_type(value: Any) -> type:
    """Return the type of ``value``, or ``str`` if a typed column would not hold it exactly."""
    if isinstance(value, NumberLiteral):
        return float if Decimal(repr(float(value))) == value else str
    if isinstance(value, list):
        if not value:
            return list
        if all(isinstance(item, str) for item in value):
            return list[str]
        return list[int] if all(_get_value_type(item) is int for item in value) else str
    return str if type(value) is int and abs(value) > _MAX_EXACT_FLOAT_INTEGER else type(value)


def _choose_arrow_type(value_types: set[type]) -> Any:
    candidates: list[tuple[set[type], Any]] = [
        ({bool}, pyarrow.bool_()),
        ({int}, pyarrow.int64()),
        ({int, float}, pyarrow.float64()),
        ({date}, pyarrow.date32()),
        ({datetime}, pyarrow.timestamp("us")),
        ({list, list[str]}, pyarrow.list_(pyarrow.string())),
        ({list, list[int]}, pyarrow.list_(pyarrow.int64())),
    ]
    matches = (arrow_type for types, arrow_type in candidates if value_types and value_types <= types)
    return next(matches, pyarrow.string())


def _build_array(values: Sequence[Any], arrow_type: Any) -> Any:
    if arrow_type == pyarrow.string():
        return pyarrow.array([None if value is None else format_cell(value) for value in values], arrow_type)
    numbers = (float(value) if isinstance(value, NumberLiteral) else value for value in values)
    return pyarrow.array([None if value == "" else value for value in numbers], arrow_type)
