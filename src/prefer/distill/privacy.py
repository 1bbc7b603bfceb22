"""Which n-gram buckets a student may use.

Anyone with a student's file can hash a guess and look it up among the active buckets, and can extend a guess
one character at a time through the overlapping 4-grams. So a bucket needs support from several unrelated
rows, and identifiers give no support at all.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from prefer.classifier.ngrams import hash_ngrams
from prefer.core.task import Row

MIN_SUPPORTING_GROUPS = 3  # Two groups can be one customer's two tickets.

# A lookbehind or a bounded repeat keeps each pattern linear in the length of the text.
_IDENTIFIER_PATTERNS = {
    "credential": r"\b(?:password|passwd|passcode|pwd|pin|secret|token|key)[\"']?\s?[:=]\s{0,3}\S+",
    "email_or_handle": r"(?<![\w.+%'-])[\w.+%'-]*@[\w.-]+",
    "url": r"(?:[a-z]{2,10}://|www\.)\S+",
    "host_name": r"(?<![\w.-])[a-z0-9-]++(?:\.[a-z0-9-]++)*\.(?:com|org|net|edu|gov|io|[a-z]{2,6}(?=/))\b\S*",
    "hardware_or_ipv6_address": r"(?:[0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}",
    "street_address": r"\b\d{1,6}[a-z]?,? (?:[\w.'-]{1,20} ){1,3}"
    r"(?:street|st|road|rd|avenue|ave|lane|drive|boulevard|blvd|court|place|terrace|square)\b",
    "key": r"(?<![a-z0-9_+/=-])(?:(?=[a-z_+/=-]*\d)[a-z0-9_+/=-]{8,}|[a-z_+/=-]{24,})",
    "long_number": r"\+?\d(?:[\s.,:/()_\u2010-\u2015-]{0,3}\d){3,}",
}
_IDENTIFIER = re.compile("|".join(_IDENTIFIER_PATTERNS.values()))
_MASK = " \ue000 "  # A private-use character, so that the words on either side do not form a pair.


def mask_identifiers(text: str) -> str:
    """Normalize ``text`` as ``hash_ngrams`` does, and mask long numbers, addresses, URLs and keys."""
    return _IDENTIFIER.sub(_MASK, unicodedata.normalize("NFKC", text).casefold())


def compute_group_support(rows: Sequence[Row], ngrams: Any, groups: np.ndarray) -> Any:
    """Return a sparse array that is non-zero where a group has a bucket outside its rows' identifiers."""
    from scipy.sparse import csr_array

    masked_ngrams = hash_ngrams([tuple(map(mask_identifiers, row)) for row in rows], ngrams.shape[1])
    membership = csr_array((np.ones(len(rows), np.float32), (groups, np.arange(len(rows)))))
    return membership @ ngrams.multiply(masked_ngrams)


def select_buckets(group_support: Any, max_bucket_count: int) -> np.ndarray:
    """Return the sorted buckets that the most groups support, none with under ``MIN_SUPPORTING_GROUPS``."""
    buckets, group_counts = np.unique(group_support.indices, return_counts=True)
    bucket_count = min(max_bucket_count, np.count_nonzero(group_counts >= MIN_SUPPORTING_GROUPS))
    return np.sort(buckets[np.argsort(-group_counts, kind="stable")[:bucket_count]])
