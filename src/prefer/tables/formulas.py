"""Escaping of CSV cells that a spreadsheet would evaluate as formulas."""

import re

FORMULA_PREFIXES = frozenset([*"=+-@＝＋－＠", *filter(str.isspace, map(chr, range(0x3001)))])
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]")
# Negative numbers, phone numbers and bare signs cannot call a function or reference a cell.
_SIGNED_LITERAL = re.compile(r"\s*(?:[+-][$€£]?[\d\s().,/\-]*(?:\d[eE][+-]?\d+|%|(?:x|ext\.?) ?\d+)?|\++)\s*")
_MAX_LITERAL_LENGTH = 60  # bounds the backtracking of _SIGNED_LITERAL


def is_formula(text: str) -> bool:
    """Return whether a spreadsheet would evaluate ``text`` when it opens a CSV file."""
    if _FORMULA_START.match(text) is None:
        return False
    return len(text) > _MAX_LITERAL_LENGTH or _SIGNED_LITERAL.fullmatch(text) is None


def escape_formula(text: str) -> str:
    """Prefix a formula with an apostrophe, so that it is displayed as text."""
    return "'" + text if is_formula(text) else text


def unescape_formula(text: str) -> str:
    """Invert ``escape_formula``."""
    return text[1:] if text.startswith("'") and is_formula(text[1:]) else text
