"""Row hashes that identify a training row without storing its text."""

import hashlib

from prefer.core.task import Row


def compute_fingerprint(row: Row) -> str:
    """Return 12 hexadecimal digits that ignore letter case and spacing. Saved classifiers depend on them."""
    cells = "\n".join(" ".join(cell.casefold().split()) for cell in row)
    return hashlib.sha256(cells.encode(errors="surrogatepass")).hexdigest()[:12]
