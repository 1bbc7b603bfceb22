"""Near-duplicate detection, so that copies of a row stay in one fold and count as one source of a feature.

Rows that are equal after normalization always share a group. Others are compared by their shingles (words and
word pairs). A shingle that occurs in many distinct rows is boilerplate, and cannot link two rows by itself.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count

import numpy as np

from prefer.core.task import Row

# Scripts without spaces, symbols and emoji: each character is a token.
_SINGLE_CHARACTERS = "\u0e00-\u109f\u1780-\u17ff\u2070-\u2bff\u3040-\u9fff\U0001f000-\U0003ffff"
_SEPARATORS = r"\s\x00-/:-@\[-`{-\xbf\u060c-\u061f\u0964\u0965\u2000-\u206f\u3000-\u303f\ufe00-\ufe0f\ufeff"
_TOKEN = re.compile(f"[^{_SEPARATORS}{_SINGLE_CHARACTERS}]+|[{_SINGLE_CHARACTERS}]")
_REPLY_PREFIX = re.compile(r"(?:\s*(?:re|fwd?|aw|wg|sv|tr|rv|отв|回复|答复|转发)\s?(?:\[\d+\])?:)+")
_IDENTIFIER = re.compile(r"\d(?:[ ./:-]?\d){3,}")
_MAX_IDENTIFIERS = 2  # A row with more long numbers is probably about its numbers.
_MIN_CHARACTERS_WITHOUT_IDENTIFIERS = 24  # In a shorter cell, the number is the content.

_MIN_BOILERPLATE_ROWS = 8  # Up to this many similar rows are copies, however small the data set.
_BOILERPLATE_FACTOR = 1.5  # Times the square root of the row count: 11 of 50 rows, 106 of 5,000.
_CANDIDATES_PER_ROW = 3  # Bounds the comparisons, which keeps the time near linear.
_MIN_EDIT_OVERLAP = 0.7  # One changed word in six leaves 8 of 11 shingles.
_MIN_CONTAINMENT = 0.9  # Of a row that another quotes, or extends with a signature.
_MIN_CONTAINED_SHINGLES = 9  # Five words. Shorter phrases recur in unrelated rows.
_MIN_DISTINCTIVE_OVERLAP = 0.5  # Of the shingles that are not boilerplate.
_SHINGLES_PER_EDIT = 3  # A changed word and its two pairs.
_MAX_SIGNATURE_SHINGLES = 20  # Ten words. Scaled down by the number of rows with the shared text.
_MAX_EDITED_FRACTION = 0.04  # Further edits in a long row, scaled in the same way.
_MIN_PASSAGE_SHINGLES = 15  # Eight distinctive words identify a text, whatever boilerplate surrounds it.


def group_near_duplicates(rows: Sequence[Row]) -> np.ndarray:
    """Return a group index for each row, numbered from 0 in order of first appearance.

    A group holds exact copies and near-duplicates: another case, spacing or punctuation, a reply prefix, a
    signature, a quoted copy, or a changed number or word. The result is deterministic.
    """
    token_ids = defaultdict[str, int](count().__next__)
    documents = [tuple(map(token_ids.__getitem__, _tokenize_row(row))) for row in rows]
    distinct_documents = sorted(dict.fromkeys(documents), key=len)
    max_frequency = max(_MIN_BOILERPLATE_ROWS, round(_BOILERPLATE_FACTOR * len(distinct_documents) ** 0.5))
    pairs = _find_similar_pairs(distinct_documents, len(token_ids), max_frequency)
    roots = _merge_pairs(pairs, len(distinct_documents), max_frequency)
    root_by_document = dict(zip(distinct_documents, roots, strict=True))
    group_indices = defaultdict[int, int](count().__next__)
    return np.array([group_indices[root_by_document[document]] for document in documents], dtype=np.intp)


def _tokenize_row(row: Row) -> list[str]:
    """Split a row into normalized tokens, without reply prefixes and order numbers or dates."""
    tokens: list[str] = []
    for cell in row:
        text = unicodedata.normalize("NFKC", cell).casefold()
        if prefix := _REPLY_PREFIX.match(text):
            text = text[prefix.end() :]
        masked_text = _IDENTIFIER.sub("0", text, count=_MAX_IDENTIFIERS)
        if masked_text != text and len("".join(masked_text.split())) >= _MIN_CHARACTERS_WITHOUT_IDENTIFIERS:
            text = masked_text
        tokens += _TOKEN.findall(text) or text.split()
    return tokens


def _find_similar_pairs(
    documents: Sequence[tuple[int, ...]], vocabulary_size: int, max_frequency: int
) -> list[list[int]]:
    """Return pairs of indices of near-duplicate ``documents`` (sorted by length), the most similar first."""
    from scipy.sparse import csr_array

    if len(documents) < 2:
        return []
    shingles, owners = _build_inverted_index(documents, vocabulary_size)
    frequencies = np.bincount(shingles)
    is_candidate_key = frequencies[shingles] <= max_frequency
    shorter, longer = _select_candidates(shingles[is_candidate_key], owners[is_candidate_key], len(documents))
    sizes = np.bincount(owners, minlength=len(documents))
    matrix = csr_array((np.ones(len(owners)), (owners, shingles)))
    shared_matrix = matrix[shorter] * matrix[longer]  # A row for each pair, with a 1 for each shared shingle.
    is_distinctive = frequencies <= max_frequency
    shared, shared_distinctive = shared_matrix.sum(axis=1), shared_matrix @ is_distinctive
    distinctive = (matrix @ is_distinctive)[shorter]
    overlap = shared / np.maximum(sizes[shorter], sizes[longer])
    is_contained = shared >= np.maximum(_MIN_CONTAINMENT * sizes[shorter], _MIN_CONTAINED_SHINGLES)
    is_similar = (overlap >= _MIN_EDIT_OVERLAP) | is_contained
    is_similar &= shared_distinctive >= _MIN_DISTINCTIVE_OVERLAP * distinctive
    is_similar |= shared_distinctive >= np.maximum(_MIN_CONTAINMENT * distinctive, _MIN_PASSAGE_SHINGLES)

    # The more rows contain the shared text, the more it resembles a form that each row fills in differently.
    rarity = shared_matrix @ (is_distinctive / frequencies) / shared_distinctive
    max_added = _MAX_SIGNATURE_SHINGLES + _MAX_EDITED_FRACTION * distinctive
    is_similar &= distinctive - shared_distinctive <= _SHINGLES_PER_EDIT + rarity * max_added
    order = np.argsort(-overlap[is_similar], kind="stable")
    return np.column_stack([shorter, longer])[is_similar][order].tolist()


def _build_inverted_index(
    documents: Sequence[tuple[int, ...]], vocabulary_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct (shingle ID, document index) postings as two arrays, sorted in that order."""
    tokens = np.fromiter(chain.from_iterable(documents), np.int64)
    owners = np.repeat(np.arange(len(documents)), [len(document) for document in documents])
    has_next = owners[:-1] == owners[1:]
    _, pair_ids = np.unique((tokens[:-1] * vocabulary_size + tokens[1:])[has_next], return_inverse=True)
    shingles = np.concatenate([tokens, vocabulary_size + pair_ids])
    keys = np.sort(shingles * len(documents) + np.concatenate([owners, owners[1:][has_next]]))
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(documents))


def _select_candidates(
    shingles: np.ndarray, owners: np.ndarray, document_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (shorter, longer) document indices: for each document, the few that most of its postings name.

    A posting names the shortest document with its shingle, which finds a quoted original, and the preceding
    one, which finds an edited copy of similar length.
    """
    is_first = np.diff(shingles, prepend=-1) > 0
    first_owners = owners[is_first][is_first.cumsum() - 1]
    votes = owners * document_count + np.stack([first_owners, np.roll(owners, 1)])
    keys, vote_counts = np.unique(votes[:, ~is_first], return_counts=True)
    longer, shorter = np.divmod(keys[np.lexsort((-vote_counts, keys // document_count))], document_count)
    is_selected = np.arange(len(longer)) - longer.searchsorted(longer) < _CANDIDATES_PER_ROW
    return shorter[is_selected], longer[is_selected]


def _merge_pairs(pairs: list[list[int]], document_count: int, max_size: int) -> list[int]:
    """Return each document's root after union-find. ``max_size`` bounds a chain of edits."""
    parents, sizes = list(range(document_count)), [1] * document_count

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for pair in pairs:
        first_root, second_root = map(find_root, pair)
        if first_root != second_root and sizes[first_root] + sizes[second_root] <= max_size:
            parents[second_root] = first_root
            sizes[first_root] += sizes[second_root]
    return [find_root(index) for index in range(document_count)]
