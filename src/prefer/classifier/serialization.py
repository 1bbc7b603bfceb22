"""The saved format: one JSON file of plain data with a version and a checksum. See docs/format.md."""

import json
from pathlib import Path
from typing import Any

from prefer.classifier.ensemble import Classifier
from prefer.classifier.schema import decode_classifier, encode_value
from prefer.core.atomic_write import hash_json, write_atomically
from prefer.core.errors import InputError

FORMAT = "prefer-classifier"
VERSION = 2
MAX_FILE_BYTES = 1 << 30


def save_classifier(classifier: Classifier, path: Path) -> None:
    """Write ``classifier`` to ``path`` atomically."""
    body = encode_value(classifier)
    document = {"format": FORMAT, "version": VERSION, "sha256": hash_json(body), "classifier": body}
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", encoding="ascii")


def load_classifier(path: Path) -> Classifier:
    """Read and validate a classifier of any released format version."""
    document = _read_document(path)
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path} was saved in format {version} by a newer prefer, and this one reads formats up to "
            f"{VERSION}. Upgrade prefer to open it."
        )
    try:
        if version not in range(1, VERSION + 1):
            raise ValueError(f"version is {version!r}, expected 1 to {VERSION}")
        checksum = hash_json(document["classifier"])
        if checksum != document["sha256"]:
            raise ValueError(f"sha256 mismatch (expected {document['sha256']!s:.64}, got {checksum})")
        return decode_classifier(document["classifier"])
    except (ValueError, KeyError, TypeError, IndexError, RecursionError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"Cannot load {path}, which is damaged or was edited: {cause}. Restore the file or refit."
        ) from None


def compute_checksum(classifier: Classifier) -> str:
    """Return the SHA-256 of the classifier's serialized form, as hexadecimal."""
    return hash_json(encode_value(classifier))


def _read_document(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} exceeds the classifier limit of 1 GiB. Pass a file from `prefer fit`.")
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot read the classifier {path}: {error.strerror}. Pass a file that `prefer fit` wrote."
        ) from None
    except ValueError, RecursionError:
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f"{path} is not a classifier, or is damaged. Pass a file that `prefer fit` wrote, "
            "before the other arguments."
        )
    return document
