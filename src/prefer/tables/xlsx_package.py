"""Access to the XML parts of an .xlsx package, for edits that must leave everything else unchanged."""

import posixpath
import re
import shutil
from collections.abc import Mapping
from typing import BinaryIO
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

WORKBOOK_PART = "xl/workbook.xml"
FILLED_CELL = re.compile(rb'(<(?:\w+:)?c\b[^>]*?\sr=["\'])([A-Z]+)(\d+)(?=[^>]*(?<!/)>\s*<(?!/))')
"""The start of a cell that has content, up to the column letters and the row number of its reference."""


def find_sheet_parts(package: ZipFile) -> dict[str, str]:
    """Map each sheet's name to the path of its XML part."""
    targets = read_relationships(package, WORKBOOK_PART)
    return {
        sheet.get("name", ""): targets[value]
        for sheet in ElementTree.fromstring(package.read(WORKBOOK_PART)).iterfind(".//{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id") and value in targets
    }


def read_relationships(package: ZipFile, part: str) -> dict[str, str]:
    """Map the relationship ids of ``part`` to paths in the package."""
    directory, file_name = posixpath.split(part)
    relationships_part = f"{directory}/_rels/{file_name}.rels"
    if relationships_part not in package.namelist():
        return {}
    return {
        item.get("Id", ""): posixpath.normpath(posixpath.join(directory, item.get("Target", ""))).lstrip("/")
        for item in ElementTree.fromstring(package.read(relationships_part))
    }


def copy_package(package: ZipFile, stream: BinaryIO, replaced_parts: Mapping[str, bytes]) -> None:
    """Write ``package`` to ``stream`` with new content for ``replaced_parts``."""
    with ZipFile(stream, "w") as output:
        for member in package.infolist():
            copy = ZipInfo(member.filename, member.date_time)
            copy.compress_type, copy.file_size = ZIP_DEFLATED, member.file_size
            if member.filename in replaced_parts:
                output.writestr(copy, replaced_parts[member.filename])
            else:
                with package.open(member) as source, output.open(copy, "w") as destination:
                    shutil.copyfileobj(source, destination)


def parse_column_letters(letters: bytes) -> int:
    """Convert column letters to a 0-based index: ``AA`` is 26."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def format_column_letters(index: int) -> bytes:
    """Invert ``parse_column_letters``."""
    return (format_column_letters(index // 26 - 1) if index >= 26 else b"") + bytes([ord("A") + index % 26])
