"""Decoding of a file or a pipe into a stream of text."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import BinaryIO

from prefer.core.errors import InputError
from prefer.tables.table import MAX_CELL_LENGTH

HEAD_BYTE_COUNT = 4 << 20  # The leading bytes from which the format, encoding and quoting are detected.
MAX_LINE_LENGTH = 16 * MAX_CELL_LENGTH


@dataclass
class TextStream:
    """A decoded file. ``head`` has already been read from ``remainder``, for format detection."""

    name: str
    encoding: str
    head: str
    remainder: io.TextIOBase

    def iterate_lines(self) -> Iterator[str]:
        """Yield lines with their terminators. Only CR, LF and CRLF terminate a line."""
        read_line = partial(self.remainder.readline, MAX_LINE_LENGTH)
        for line in chain(io.StringIO(self.head + read_line(), newline=""), iter(read_line, "")):
            if len(line) >= MAX_LINE_LENGTH:
                raise InputError(f"{self.name} has a line of over {MAX_LINE_LENGTH:,} characters. Split it.")
            yield line

    def iterate_blocks(self) -> Iterator[str]:
        """Yield the text in blocks of bounded size."""
        return chain([self.head], iter(partial(self.remainder.read, MAX_CELL_LENGTH), ""))


def decode_stream(name: str, head: bytes, remainder: BinaryIO, encoding: str | None) -> TextStream:
    """Decode a stream whose first bytes, ``head``, have been read. Detect ``encoding`` if it is None."""
    encoding = encoding or _detect_encoding(name, head)
    try:
        stream = io.TextIOWrapper(io.BufferedReader(_PrefixedStream(head, remainder)), encoding, newline="")
    except LookupError:
        raise InputError(
            f"--encoding must name a text encoding, got {encoding!r}. Examples: utf-8, cp1252, gb18030."
        ) from None
    return TextStream(name, encoding, stream.read(HEAD_BYTE_COUNT).removeprefix("\ufeff"), stream)


def _detect_encoding(name: str, head: bytes) -> str:
    import chardet

    encoding = chardet.detect(
        head, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=HEAD_BYTE_COUNT, compat_names=False
    )["encoding"]
    if encoding is None:
        raise InputError(
            f"{name} is not a text file. Export it as CSV, Excel, JSON or Parquet, or pass --encoding."
        )
    return "utf-8" if encoding == "ascii" else encoding  # only the head is known to be ASCII


class _PrefixedStream(io.RawIOBase):
    """``head`` followed by ``remainder``, because a pipe cannot be rewound."""

    def __init__(self, head: bytes, remainder: BinaryIO) -> None:
        self._head, self._remainder = io.BytesIO(head), remainder

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._head.read(len(buffer)) or self._remainder.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
