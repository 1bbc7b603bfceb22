"""CSV, TSV, fastText and plain text, parsed by the ``csv`` module in strict mode."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

from prefer.core.errors import InputError
from prefer.tables.header_detection import MAX_TITLE_ROW_COUNT, build_grid_table, count_known_names
from prefer.tables.table import MAX_CELL_LENGTH, SAMPLE_ROW_COUNT, Table, build_index_columns, sample_records
from prefer.tables.text import HEAD_BYTE_COUNT, TextStream

# Ties go to the earlier delimiter, which is rarer in prose.
_DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_MIN_REGULAR_ROW_FRACTION = 0.8  # of rows of equal width, which identifies a delimiter without a known name
_NO_DELIMITER = "\uffff"  # a noncharacter, so each row has one cell
_EXCEL_DELIMITER_HINT = re.compile(r'"?sep=([^"\r\n])"?\s*')
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")


@dataclass(frozen=True)
class _Dialect:
    """Parameters of ``csv.reader``. The defaults are those of RFC 4180."""

    delimiter: str
    quotechar: str | None = '"'
    escapechar: str | None = None
    skipinitialspace: bool = False

    def parse_rows(self, name: str, lines: Iterable[str]) -> Iterator[list[str]]:
        """Yield rows, and raise ``InputError`` at the first malformed one."""
        reader = csv.reader(lines, strict=True, **vars(self))
        line_number = 1
        try:
            for cells in reader:
                yield [] if len(cells) == 1 and not cells[0].strip(" ") and cells[0] else cells
                line_number = reader.line_num + 1
        except csv.Error as error:
            cause = "a quoted cell is not closed, or text follows its closing quote"
            if "field limit" in str(error):
                cause = f"a cell has over {MAX_CELL_LENGTH:,} characters, or a quote is not closed"
            raise InputError(
                f"{name} line {line_number} cannot be read: {cause}. "
                'Enclose the whole cell in double quotes, and write each quote inside it as "".'
            ) from None

    def parse_sample(self, lines: list[str], is_truncated: bool) -> tuple[list[list[str]], bool]:
        """Return the non-empty rows before the first malformed one, and whether none is malformed."""
        rows: list[list[str]] = []
        remaining_lines = iter([*lines, ""])
        with suppress(InputError):
            rows.extend(filter(None, self.parse_rows("", remaining_lines)))
            return rows, True
        return rows, is_truncated and next(remaining_lines, None) is None  # the sample ends inside a cell


def read_delimited_table(text: TextStream, suffix: str, expected_columns: Sequence[str]) -> Table:
    """Read a text file that is not JSON."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    lines = text.iterate_lines()
    sample_lines = list(islice(lines, SAMPLE_ROW_COUNT))
    if _is_fasttext(sample_lines):
        return _read_fasttext_table(text.name, chain(sample_lines, lines))
    hint = _EXCEL_DELIMITER_HINT.fullmatch(sample_lines[0]) if sample_lines else None
    if hint:
        sample_lines[0] = "\n"
    is_tabular = suffix in (".csv", ".tsv")
    delimiter = hint[1] if hint else _detect_delimiter(sample_lines, is_tabular, expected_columns)
    if delimiter is None and not is_tabular:
        dialect, file_format = _Dialect(_NO_DELIMITER, quotechar=None), "lines"
    else:
        dialect = _detect_file_quoting(delimiter or _NO_DELIMITER, sample_lines, text.head)
        file_format = "tsv" if delimiter == "\t" else "csv"
    rows = enumerate(dialect.parse_rows(text.name, chain(sample_lines, lines)), 1)
    table = build_grid_table(text.name, file_format, rows, expected_columns, delimiter or ",")
    table.source.delimiter = delimiter
    table.source.line_terminator = "\r\n" if sample_lines[-1 if hint else 0].endswith("\r\n") else "\n"
    if delimiter in _DELIMITER_NAMES and delimiter != {".csv": ",", ".tsv": "\t"}.get(suffix):
        table.notes.insert(0, f"{text.name} is separated by {_DELIMITER_NAMES[delimiter]}.")
    return table


def _detect_delimiter(lines: list[str], is_tabular: bool, expected_columns: Sequence[str]) -> str | None:
    """Return the delimiter that yields a table, or None for a single column.

    ``csv.Sniffer`` is unsuitable: it takes letters and apostrophes in prose for delimiters and quotes.
    """
    ranks: dict[str, tuple[bool, int, float]] = {}
    is_truncated = len(lines) >= SAMPLE_ROW_COUNT
    for delimiter in _DELIMITER_NAMES:
        if not any(delimiter in line for line in lines):
            continue
        dialect = _detect_quoting(delimiter, lines, is_truncated)
        rows, is_valid = dialect.parse_sample(lines, is_truncated)
        top_rows = rows[:MAX_TITLE_ROW_COUNT]
        title_count = next((index for index, cells in enumerate(top_rows) if len(cells) > 1), None)
        if title_count is None:
            continue
        regular_count = _count_regular_rows(rows)
        regular_fraction = regular_count / (len(rows) - title_count)
        name_count = max(count_known_names(cells, expected_columns) for cells in top_rows if len(cells) > 1)
        starts_as_table = is_tabular and title_count == 0
        has_header = name_count > dialect.skipinitialspace and (regular_fraction >= 0.5 or starts_as_table)
        has_spaces = sum(len(cells) > 1 and cells[1].startswith(" ") for cells in rows) > len(rows) / 2
        is_prose = (dialect.skipinitialspace or has_spaces) and delimiter != "\t" and not starts_as_table
        starts_with_name = title_count > 0 and count_known_names(rows[0], expected_columns) > 0
        is_single_column = title_count >= regular_count or starts_with_name
        if has_header or not (is_prose or is_single_column or regular_fraction < _MIN_REGULAR_ROW_FRACTION):
            ranks[delimiter] = (is_valid and regular_count == len(rows), name_count, regular_fraction)
    return max(ranks, key=ranks.__getitem__, default=None)


def _detect_file_quoting(delimiter: str, sample_lines: list[str], head: str) -> _Dialect:
    """Detect the quoting from the sample, or from the whole head if the sample has no quoted cell."""
    is_truncated = len(sample_lines) == SAMPLE_ROW_COUNT
    if not is_truncated or '"' not in head or _has_enclosed_cells(delimiter, sample_lines):
        return _detect_quoting(delimiter, sample_lines, is_truncated)
    lines = list(io.StringIO(head, newline=""))
    is_truncated = len(head) >= HEAD_BYTE_COUNT - 1  # a byte-order mark was removed
    return _detect_quoting(delimiter, lines[:-1] if is_truncated else lines, is_truncated)


def _detect_quoting(delimiter: str, lines: list[str], is_truncated: bool) -> _Dialect:
    """Return RFC 4180 quoting, unless the lines violate it and another convention fits them better."""
    standard = _Dialect(delimiter, skipinitialspace=_is_space_padded(delimiter, lines))
    content = "".join(lines)
    single_quoted_count = sum(f"'{delimiter}'" in line and line.startswith("'") for line in lines)
    if single_quoted_count > _MIN_REGULAR_ROW_FRACTION * len(lines) and lines[0].startswith("'"):
        return replace(standard, quotechar="'")
    quoted_cell = rf'(?<![^\r\n{re.escape(delimiter)}]) ?"(?:[^"]++|"")*+(?:"|\Z)'
    has_stray_quotes = '"' in re.sub(quoted_cell, "", content)
    rows, is_valid = standard.parse_sample(lines, is_truncated)
    is_regular = not has_stray_quotes and _count_regular_rows(rows) == len(rows)
    if is_valid and (is_regular or delimiter == _NO_DELIMITER):
        return standard
    candidates = [standard]
    if '\\"' in content:
        candidates.append(replace(standard, escapechar="\\"))
    if f"'{delimiter}" in content or f"{delimiter}'" in content:
        candidates.append(replace(standard, quotechar="'"))
    if (has_stray_quotes or not is_valid) and not _has_enclosed_cells(delimiter, lines):
        candidates.insert(0, replace(standard, quotechar=None))
    return min(candidates, key=lambda dialect: _count_violations(dialect, lines, is_truncated))


def _count_violations(dialect: _Dialect, lines: list[str], is_truncated: bool) -> tuple[bool, int]:
    rows, is_valid = dialect.parse_sample(lines, is_truncated)
    return not is_valid, len(rows) - _count_regular_rows(rows)


def _count_regular_rows(rows: list[list[str]]) -> int:
    """Count the rows of the most common width above 1."""
    return max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)


def _has_enclosed_cells(delimiter: str, lines: list[str]) -> bool:
    """Return whether quotes enclose whole cells in the first line or in over a fifth of the lines."""
    boundary = rf"[^\r\n{re.escape(delimiter)}]"
    enclosed_cell = re.compile(rf'(?<!{boundary})"(?:[^"]++|"")*+"(?!{boundary})')
    matches = [enclosed_cell.search(line) for line in lines]
    if any(match and delimiter in match[0] for match in matches):
        return True
    return bool(matches[0]) or sum(map(bool, matches)) > (1 - _MIN_REGULAR_ROW_FRACTION) * len(lines)


def _is_space_padded(delimiter: str, lines: list[str]) -> bool:
    """Return whether a space follows every delimiter in the lines that have no quotes."""
    content = "\n".join(line.rstrip().rstrip(delimiter) for line in lines if '"' not in line)
    return 0 < content.count(delimiter) == content.count(delimiter + " ")


def _is_fasttext(lines: list[str]) -> bool:
    """Return whether most lines have a ``__label__`` token that is not a CSV cell."""
    matches = [_FASTTEXT_LABEL.search(line) for line in lines if line.strip()]
    label_count = sum(bool(match and not re.search("[,;]", match[1])) for match in matches)
    return label_count > len(matches) / 2 and matches[0] is not None


def _read_fasttext_table(name: str, lines: Iterable[str]) -> Table:
    rows = ((number, _parse_fasttext_line(line), "") for number, line in enumerate(lines, 1) if line.strip())
    header = ["label", "text"]
    return Table(name, "lines", header, build_index_columns(header), *sample_records(name, rows), unit="line")


def _parse_fasttext_line(line: str) -> list[str | list[str]]:
    labels = _FASTTEXT_LABEL.findall(line)
    return [labels if len(labels) > 1 else "".join(labels), _FASTTEXT_LABEL.sub("", line).strip()]
