"""Format detection: any supported file, or standard input, opened as a ``Table``."""

import io
import sys
import zipfile
import zlib
from collections.abc import Generator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePath
from typing import BinaryIO, cast

from prefer.core.errors import InputError
from prefer.core.formatting import quote_values
from prefer.tables.csv_reader import read_delimited_table
from prefer.tables.excel_reader import read_workbook_table
from prefer.tables.json_reader import JSON_LINES_SUFFIXES, read_json_table
from prefer.tables.table import Table
from prefer.tables.text import HEAD_BYTE_COUNT, TextStream, decode_stream

STANDARD_STREAM = Path("-")
_ZIP_SIGNATURE = b"PK\x03\x04"
_WORKBOOK_SIGNATURES = (_ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")
_PARQUET_SIGNATURE = b"PAR1\x15"
_WORKBOOK_MEMBERS = frozenset(["[Content_Types].xml", "mimetype"])


@contextmanager
def open_table(
    path: Path,
    sheet: str | None = None,
    expected_columns: Sequence[str] = (),
    encoding: str | None = None,
    is_sheet_optional: bool = False,
) -> Generator[Table]:
    """Open a file, or ``-`` for standard input, as a table that is streamed until the ``with`` block ends.

    ``sheet`` is a name or a position from 1; with ``is_sheet_optional``, the workbook need not have it.
    ``expected_columns`` help to identify the header row. By default, ``encoding`` is detected.
    """
    name = "standard input" if path == STANDARD_STREAM else path.name
    with _open_binary(path) as stream:
        head, suffix = stream.read(HEAD_BYTE_COUNT), path.suffix.lower()
        if head.startswith(_ZIP_SIGNATURE):
            stream, suffix = _open_archive(name, _rewind_stream(head, stream), suffix)
            head = stream.read(HEAD_BYTE_COUNT)
        if head.startswith(_WORKBOOK_SIGNATURES):
            stream = _rewind_stream(head, stream)
            table = read_workbook_table(name, stream, sheet, expected_columns, is_sheet_optional)
        elif head.startswith(_PARQUET_SIGNATURE) or suffix == ".parquet":
            from prefer.tables.parquet import read_parquet_table

            table = read_parquet_table(name, _rewind_stream(head, stream))
        else:
            text = decode_stream(name, head, stream, encoding)
            table = _read_text_table(text, suffix, expected_columns)
            if encoding is None and not text.encoding.startswith("utf"):
                note = f"{name} was read as {text.encoding}. --encoding sets another encoding."
                table.notes.insert(0, note)
        table.source.suffix = suffix
        yield table


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """Return the lines of a text file, with their terminators."""
    with _open_binary(path) as stream:
        return list(decode_stream(path.name, stream.read(HEAD_BYTE_COUNT), stream, encoding).iterate_lines())


def _read_text_table(text: TextStream, suffix: str, expected_columns: Sequence[str]) -> Table:
    if text.head.startswith("```"):
        raise InputError(f"{text.name} starts with a code fence (```). Delete its first and last lines.")
    starts_as_json = "".join(text.head[:200].split()).startswith(('{"', '[{"', '["'))
    if suffix in (".json", *JSON_LINES_SUFFIXES) or (starts_as_json and suffix not in (".csv", ".tsv")):
        table = read_json_table(text, suffix)
    else:
        table = read_delimited_table(text, suffix, expected_columns)
    table.source.needs_bom = text.encoding != "utf-8"
    return table


def _open_archive(name: str, stream: BinaryIO, suffix: str) -> tuple[BinaryIO, str]:
    """Return the stream and suffix of a zip archive's only file, or the arguments for a workbook."""
    try:
        archive = zipfile.ZipFile(stream)
        if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
            return _rewind_stream(b"", stream), suffix
        paths = [member.filename for member in archive.infolist() if member.file_size]
        members = [path for path in paths if not PurePath(path).name.startswith(".")]
        if len(members) == 1:
            return cast(BinaryIO, archive.open(members[0])), PurePath(members[0]).suffix.lower()
    except (zipfile.BadZipFile, RuntimeError) as error:
        message = f"{name} cannot be opened as a workbook or a zip archive ({error}). Export it again."
        raise InputError(message) from None
    raise InputError(
        f"{name} is a zip archive of {len(members)} files ({quote_values(members)}), expected 1. "
        "Extract it and pass the files."
    )


@contextmanager
def _open_binary(path: Path) -> Generator[BinaryIO]:
    """Open ``path``, and convert the errors of lazy decoding and decompression to ``InputError``."""
    try:
        context = nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM else path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    try:
        with context as stream:
            yield stream
    except UnicodeDecodeError as error:
        excerpt = bytes(error.object[max(error.start - 30, 0) : error.end + 10])
        raise InputError(
            f"{path} is not valid {error.encoding} near {excerpt!r}. Save it as UTF-8, or pass --encoding."
        ) from None
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is a corrupt zip archive ({error}). Export it again.") from None


def _rewind_stream(head: bytes, stream: BinaryIO) -> BinaryIO:
    if not stream.seekable():
        return io.BytesIO(head + stream.read())
    stream.seek(0)
    return stream
