import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefer.core.errors import ModelError
from prefer.models.local.batching import run_batches, split_batches


@given(st.lists(st.integers(1, 50)), st.integers(1, 80))
def test_split_batches_partitions_keys_within_limit(token_counts, token_limit):
    batches = list(split_batches(dict(enumerate(token_counts)), token_limit))
    assert sorted(key for batch in batches for key in batch) == list(range(len(token_counts)))
    assert all(len(batch) == 1 or sum(token_counts[key] for key in batch) <= token_limit for batch in batches)


def test_run_batches_halves_batch_size_after_memory_error():
    attempts = []

    def run_batch(batch):
        attempts.append(batch)
        if len(batch) > 2:
            raise MemoryError

    run_batches(dict.fromkeys(range(9), 10), 80, run_batch)
    assert [len(batch) for batch in attempts[:2]] == [8, 4]
    assert attempts[2:] == [[0, 1], [2, 3], [4, 5], [6, 7], [8]]


def test_run_batches_names_remedy_when_one_input_does_not_fit():
    def run_batch(batch):
        raise MemoryError

    with pytest.raises(ModelError, match=r"single input of 10 tokens.*--device cpu"):
        run_batches({0: 10, 1: 10}, 80, run_batch)
