import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefer.models.local.answer_trie import AnswerTrie

EOS = 9


def test_from_spellings_needs_one_step_for_distinct_first_tokens():
    trie = AnswerTrie.from_spellings({(1, 5, 6, EOS): 0, (2, EOS): 1})
    assert trie.prefixes == ((),)
    assert trie.tokens == [1, 2]


def test_compute_logprobs_renormalizes_at_each_node():
    trie = AnswerTrie.from_spellings({(1, EOS): 0, (1, 3, EOS): 1, (2, EOS): 2, (4, EOS): 2})
    assert (trie.prefixes, trie.tokens) == (((), (1,)), [1, 2, 3, 4, EOS])
    weights = [[[6, 3, 100, 1, 100], [100, 100, 1, 100, 2]]]
    assert np.exp(trie.compute_logprobs(np.log(weights))[0]) == pytest.approx([0.4, 0.2, 0.4])


@given(
    st.sets(st.lists(st.integers(0, 3), max_size=4).map(tuple), min_size=1, max_size=30), st.integers(0, 99)
)
def test_compute_logprobs_is_finite_and_normalized(answers, seed):
    trie = AnswerTrie.from_spellings({(*answer, EOS): index for index, answer in enumerate(sorted(answers))})
    logits = np.random.default_rng(seed).normal(0, 300, (2, len(trie.prefixes), len(trie.tokens)))
    logprobs = trie.compute_logprobs(logits)
    assert logprobs.shape == (2, len(answers))
    assert np.isfinite(logprobs).all()
    assert np.exp(logprobs).sum(axis=1) == pytest.approx(1)
