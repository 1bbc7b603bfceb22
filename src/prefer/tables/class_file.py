"""The class file of ``--labels``: a list of classes with optional descriptions, as text or as a table."""

import csv
import re
from itertools import compress
from pathlib import Path

from prefer.core.errors import InputError
from prefer.core.formatting import quote_value
from prefer.core.labels import is_numeric, normalize_label, normalize_text, validate_labels
from prefer.tables import names
from prefer.tables.column_profile import count_words
from prefer.tables.reader import open_table, read_lines
from prefer.tables.table import format_cell

type _Entry = tuple[str, str]

# Words in the header of the column of class names, in order of precedence.
_NAME_HEADERS = (
    names.LABEL_NAMES | names.parse_words("theme topic intent tag team type thema"),
    names.parse_words("code"),
    names.parse_words("name title value"),
)
_DESCRIPTION_HEADERS = names.parse_words(
    "definition definitions description descriptions meaning explanation criteria "
    "beschreibung definición descripción définition"
)
_TABLE_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".json", ".jsonl")
_BULLET = re.compile(r"^(?:[-*•]|\d+[.)])\s+(?=\S)")
_SEPARATORS = tuple(map(re.compile, (r"\t", r":(?:\s|$)|：", r"\s[-–—=]\s", r":(?=\S*\s)")))
_MAX_NAME_WORD_COUNT = 6
_MAX_HEADER_WORD_COUNT = 2


def read_classes(path: Path | str, encoding: str | None = None) -> dict[str, str]:
    """Return each class, in the file's order, with its description or an empty string.

    ``path`` is a text file with one class per line or paragraph, or a table with one class per row.
    """
    path = Path(path)
    lines = None if path.suffix.lower() in _TABLE_SUFFIXES else read_lines(path, encoding)
    if lines is None or _is_delimited(lines, path.suffix.lower()):
        entries = _read_table_entries(path, encoding)
    else:
        has_header = path.suffix.lower() == ".csv" and bool(lines) and _is_header([lines[0]])
        entries = _parse_text_entries(lines[has_header:])
    validate_labels([], [name for name, _ in entries])
    classes: dict[str, str] = {}
    for name, description in entries:
        if not name or normalize_label(name) in map(normalize_label, classes):
            cause = "is listed twice" if name else "has no class before its description"
            entry = quote_value(name or description)
            raise InputError(f"In {path.name}, {entry} {cause}. List each class once.")
        classes[name] = " ".join(description.split())
    if len(classes) < 2:
        raise InputError(
            f"{path.name} lists fewer than two classes. Write one per line, such as 'billing: invoices'."
        )
    return classes


def _is_header(cells: list[str]) -> bool:
    """Return whether a row names the columns of a codebook, rather than defining a class."""
    if len(cells) == 1:
        return normalize_text(cells[0]) in ("label", "labels", "class", "classes", "category", "name")
    short_cells = [cell for cell in cells if 0 < count_words(cell) <= _MAX_HEADER_WORD_COUNT]
    if any(names.contains_word(cell, _DESCRIPTION_HEADERS) for cell in short_cells):
        return True
    return short_cells == cells and sum(_rank_name_header(cell) < len(_NAME_HEADERS) for cell in cells) > 1


def _rank_name_header(cell: str) -> int:
    ranks = (rank for rank, vocabulary in enumerate(_NAME_HEADERS) if names.contains_word(cell, vocabulary))
    return next(ranks, len(_NAME_HEADERS))


def _is_delimited(lines: list[str], suffix: str) -> bool:
    """Return whether a text file is a table: it has a header, or it is a CSV file of several columns."""
    for delimiter in ",;\t":
        try:
            rows = [row for row in csv.reader(lines, delimiter=delimiter) if any(row)]
        except csv.Error:
            continue
        table_rows = [row for row in rows if len(row) > 1 and not parse_class_line(row[0])[1]]
        if rows and rows[0] in table_rows[:1] and _is_header(rows[0]):
            return True
        if suffix in (".csv", ".tsv") and len(table_rows) > len(rows) / 2:
            return True
    return False


def _read_table_entries(path: Path, encoding: str | None) -> list[_Entry]:
    with open_table(path, None, sorted(_DESCRIPTION_HEADERS), encoding) as table:
        records = table.load_records()
    header = [column.name for column in table.columns]
    rows = [[format_cell(column.read(cells)).strip() for column in table.columns] for _, cells, _ in records]
    rows = [row for row in rows if any(row)]
    if table.format == "json" and len(rows) == 1:  # One object that maps each class to its description.
        return list(zip(header, rows[0], strict=True))
    if records and isinstance(records[0][1], list):
        # Header detection expects long columns, so decide again whether the first row is a class.
        rows = [[cell.strip() for cell in table.header], *rows] if table.has_header else rows
        if _is_header([cell for cell in rows[0] if cell]):
            header, *rows = rows
        elif table.has_header and records[0][0] > 2:
            raise InputError(
                f"The header of {path.name} is ambiguous. Start it with the row: label, description."
            )
        else:
            header = [""] * len(header)
    is_filled = list(map(any, zip(*rows, strict=True)))
    header, *rows = (list(compress(row, is_filled)) for row in (header, *rows))
    return _combine_columns(header, rows) if len(header) > 1 else [parse_class_line(row[0]) for row in rows]


def _combine_columns(header: list[str], rows: list[list[str]]) -> list[_Entry]:
    """Select the column of class names, and join the other text columns into the description."""
    is_definition = [names.contains_word(name, _DESCRIPTION_HEADERS) for name in header]
    indices = sorted(range(len(header)), key=lambda index: not is_definition[index])
    name_index = min(indices, key=lambda index: (is_definition[index], _rank_name_header(header[index])))
    prefixes = {
        index: "" if is_definition[index] or not header[index] or len(header) == 2 else f"{header[index]}: "
        for index in indices
        if index != name_index and not all(is_numeric(row[index]) for row in rows)
    }
    descriptions = (
        " ".join(prefixes[index] + row[index] for index in prefixes if row[index]) for row in rows
    )
    return [(row[name_index], description) for row, description in zip(rows, descriptions, strict=True)]


def _parse_text_entries(lines: list[str]) -> list[_Entry]:
    """Group the lines into one block per class, and split each block into a name and a description."""
    text = "\n".join(line.rstrip() for line in lines if not line.lstrip().startswith(("# ", "```")))
    sections = re.split(r"^#{2,} ", text, flags=re.MULTILINE)[1:]
    paragraphs = [part.strip().split("\n") for part in re.split(r"\n{2,}", text) if part.strip()]
    start_with_names = not any(_is_prose(paragraph[0]) for paragraph in paragraphs)
    if len(sections) > 1:
        blocks = [section.split("\n") for section in sections]
    elif len(paragraphs) > 1 and start_with_names and any(map(_is_prose, text.split("\n"))):
        blocks = paragraphs
    else:
        blocks = []
        for line in filter(None, text.split("\n")):
            if not blocks or not _is_continuation(line, blocks[-1]):
                blocks.append([])
            blocks[-1].append(line)
    has_bullets = all(_BULLET.match(block[0].strip()) for block in blocks)
    entries = []
    for first_line, *other_lines in blocks:
        heading = _BULLET.sub("", first_line.strip()) if has_bullets else first_line
        name, description = parse_class_line(heading.strip())
        entries.append((name, " ".join([description, *other_lines])))
    return entries


def _is_continuation(line: str, block: list[str]) -> bool:
    """Continue a class if ``line`` is indented or prose, and both if the class has no description yet."""
    is_indented = _measure_indent(line) >= _measure_indent(block[0]) + 2
    has_description = len(block) > 1 or block[0].endswith(":") or bool(parse_class_line(block[0].strip())[1])
    return is_indented + _is_prose(line) + has_description >= 2


def _measure_indent(line: str) -> int:
    return len(line.expandtabs()) - len(line.expandtabs().lstrip())


def _is_prose(line: str) -> bool:
    """Return whether a line reads as part of a definition, rather than starting with a class name."""
    name, description = parse_class_line(line.strip())
    is_clause = not description and name.endswith((".", ",", ";", "。"))
    return is_clause or count_words(name) > _MAX_NAME_WORD_COUNT


def parse_class_line(line: str) -> tuple[str, str]:
    """Split a class name from its description. ``LOC:city`` is one name, unless a phrase follows."""
    splits = (parts for separator in _SEPARATORS if len(parts := separator.split(line, 1)) == 2)
    name, description = (part.strip() for part in next(splits, [line, ""]))
    match = re.fullmatch(r"""(["'`]|\*\*)(.+)\1""", name)
    return match[2] if match else name, description
