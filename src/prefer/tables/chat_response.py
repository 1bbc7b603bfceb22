"""Extraction of tables from a chat assistant's response: CSV, TSV, Markdown and JSON among prose."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from prefer.core.labels import normalize_text
from prefer.tables.names import make_unique_names
from prefer.tables.table import Record, Table, build_index_columns

_DELIMITERS = "\t,;|"
_MAX_HEADER_CELL_WORD_COUNT = 5
_MALFORMED = "is malformed or truncated"
_JSON_OBJECT_START = re.compile(r'\{\s*+"[^"\n]*+"\s*+:\s*+(?!\[\s*\{)')  # not a wrapper of objects
_MARKDOWN_RULE = re.compile(r"[\s|:]*-[\s|:-]*")


@dataclass
class _Block:
    """A table that is being collected. A JSON table has no ``delimiter``."""

    header: list[str]
    delimiter: str = ""
    records: list[Record] = field(default_factory=list)

    def build_table(self, name: str) -> Table:
        header = make_unique_names([cell.strip(" *`") for cell in self.header])
        columns = build_index_columns(header)
        sample = [record for record in self.records if not record[2]]
        file_format = "csv" if self.delimiter else "json"
        return Table(name, file_format, header, columns, sample, iter(self.records), unit="line")


def extract_tables(
    name: str, text: str, label_headers: Collection[str], is_label: Callable[[str], bool]
) -> tuple[list[Table], list[int]]:
    """Return the tables in ``text``, and the numbers of the lines of prose around them.

    A table starts at a row with one of the normalized ``label_headers``, or with a cell that ``is_label``.
    A malformed row is a record with an error.
    """
    json_block, text = _extract_json_objects(re.sub(r"\r\n?", "\n", text), label_headers)
    lines, prose_line_numbers = text.split("\n"), []
    blocks: list[_Block] = []
    index, follows_row = 0, False
    while index < len(lines):
        line, line_count = lines[index].strip(), 1
        if not re.search(r"\w", line) or line.startswith(("```", "~~~")):
            follows_row = follows_row and bool(_MARKDOWN_RULE.fullmatch(line))
        elif block := _parse_header(lines, index, label_headers, is_label):
            blocks.append(block)
            follows_row = True
        else:
            current_delimiter = blocks[-1].delimiter if blocks else ""
            block = _parse_labeled_row(lines, index, current_delimiter + _DELIMITERS, is_label)
            if block and block.delimiter != current_delimiter:
                blocks.append(block)
            follows_row = bool(blocks) and (follows_row or block is not None or line[0] in '"|')
            if follows_row:
                cells, line_count = _parse_row(lines, index, blocks[-1].delimiter)
                error = "" if len(cells) == len(blocks[-1].header) else _MALFORMED
                blocks[-1].records.append((index + 1, list(cells), error))
            else:
                prose_line_numbers.append(index + 1)
        index += line_count
    return [block.build_table(name) for block in (json_block, *blocks) if block.records], prose_line_numbers


def _parse_header(
    lines: list[str], index: int, label_headers: Collection[str], is_label: Callable[[str], bool]
) -> _Block | None:
    for delimiter in _DELIMITERS:
        cells, _ = _parse_row(lines, index, delimiter)
        has_label_header = any(normalize_text(cell.strip(" *`")) in label_headers for cell in cells)
        are_short = all(len(cell.split()) <= _MAX_HEADER_CELL_WORD_COUNT for cell in cells)
        if len(cells) > 1 and has_label_header and are_short and not any(map(is_label, cells)):
            return _Block(cells, delimiter)
    return None


def _parse_labeled_row(
    lines: list[str], index: int, delimiters: str, is_label: Callable[[str], bool]
) -> _Block | None:
    """Return an empty block without a header, shaped like the row at ``index``, if that row has a label."""
    for delimiter in delimiters:
        cells, _ = _parse_row(lines, index, delimiter)
        if len(cells) > 1 and any(map(is_label, cells)):
            return _Block([""] * len(cells), delimiter)
    return None


def _parse_row(lines: list[str], index: int, delimiter: str) -> tuple[list[str], int]:
    """Return the cells of the row at ``index``, or none if it is malformed, and its number of lines."""
    line = lines[index].strip()
    if delimiter == "|":
        cells = [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)]
        return cells if cells[0] else [] if cells[-1] else cells[1:-1], 1
    remaining_lines = (lines[position].rstrip(" ") + "\n" for position in range(index, len(lines)))
    reader = csv.reader(remaining_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return [], 1


def _extract_json_objects(text: str, label_headers: Collection[str]) -> tuple[_Block, str]:
    """Return the JSON objects that have a label, and ``text`` without them but with its line numbers."""
    objects, remainder, position, line_number = [], [], 0, 1
    for start, end, item in _scan_json_objects(text, label_headers):
        line_number += text.count("\n", position, start)
        objects.append((line_number, item))
        line_number += (line_count := text.count("\n", start, end))
        remainder += [text[position:start], "\n" * line_count]
        position = end
    header = list(dict.fromkeys(key for _, item in objects for key in item))
    records: list[Record] = [
        (number, [item.get(key) for key in header], "" if item else _MALFORMED) for number, item in objects
    ]
    return _Block(header, records=records), "".join(remainder) + text[position:]


def _scan_json_objects(
    text: str, label_headers: Collection[str]
) -> Iterator[tuple[int, int, dict[str, object]]]:
    """Yield the span and value of each object. A malformed object is empty. JSON in a cell is skipped."""
    decoder, end = json.JSONDecoder(strict=False), 0
    for match in _JSON_OBJECT_START.finditer(text):
        start = match.start()
        line_prefix = text[text.rfind("\n", 0, start) + 1 : start + 1].lstrip()
        if start < end or line_prefix[0] not in "[{},":
            continue
        try:
            item, item_end = decoder.raw_decode(text, start)
        except ValueError, RecursionError:
            yield start, start, {}
            continue
        if any(normalize_text(key) in label_headers for key in item):
            yield start, (end := item_end), item
