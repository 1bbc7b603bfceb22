"""A file of any supported format, represented as columns and a stream of records."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from functools import cache
from itertools import chain, islice
from operator import itemgetter
from typing import Any, BinaryIO

from prefer.core.errors import InputError
from prefer.core.labels import normalize_text

MAX_CELL_LENGTH = 1_000_000  # Bounds the memory that an unclosed quote can consume.
SAMPLE_ROW_COUNT = 1000  # The leading rows from which the dialect, the header and the columns are detected.

type Cells = list[Any] | dict[str, Any]  # One value per column, or a JSON object.
type Record = tuple[int, Cells, str]  # The 1-based row number, the cells, and the parse error or "".


class NumberLiteral(Decimal):
    """A JSON number that ``float`` would round or respell, such as ``1.10`` or ``1e400``."""

    def __init__(self, literal: str) -> None:
        self._literal = literal

    def __str__(self) -> str:
        return self._literal


@dataclass(eq=False)
class Column:
    """A named accessor for one cell of each row, or for a value nested in a cell.

    ``question`` is the question text of a survey export. ``class_names`` are the names of a Hugging Face
    ``ClassLabel`` in index order; ``read`` then returns names, not indices.
    """

    name: str
    read: Callable[[Any], Any]
    question: str = ""
    class_names: tuple[str, ...] = ()

    def get_values(self, records: list[Record]) -> list[Any]:
        """Return this column's value in each record."""
        return [self.read(cells) for _, cells, _ in records]


@dataclass
class TableSource:
    """Properties of the input file that the writer needs to reproduce it."""

    suffix: str = ""
    delimiter: str | None = None
    line_terminator: str = "\n"
    needs_bom: bool = False  # The file probably came from Excel, which reads UTF-8 only after a BOM.
    header_row_number: int | None = None
    survey_rows: list[list[Any]] = field(default_factory=list)  # The header rows after the first.
    json_envelope: tuple[str, str] | None = None  # The text before and after the array of rows.
    is_reshaped: bool = False  # The rows were built from a JSON object that holds no array of rows.
    workbook_stream: BinaryIO | None = None
    sheet_name: str | None = None
    parquet_file: Any = None


@dataclass
class Table:
    """An open input file. ``records`` can be iterated once, and ``sample`` holds the first valid ones."""

    name: str
    format: str
    header: list[str]
    columns: list[Column]
    sample: list[Record]
    records: Iterator[Record]
    notes: list[str] = field(default_factory=list)
    unit: str = "row"  # What a record's number counts: row, line or item.
    has_header: bool = True
    source: TableSource = field(default_factory=TableSource)

    def format_row_location(self, row_number: int) -> str:
        """Return a location such as ``train.csv row 5``."""
        return f"{self.name} {self.unit} {row_number}"

    def load_records(self) -> list[Record]:
        """Return all records, or raise ``InputError`` at the first unreadable one."""
        records = list(self.records)
        for row_number, _, error in records:
            if error:
                raise InputError(f"{self.format_row_location(row_number)} cannot be read: {error}.")
        return records

    @property
    def is_labeling_sheet(self) -> bool:
        """Whether this package wrote the file for a person to label."""
        names = set(map(normalize_text, self.header))
        return "source_row" in names and not names.isdisjoint(("label", "suggestion"))


def build_index_columns(names: Iterable[str]) -> list[Column]:
    """Build the columns of records whose cells are lists."""
    return [Column(name.strip(), itemgetter(index)) for index, name in enumerate(names)]


def sample_records(name: str, records: Iterator[Record]) -> tuple[list[Record], Iterator[Record]]:
    """Return the first valid records and an iterator over all records. Raise if none is valid."""
    leading_records = list(islice(records, SAMPLE_ROW_COUNT))
    valid_records = [record for record in leading_records if not record[2]]
    if leading_records and not valid_records:
        row_number, _, error = leading_records[0]
        raise InputError(f"{name} cannot be read. At row {row_number}, {error}.")
    return valid_records, chain(leading_records, records)


def format_cell(value: Any) -> str:
    """Convert a cell to text. ``None`` and NaN become the empty string."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, dict | list):
        return encode_json(value)
    if isinstance(value, date | time):
        return value.isoformat().replace("T", " ")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def encode_json(value: Any) -> str:
    """Serialize ``value`` as JSON, with exact decimals and with ``null`` for NaN and infinity."""
    return _get_json_encoder().encode(value)


@cache
def _get_json_encoder() -> Any:
    """Use simplejson, because ``json`` cannot write a ``Decimal`` as a number."""
    import simplejson  # type: ignore[import-untyped, unused-ignore]

    return simplejson.JSONEncoder(ensure_ascii=False, encoding=None, ignore_nan=True, default=format_cell)


def is_blank(cells: Cells) -> bool:
    """Return whether every cell is empty or whitespace."""
    values = cells.values() if isinstance(cells, dict) else cells
    return not any(format_cell(value).strip() for value in values)
