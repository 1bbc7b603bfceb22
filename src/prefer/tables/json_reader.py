"""JSON and JSON Lines, parsed by the ``json`` module.

``ijson`` is not used because it rejects the ``NaN`` that Python writes and respells number literals.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any
from uuid import uuid4

from prefer.core.errors import InputError
from prefer.core.formatting import quote_value, quote_values
from prefer.tables.table import Column, NumberLiteral, Record, Table, TableSource, encode_json, sample_records
from prefer.tables.text import MAX_LINE_LENGTH, TextStream

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
MAX_NESTING_DEPTH = 32  # Keeps the functions that process a row below Python's recursion limit.

_SEPARATOR = re.compile(r"[\s,]*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")

type KeyPath = tuple[str, ...]


def _parse_float(literal: str) -> float | NumberLiteral:
    value = float(literal)
    return value if repr(value) == literal else NumberLiteral(literal)


_DECODER = json.JSONDecoder(strict=False, parse_float=_parse_float)


def read_json_table(text: TextStream, suffix: str) -> Table:
    """Read JSON Lines or a top-level array as a stream, or a top-level object as a whole."""
    first_line, _, other_lines = text.head.lstrip().replace("\r", "\n").partition("\n")
    first_line, file_format, source = first_line.strip(), "json", TableSource()
    is_line_delimited = suffix in JSON_LINES_SUFFIXES or (first_line.endswith("}") and other_lines.strip())
    if first_line.startswith("["):
        records = _build_records(_parse_array_items(text))
    elif is_line_delimited and first_line != "{":
        file_format, records = "jsonl", _parse_lines(text)
    else:
        items = _parse_documents(text)
        if len(items) == 1 and isinstance(items[0], dict):
            items, source = _extract_rows(text.name, items[0])
        records = _build_records(items)
    sample, records = sample_records(text.name, records)
    if not sample:
        raise InputError(f"{text.name} has no rows. Check that the export finished.")
    header = list(dict.fromkeys(key for _, cells, _ in sample for key in cells))
    columns = build_leaf_columns(sample)
    unit = "line" if file_format == "jsonl" else "item"
    return Table(text.name, file_format, header, columns, sample, records, unit=unit, source=source)


def build_leaf_columns(records: list[Record]) -> list[Column]:
    """Build a column for each key path whose value is not an object, in order of appearance."""
    paths = dict.fromkeys(path for _, cells, _ in records for path in _iterate_leaf_paths(cells))
    return list(map(build_path_column, paths))


def build_path_column(path: KeyPath) -> Column:
    """Build the column that reads the value at a path of keys and list indices."""
    return Column(".".join(path), partial(_get_nested_value, path))


def _iterate_leaf_paths(value: Any, parent_path: KeyPath = ()) -> Iterator[KeyPath]:
    for key, child in value.items():
        if isinstance(child, dict) and child:
            yield from _iterate_leaf_paths(child, (*parent_path, key))
        else:
            yield (*parent_path, key)


def _get_nested_value(path: KeyPath, value: Any) -> Any:
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return None
    return value


def _build_records(items: Iterable[Any]) -> Iterator[Record]:
    return ((number, _convert_to_object(item), "") for number, item in enumerate(items, 1))


def _convert_to_object(item: Any) -> dict[str, Any]:
    """Treat an array as a row without a header, and a scalar as a text."""
    if isinstance(item, list):
        return {f"column_{number}": cell for number, cell in enumerate(item, 1)}
    return item if isinstance(item, dict) else {"text": item}


def _skip_separator(content: str, offset: int) -> int:
    match = _SEPARATOR.match(content, offset)
    return match.end() if match else offset


def _parse_lines(text: TextStream) -> Iterator[Record]:
    for line_number, line in enumerate(map(str.strip, text.iterate_lines()), 1):
        if not line:
            continue
        try:
            value, end = _parse_value(text.name, line, 0)
            if not _SEPARATOR.fullmatch(line, end):
                raise json.JSONDecodeError("Extra data", line, end)
        except json.JSONDecodeError as error:
            yield line_number, {"unreadable": line}, f"it is not valid JSON ({error.msg})"
        else:
            yield line_number, _convert_to_object(value), ""


def _parse_array_items(text: TextStream) -> Iterator[Any]:
    """Yield the items of a top-level array, holding one block of the file in memory."""
    blocks = text.iterate_blocks()
    buffer, offset, item_number = next(blocks).lstrip()[1:], 0, 1
    while not buffer.startswith("]", offset := _skip_separator(buffer, offset)):
        try:
            item, end = _parse_value(text.name, buffer, offset)
            if end == len(buffer):
                raise json.JSONDecodeError("Unterminated array", buffer, offset)
        except json.JSONDecodeError as error:
            if len(buffer) - offset >= MAX_LINE_LENGTH or not (block := next(blocks, "")):
                excerpt = quote_value(buffer[error.pos : error.pos + 30])
                raise InputError(
                    f"{text.name} is not valid JSON at item {item_number}: {error.msg}, near {excerpt}. "
                    "Correct the item."
                ) from None
            buffer, offset = buffer[offset:] + block, 0
        else:
            yield item
            offset, item_number = end, item_number + 1
    if buffer[offset + 1 :].strip() or any(block.strip() for block in blocks):
        raise InputError(f"{text.name} has data after its top-level array. Write each row as one object.")


def _parse_documents(text: TextStream) -> list[Any]:
    content, offset, documents = "".join(text.iterate_blocks()).strip(), 0, []
    while offset < len(content):
        try:
            document, end = _parse_value(text.name, content, offset)
        except json.JSONDecodeError as error:
            raise InputError(f"{text.name} is not valid JSON: {error}. Correct that line.") from None
        documents.append(document)
        offset = _skip_separator(content, end)
    return documents


def _extract_rows(name: str, document: dict[str, Any]) -> tuple[list[Any], TableSource]:
    """Find the rows of a top-level object: an array under some key, a pandas layout, or a single row."""
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
        rows = [dict(zip(map(str, names), row, strict=False)) for row in data]
        return rows, TableSource(is_reshaped=True)
    values = {path: _get_nested_value(path, document) for path in _iterate_leaf_paths(document)}
    arrays = {path: value for path, value in values.items() if isinstance(value, list) and value}
    paths = [path for path, rows in arrays.items() if isinstance(rows[0], dict)]
    top_level_keys = [path[0] for path in paths if len(path) == 1]
    if len(top_level_keys) > 1:
        keys = quote_values(top_level_keys)
        raise InputError(f"{name} has several arrays of rows ({keys}). Save one as a separate file.")
    if not top_level_keys and len(paths) != 1:
        return _reshape_object(document), TableSource(is_reshaped=True)
    path, placeholder = min(paths, key=len), uuid4().hex
    _get_nested_value(path[:-1], document)[path[-1]] = placeholder
    prefix, _, suffix = encode_json(document).partition(f'"{placeholder}"')
    return arrays[path], TableSource(json_envelope=(prefix, suffix))


def _reshape_object(document: dict[str, Any]) -> list[Any]:
    values = list(document.values())
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in values[0]):
            return [{name: cells.get(key) for name, cells in document.items()} for key in values[0]]
        return [{"id": key, **row} for key, row in document.items()]
    return [document]


def _parse_value(name: str, content: str, start: int) -> tuple[Any, int]:
    """Return the value at ``start`` and its end offset. A lone surrogate is replaced by "?"."""
    try:
        value, end = _DECODER.raw_decode(content, start)
        bracket_count = content.count("{", start, end) + content.count("[", start, end)
        if bracket_count > MAX_NESTING_DEPTH and _exceeds_depth(value, MAX_NESTING_DEPTH):
            raise RecursionError
    except RecursionError:
        message = f"{name} is nested more than {MAX_NESTING_DEPTH} levels deep. Export flatter rows."
        raise InputError(message) from None
    except json.JSONDecodeError:
        raise
    except ValueError, ArithmeticError:
        raise InputError(f"{name} has a number with too many digits. Put it in quotes.") from None
    if _SURROGATE_ESCAPE.search(content, start, end):
        value = _DECODER.decode(encode_json(value).encode(errors="replace").decode())
    return value, end


def _exceeds_depth(value: Any, max_depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return max_depth == 0 or any(_exceeds_depth(child, max_depth - 1) for child in children)
