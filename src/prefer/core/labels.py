"""Label normalization, label validation and the mapping from labels to class indices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median
from typing import TYPE_CHECKING, Self

from prefer.core.errors import InputError
from prefer.core.formatting import quote_value, quote_values
from prefer.core.task import Label

if TYPE_CHECKING:
    import numpy as np

MAX_CLASS_COUNT = 200
MAX_LABEL_LENGTH = 200
UNKNOWN_INDEX = -1

# Labels repeat, so a column whose values are mostly distinct holds something else.
_MIN_FREE_TEXT_LENGTH = 80
_MIN_DISTINCT_MEASUREMENTS = 20
_MIN_DISTINCT_IDENTIFIERS = 10
_IDENTIFIER_DISTINCT_FRACTION = 0.9

_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
_INTEGRAL_DECIMAL = re.compile(r"(-?\d+)\.0+")
_NUMERIC = re.compile(r"[-+(€$£#]?\s?\d[\d\s.,:/%+\-)]*(?:[eET][-+\d:.]+Z?)?")


def normalize_text(text: str) -> str:
    """Remove differences in whitespace, letter case, Unicode form and invisible characters."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_INVISIBLE_CHARACTERS).split())


def normalize_label(label: object) -> str:
    """Return the key common to all spellings of a label. ``1.0`` equals ``1``, but ``007`` is not ``7``."""
    text = normalize_text(str(label))
    return match[1] if (match := _INTEGRAL_DECIMAL.fullmatch(text)) else text


def is_numeric(text: str) -> bool:
    """Return whether ``text`` is a number, an amount, a date or a time."""
    return _NUMERIC.fullmatch(text.strip()) is not None


class LabelEncoder:
    """Map labels to their indices in ``classes``."""

    def __init__(self, classes: Iterable[Label]) -> None:
        self.classes = tuple(classes)
        self._exact_indices = {label: index for index, label in enumerate(self.classes)}
        keys = [normalize_label(label) for label in self.classes]
        key_counts = Counter(keys)
        self._normalized_indices = {key: index for index, key in enumerate(keys) if key_counts[key] == 1}

    @classmethod
    def from_labels(cls, labels: Sequence[Label], declared_classes: Iterable[Label] = ()) -> Self:
        """Validate training labels, and sort ``declared_classes`` or else the distinct labels."""
        declared = dict.fromkeys(declared_classes)
        if declared and (undeclared := [label for label in labels if label not in declared]):
            raise InputError(
                f"The training label {undeclared[0]!r} is not in the list of classes "
                f"({quote_values(declared, 20)}). Add it to the list, or correct the rows."
            )
        validate_labels(labels, list(declared))
        classes = sorted(declared or set(labels), key=lambda label: (isinstance(label, str), label))
        if len(classes) < 2:
            cause = f"Every row has the label {classes[0]!r}" if classes else "There are no labelled rows"
            raise InputError(
                f"{cause}, and a classifier needs more than one class. Label rows of another class."
            )
        text, count = Counter(map(str, classes)).most_common(1)[0]
        if count > 1:
            raise InputError(f"Two labels differ only in type: {text} and {text!r}. Use one type for all.")
        return cls(classes)

    def find_index(self, label: Label) -> int | None:
        """Return the index of the class equal to ``label``, else of the only one with its normalized form."""
        index = self._exact_indices.get(label)
        return self._normalized_indices.get(normalize_label(label)) if index is None else index

    def encode_labels(self, labels: Iterable[Label]) -> np.ndarray:
        """Return the class index of each label, with ``UNKNOWN_INDEX`` where no class matches."""
        import numpy as np

        indices = map(self.find_index, labels)
        return np.array([UNKNOWN_INDEX if index is None else index for index in indices], dtype=np.int64)


def validate_labels(labels: Sequence[Label], declared_classes: Sequence[Label] = ()) -> None:
    """Reject too many classes, and undeclared labels that are free text, identifiers or measurements."""
    declared = set(declared_classes)
    distinct = list(dict.fromkeys(str(label) for label in labels if label not in declared))
    distinct_fraction = len(distinct) / max(len(labels), 1)
    is_mostly_distinct = distinct_fraction > 0.5
    longest = max(distinct, key=len, default="")
    if len(longest) > MAX_LABEL_LENGTH or (
        is_mostly_distinct and median(map(len, distinct)) > _MIN_FREE_TEXT_LENGTH
    ):
        raise InputError(
            f"The labels look like free text, such as {quote_value(longest)}. A label names a class in at "
            f"most {MAX_LABEL_LENGTH} characters. Check which column holds the labels (--label)."
        )
    are_measurements = (
        is_mostly_distinct
        and len(distinct) >= _MIN_DISTINCT_MEASUREMENTS
        and all(is_numeric(label) and not label.isdecimal() for label in distinct)
    )
    if are_measurements or (
        len(distinct) >= _MIN_DISTINCT_IDENTIFIERS and distinct_fraction > _IDENTIFIER_DISTINCT_FRACTION
    ):
        raise InputError(
            f"The labels look like ids, measurements or free text: {len(labels):,} rows have "
            f"{len(distinct):,} distinct values, such as {quote_values(distinct[:3])}. Check which column "
            "holds the labels (--label). If these are the classes, list them with --labels."
        )
    if (class_count := len(distinct) + len(declared)) > MAX_CLASS_COUNT:
        raise InputError(
            f"There are {class_count:,} classes, and the limit is {MAX_CLASS_COUNT}. "
            "Merge the rare classes, or classify into broader classes first."
        )
