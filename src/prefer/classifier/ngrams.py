"""Hashed n-gram features: words, word pairs, and character 4-grams inside words.

A saved student's weights are indexed by these hashes, so any change to them needs a new format version. They
depend only on 32-bit arithmetic, fixed code point ranges, and NFKC normalization and case folding, which
Unicode keeps stable for assigned characters.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from prefer.core.task import Row

MAX_BUCKETS = 1 << 22
_MIN_ACTIVE_FRACTION = 0.05  # Collisions alone put up to 1 in 64 of a row's n-grams into active buckets.
_BLOCK_CHARACTERS = 1 << 15  # Keeps the working arrays in the CPU cache.
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)  # 2**32 divided by the golden ratio.

_LETTER, _SPACE, _SINGLE_CHARACTER_WORD = 0, 1, 2
_SPACES = ((0x00, 0x20), (0x7F, 0xA0), (0x2000, 0x200F), (0x2028, 0x202F), (0xFE00, 0xFE0F), (0xFEFF, 0xFEFF))
_PUNCTUATION = ((0x21, 0x2F), (0x3A, 0x40), (0x5B, 0x60), (0x7B, 0xBF), (0x60C, 0x61F), (0x964, 0x965))
_SYMBOLS = ((0x2010, 0x2BFF), (0x1F000, 0x1FFFF))
_UNSPACED_SCRIPTS = ((0xE00, 0x109F), (0x1780, 0x17FF), (0x2E80, 0x9FFF), (0x20000, 0x3FFFF))


def hash_ngrams(rows: Sequence[Row], bucket_count: int) -> Any:
    """Return a CSR array with one L2-normalized binary vector of ``bucket_count`` columns for each row."""
    from scipy.sparse import csr_array

    block_sizes, block_buckets = [np.zeros(1, np.int64)], [np.zeros(0, np.int32)]
    for block in _split_blocks(rows):
        row_indices, hashes = _compute_hashes(block)
        keys = np.sort(row_indices.astype(np.int64) << 32 | hashes.astype(np.int64) * bucket_count >> 32)
        keys = keys[np.diff(keys, prepend=-1) > 0]
        block_sizes.append(np.diff(keys.searchsorted(np.arange(len(block) + 1) << 32)))
        block_buckets.append(keys.astype(np.int32))
    sizes = np.concatenate(block_sizes)
    values = np.repeat(1 / np.sqrt(np.maximum(sizes, 1), dtype=np.float32), sizes)
    return csr_array((values, np.concatenate(block_buckets), sizes.cumsum()), shape=(len(rows), bucket_count))


def remap_columns(ngrams: Any, columns: np.ndarray, column_count: int) -> Any:
    """Move bucket ``i`` to ``columns[i]``, or drop it if that is -1. Empty rows that keep almost nothing."""
    from scipy.sparse import csr_array

    new_indices, sizes = columns.take(ngrams.indices), np.diff(ngrams.indptr)
    is_active = new_indices >= 0
    active_counts = np.diff(np.append(0, is_active.cumsum())[ngrams.indptr])
    is_readable = active_counts >= _MIN_ACTIVE_FRACTION * sizes
    entries = np.flatnonzero(is_active & np.repeat(is_readable, sizes))
    indptr = np.append(0, (active_counts * is_readable).cumsum())
    return csr_array(
        (ngrams.data.take(entries), new_indices.take(entries), indptr), shape=(len(sizes), column_count)
    )


def _split_blocks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    start = character_count = 0
    for end, row in enumerate(rows, 1):
        for cell in row:
            character_count += len(cell) + 1
        if character_count >= _BLOCK_CHARACTERS or end == len(rows):
            yield rows[start:end]
            start, character_count = end, 0


def _compute_hashes(rows: Sequence[Row]) -> tuple[np.ndarray, np.ndarray]:
    """Return each n-gram's row index and hash. The hash covers the field index."""
    cells = [unicodedata.normalize("NFKC", cell).casefold() for row in rows for cell in row]
    code_points = np.frombuffer(f" {' '.join(cells)}  ".encode("utf-32-le", "surrogatepass"), "<u4")
    cell_indices = np.repeat(np.arange(len(cells), dtype=np.uint32), [len(cell) + 1 for cell in cells])
    categories = _build_category_table().take(code_points)
    is_letter = categories == _LETTER
    letters = code_points * is_letter

    # These slices align each character with the one before it and the two after it.
    previous, current, following, second_following = slice(-3), slice(1, -2), slice(2, -1), slice(3, None)
    context = (letters[previous] * _HASH_MULTIPLIER + letters[following]) * _HASH_MULTIPLIER
    trigrams = _mix_bits(code_points[current] + is_letter[current] * context)
    is_visible = categories[current] != _SPACE

    word_starts = np.flatnonzero(is_visible & ~(is_letter[current] & is_letter[previous]))
    words = np.add.reduceat(trigrams * is_visible, word_starts, dtype=np.uint32)
    word_cells = cell_indices[word_starts]
    previous_words = np.roll(words, 1) * (np.diff(word_cells, prepend=-1) == 0)
    word_pairs = _mix_bits(previous_words + 1) + words
    fourgram_starts = np.flatnonzero(is_letter[current] & is_letter[following])
    fourgrams = trigrams[fourgram_starts] * _HASH_MULTIPLIER + letters[second_following][fourgram_starts]

    hashes = np.concatenate([words, word_pairs, fourgrams])
    ngram_cells = np.concatenate([word_cells, word_cells, cell_indices[fourgram_starts]])
    field_count = len(rows[0])
    row_indices = ngram_cells // field_count  # Several times as fast as divmod.
    return row_indices, _mix_bits(hashes * _HASH_MULTIPLIER + (ngram_cells - row_indices * field_count))


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Apply MurmurHash3's 32-bit finalizer."""
    values = (values ^ values >> 16) * np.uint32(0x85EBCA6B)
    values = (values ^ values >> 13) * np.uint32(0xC2B2AE35)
    return values ^ values >> 16


@cache
def _build_category_table() -> np.ndarray:
    """Map each code point to ``_LETTER``, ``_SPACE`` or ``_SINGLE_CHARACTER_WORD``."""
    categories = np.full(0x110000, _LETTER, np.uint8)
    for first, last in _PUNCTUATION + _SYMBOLS + _UNSPACED_SCRIPTS:
        categories[first : last + 1] = _SINGLE_CHARACTER_WORD
    for first, last in _SPACES:
        categories[first : last + 1] = _SPACE
    return categories
