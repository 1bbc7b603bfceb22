"""Small labelled tables for the tests of column and label selection."""

import json

from prefer.tables import write_table

TEXTS = [f"Please look into my {noun} soon" for noun in ("card", "box", "fee", "van", *"ABCD")]
OTHER_TEXTS = [f"It is about order number {number}" for number in range(8)]
LABELS = ["billing", "delivery"] * 4


def write_columns(path, /, **columns):
    """Write equally long columns in the format of ``path``, and return ``path``."""
    write_table(path, list(columns), list(zip(*columns.values(), strict=True)))
    return path


def write_json_lines(path, objects):
    """Write one JSON object per line, and return ``path``."""
    path.write_text("".join(json.dumps(item) + "\n" for item in objects))
    return path
