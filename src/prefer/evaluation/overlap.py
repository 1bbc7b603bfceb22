"""Detection of test rows that were also training rows.

Equal text does not always mean the same row: many respondents write "Did not answer". Such a stock answer is
an independent draw from the test distribution, so it is not leakage.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from statistics import median_low

import numpy as np

from prefer.core.fingerprint import compute_fingerprint
from prefer.core.task import Row

# Lengths are in UTF-8 bytes, which are more comparable between scripts than words or characters.
_MAX_SHORT_LENGTH = 32  # about five words, which two people can write independently
_MAX_STOCK_ANSWER_LENGTH = 120  # one sentence, such as a form's preset option
_MIN_RELATIVE_FREQUENCY = 3  # times the median frequency, so a file with every row twice has no stock answer
_MIN_CHANCE_MATCH_COUNT = 3  # tolerated even where no short test row is repeated


def find_training_rows(rows: Sequence[Row], training_fingerprints: Collection[str]) -> np.ndarray:
    """Return a mask of the ``rows`` that match a training row and are not stock answers."""
    fingerprints = [compute_fingerprint(row) for row in rows]
    lengths = dict(zip(fingerprints, map(_measure_length, rows), strict=True))
    matches = lengths.keys() & training_fingerprints
    if len(matches) < len(lengths):  # otherwise `rows` is the training set, stock answers included
        matches -= _find_stock_answers(matches, Counter(fingerprints), lengths, len(training_fingerprints))
    return np.array([fingerprint in matches for fingerprint in fingerprints], dtype=bool)


def _measure_length(row: Row) -> int:
    return len(" ".join(" ".join(row).split()).encode(errors="replace"))


def _find_stock_answers(
    matches: set[str], frequencies: Counter[str], lengths: dict[str, int], training_row_count: int
) -> set[str]:
    """Return the frequent matches, and also the short ones unless there are more than chance explains."""
    min_frequency = _MIN_RELATIVE_FREQUENCY * median_low(frequencies.values())
    frequent_matches = {
        key
        for key in matches
        if frequencies[key] >= min_frequency and lengths[key] <= _MAX_STOCK_ANSWER_LENGTH
    }
    short_texts = {key for key, length in lengths.items() if length <= _MAX_SHORT_LENGTH}
    short_matches = (matches & short_texts) - frequent_matches
    # Good-Turing: the texts seen r + 1 times estimate the probability of drawing a text seen r times.
    repeat_count = sum(frequencies[key] for key in short_texts if 1 < frequencies[key] <= min_frequency)
    expected_count = training_row_count * repeat_count / frequencies.total()
    if len(short_matches) > _MIN_CHANCE_MATCH_COUNT + 2 * expected_count:
        return frequent_matches
    return frequent_matches | short_matches
