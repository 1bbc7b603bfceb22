"""Detection of the header row in a grid of cells from a delimited file or a worksheet."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import Any

from prefer.core.errors import InputError
from prefer.core.formatting import format_count, quote_value
from prefer.core.labels import is_numeric, normalize_text
from prefer.tables.column_profile import ColumnProfile, count_words
from prefer.tables.names import is_familiar_header, make_unique_names, split_words
from prefer.tables.survey_headers import detect_survey_header
from prefer.tables.table import (
    SAMPLE_ROW_COUNT,
    Record,
    Table,
    TableSource,
    build_index_columns,
    format_cell,
    is_blank,
    sample_records,
)

MAX_COLUMN_COUNT = 16_384  # Excel's limit
MAX_TITLE_ROW_COUNT = 20  # the leading rows that may hold a title and the header

_PROFILED_ROW_COUNT = 200
_MAX_NAME_WORD_COUNT = 3
_KNOWN_NAME_SCORE = 3.0  # outweighs the lowest score of any other cell
_SENTENCE_ENDINGS = (".", "!", "。")
# A name that is unlikely to be a short text: a generic noun, or an identifier such as Q1 or ticket_body.
_SINGLE_COLUMN_NAME = re.compile(
    r"(?i:(\w+ ){0,2}(text|comments?|feedback|responses?|answers?|verbatims?|description|body|content)"
    r"|(ticket|issue|email|note|request|message|review|tweet|sentence)s?)"
    r"|[A-Za-z]+(_\w+|\d{1,2})|[A-Z]?[a-z]{2,}[A-Z][a-z]+"
)

type NumberedRow = tuple[int, list[Any]]


def build_grid_table(
    name: str,
    file_format: str,
    rows: Iterator[NumberedRow],
    expected_columns: Sequence[str],
    delimiter: str = ",",
) -> Table:
    """Build a table from numbered rows of cells. A blank line is an empty list."""
    rows = dropwhile(lambda row: is_blank(row[1]), rows)
    top_rows = list(islice(rows, SAMPLE_ROW_COUNT))
    texts = [list(map(format_cell, cells)) for _, cells in top_rows]
    if not texts:
        raise InputError(f"{name} is empty. Check that the export finished.")
    if max(map(len, texts)) > MAX_COLUMN_COUNT:
        raise InputError(f"{name} has more than {MAX_COLUMN_COUNT:,} columns. Export fewer columns.")
    width = Counter(len(cells) for cells in texts if any(cells)).most_common(1)[0][0]
    header_index = _find_header_index(texts, width, expected_columns, file_format == "lines")
    source, notes, questions = TableSource(), list[str](), list[str]()
    if header_index is None:
        header = ["text"] if width == 1 else make_unique_names([""] * width)
        if file_format != "lines":
            notes.append(f"{name} has no header, so its first row is data.")
    else:
        header, source.header_row_number = texts[header_index], top_rows[header_index][0]
        survey_row_count, questions = detect_survey_header(texts[header_index:])
        data_index = header_index + 1 + survey_row_count
        source.survey_rows = [cells for _, cells in top_rows[header_index + 1 : data_index]]
        if _are_title_rows(texts[:header_index], header):
            notes += _describe_title_rows(name, texts[:header_index])
            del top_rows[:data_index]
        else:
            notes.append(f"The header of {name} is in row {source.header_row_number}, between data rows.")
            del top_rows[header_index:data_index]
    sample, records = sample_records(name, _build_records(chain(top_rows, rows), len(header), delimiter))
    columns = build_index_columns(make_unique_names(header))
    for column, question in zip(columns, questions, strict=False):
        column.question = question.strip()
    has_header = header_index is not None
    return Table(name, file_format, header, columns, sample, records, notes, "row", has_header, source)


def count_known_names(cells: list[str], expected_columns: Sequence[str]) -> int:
    """Count the cells that are expected or conventional column names."""
    expected_names = {normalize_text(name) for name in expected_columns if name and not name.isdecimal()}
    return sum(normalize_text(cell) in expected_names or is_familiar_header(cell) for cell in cells)


def _describe_title_rows(name: str, rows: list[list[str]]) -> Iterator[str]:
    if titles := [" ".join(cells).strip() for cells in rows if not is_blank(cells)]:
        row_count = format_count(len(titles), "row")
        yield f"Skipped {row_count} above the header of {name}, starting with {quote_value(titles[0])}."


def _build_records(rows: Iterator[NumberedRow], width: int, delimiter: str) -> Iterator[Record]:
    """Yield records of ``width`` cells. Empty rows are kept between data rows and dropped at the end."""
    empty_row_numbers: list[int] = []
    for row_number, cells in rows:
        if not any(cells) and is_blank(cells) and (width > 1 or not cells):
            if cells or width == 1:
                empty_row_numbers.append(row_number)
            continue
        if empty_row_numbers:
            yield from ((number, [""] * width, "") for number in empty_row_numbers)
            empty_row_numbers.clear()
        if len(cells) == width:
            yield row_number, cells, ""
        elif not is_blank(cells[width:]):
            error = (
                f"it has {len(cells)} cells, but the table has {format_count(width, 'column')}. "
                f"Put double quotes around any text that contains {delimiter!r}"
            )
            overflow = delimiter.join(map(format_cell, cells[width - 1 :]))
            yield row_number, [*cells[: width - 1], overflow], error
        elif width == 1 or not is_blank(cells):
            yield row_number, (cells + [""] * width)[:width], ""


def _find_header_index(
    rows: list[list[str]], width: int, expected_columns: Sequence[str], is_plain_text: bool
) -> int | None:
    """Return the index of the row with the highest positive header score, if any."""
    scores: dict[int, float] = {}
    is_single_column = width == 1 or not any(any(cells[1:]) for cells in rows)
    for index, cells in enumerate(rows[:MAX_TITLE_ROW_COUNT]):
        if is_blank(cells) or not _are_title_rows(rows[:index], cells):
            continue
        if len(cells) > 1 and detect_survey_header(rows[index:])[0]:
            return index
        named_columns = _profile_columns(cells, rows[index + 1 : _PROFILED_ROW_COUNT])
        rare_cells = [cell for cell, profile in named_columns if profile.counts[normalize_text(cell)] < 2]
        known_count = count_known_names(rare_cells, expected_columns)
        if width == len(cells) and is_single_column:
            # Most short phrases are data, and a row that is taken for a header gets no label.
            is_name = not is_plain_text and _SINGLE_COLUMN_NAME.fullmatch("".join(cells).strip()) is not None
            scores[index] = _KNOWN_NAME_SCORE * known_count + is_name
        elif known_count or len(named_columns) > 1 or width <= len(cells) <= 2:
            contrast = sum(_score_contrast(cell, profile) for cell, profile in named_columns)
            scores[index] = _KNOWN_NAME_SCORE * known_count + contrast
    if max(scores.values(), default=0) > 0:
        return max(scores, key=scores.__getitem__)
    return _find_displaced_header_index(rows, width, expected_columns)


def _find_displaced_header_index(
    rows: list[list[str]], width: int, expected_columns: Sequence[str]
) -> int | None:
    """Find a header that was sorted or shuffled into the data: a known name, and no cell that fits in."""
    candidate_indices = (
        index
        for index, cells in enumerate(rows)
        if len(cells) == width > 1
        and all(0 < count_words(cell) <= _MAX_NAME_WORD_COUNT and not is_numeric(cell) for cell in cells)
        and count_known_names(cells, expected_columns)
    )
    for index in islice(candidate_indices, MAX_TITLE_ROW_COUNT):
        named_columns = _profile_columns(rows[index], rows[:index] + rows[index + 1 :])
        contrasts = [_score_contrast(cell, profile) for cell, profile in named_columns]
        if min(contrasts) >= 0 and sum(contrast > 0 for contrast in contrasts) > 1:
            return index
    return None


def _profile_columns(header: list[str], rows: list[list[str]]) -> list[tuple[str, ColumnProfile]]:
    """Pair each non-empty cell of ``header`` with the profile of its column in ``rows``."""
    return [
        (name.strip(), ColumnProfile(cells[index] for cells in rows if index < len(cells)))
        for index, name in enumerate(header)
        if name.strip()
    ]


def _are_title_rows(rows_above: list[list[str]], header: list[str]) -> bool:
    """Return whether each row is narrower than ``header`` or separated from it by a blank row."""
    *filled_counts, header_count = (sum(bool(cell.strip()) for cell in row) for row in (*rows_above, header))
    gap_index = max((index for index, count in enumerate(filled_counts) if not count), default=-1)
    if len(header) == 1 and any(filled_counts):
        is_name = is_familiar_header(header[0]) or _SINGLE_COLUMN_NAME.fullmatch(header[0]) is not None
        return is_name and not filled_counts[-1] and sum(filled_counts) <= 3
    return all(count < header_count for count in filled_counts[gap_index + 1 :])


def _score_contrast(cell: str, profile: ColumnProfile) -> float:
    """Score a cell above 0 if it differs from its column as a name would, and below 0 if it fits in."""
    is_long, repeat_count = count_words(cell) > _MAX_NAME_WORD_COUNT, profile.counts[normalize_text(cell)]
    if not profile.values:
        return 0.0 if is_numeric(cell) or is_long else 0.5
    if profile.is_numeric:
        return -1.5 if is_numeric(cell) else 1.5
    if repeat_count >= 2 or (profile.is_categorical and repeat_count):
        return -2.0
    if profile.is_categorical:
        return 1.0
    if _mask_digits(normalize_text(cell)) in {_mask_digits(value) for value in profile.values}:
        return -1.5  # an identifier such as T-1001
    if cell.endswith("?") and sum(value.endswith("?") for value in profile.values) < len(profile.values) / 5:
        return 0.0  # a survey question
    if is_long or cell.endswith((*_SENTENCE_ENDINGS, "?")):
        return -2.0 if is_long and cell.endswith(_SENTENCE_ENDINGS) else -1.0
    lower_quartile = sorted(map(count_words, profile.values))[len(profile.values) // 4]
    return 0.9 if lower_quartile > min(len(split_words(cell)), count_words(cell)) else 0.0


def _mask_digits(text: str) -> str:
    return re.sub(r"\d+", "0", text)
