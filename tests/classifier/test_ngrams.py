import hashlib
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefer.classifier import ngrams
from prefer.classifier.features import HashedNgrams
from prefer.classifier.ngrams import MAX_BUCKETS, hash_ngrams
from prefer.core.results import Status

CELLS = st.text(st.characters() | st.sampled_from("ab ,\0\n猫\udc00ßΣ\u0301"), max_size=20)


def compute_buckets(*cells):
    return hash_ngrams([cells], MAX_BUCKETS).indices.tolist()


def test_hash_ngrams_matches_format_1():
    assert compute_buckets("A cat") == [702906, 909147, 1485062, 3008245, 3425294, 3837834]
    mixed_script_buckets = compute_buckets("Straße, naïve ﬁsh: 007!", "مرحبا، мир 東京です สวัสดี नमस्ते। 👍")
    assert hashlib.sha256(repr(mixed_script_buckets).encode()).hexdigest()[:16] == "3b0a68ab1ff6eef2"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=8), st.sampled_from([1, 30, 1 << 15]))
def test_hash_ngrams_is_independent_of_the_batch(rows, block_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ngrams, "_BLOCK_CHARACTERS", block_size)
        matrix = hash_ngrams(rows, 1000).toarray()
    assert matrix.shape == (len(rows), 1000)
    for row, vector in zip(rows, matrix, strict=True):
        assert np.array_equal(vector, hash_ngrams([row], 1000).toarray()[0])
        assert not vector.any() or np.linalg.norm(vector) == pytest.approx(1)


def test_hash_ngrams_ignores_case_spacing_and_unicode_form():
    assert compute_buckets("  CAFE\u0301\tＯＫ\n") == compute_buckets("café ok")


def test_hash_ngrams_encodes_word_order_in_pairs():
    first, second = set(compute_buckets("dog bites man")), set(compute_buckets("man bites dog"))
    assert len(first - second) == len(second - first) == 3  # the pairs


def test_hash_ngrams_separates_fields():
    assert not set(compute_buckets("refund", "")) & set(compute_buckets("", "refund"))
    assert set(compute_buckets("late", "refund")) == set(compute_buckets("late", "")) | set(
        compute_buckets("", "refund")
    )


@pytest.mark.parametrize(
    ("part", "whole"), [("退款", "我想要退款谢谢"), ("книга", "книгами"), ("late", "so,late!")]
)
def test_hash_ngrams_matches_a_word_in_any_script(part, whole):
    assert len(set(compute_buckets(part)) & set(compute_buckets(whole))) >= 3


def test_hash_ngrams_bounds_working_memory():
    rows = [("again and " * 500,)] * 1000
    hash_ngrams(rows[:1], 1024)
    tracemalloc.start()
    hash_ngrams(rows, 1024)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5e6  # the size of the text


@pytest.mark.parametrize(("is_standalone", "status"), [(True, Status.UNREADABLE), (False, Status.OK)])
def test_extract_features_empties_a_row_with_few_active_buckets(is_standalone, status):
    extractor = HashedNgrams(MAX_BUCKETS, np.array(compute_buckets("refund ?"), np.float32), is_standalone)
    rows = [("refund ?",), ("Почему мой заказ до сих пор не пришёл?",), ("my refund",)]
    features = extractor.extract_features(("text",), rows, None)
    assert features.statuses == [Status.OK, status, Status.OK]
    assert np.diff(features.values.indptr).tolist() == [extractor.feature_count, 0, 6]


@pytest.mark.parametrize(
    ("bucket_count", "active_buckets"), [(1 << 40, [1.0]), (8, [8.0]), (8, [-1.0]), (8, [[1.0]])]
)
def test_validate_rejects_buckets_out_of_range(bucket_count, active_buckets):
    with pytest.raises(ValueError, match="bucket"):
        HashedNgrams(bucket_count, np.array(active_buckets)).validate_structure()
