import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.remote import parse_confidences

from prefer.models.remote.logprobs import compute_answer_masses, normalize_masses
from prefer.models.remote.providers import SampledToken

LABELS = st.lists(
    st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6),
    min_size=2,
    max_size=5,
    unique=True,
)


def compute_masses(answers, *entries):
    """Each entry is a token, its probability and its alternatives."""
    tokens = [
        SampledToken(
            token.encode(), probability, {key.encode(): value for key, value in alternatives.items()}
        )
        for token, probability, alternatives in entries
    ]
    return compute_answer_masses("".join(token for token, *_ in entries), tokens, answers)


def test_compute_answer_masses_sums_spellings():
    values = compute_masses(["yes", "no"], ("Yes", 0.5, {" yes": 0.2, "No": 0.2, "Maybe": 0.1}))
    assert values == pytest.approx([0.7, 0.2])


def test_compute_answer_masses_handles_a_token_spanning_key_and_value():
    tokens = [('{"answer":', 0.9, {"no": 0.1}), (' "yes', 0.6, {' "no': 0.3, ' "': 0.1}), ('"}', 1.0, {})]
    assert compute_masses(["yes", "no"], *tokens) == pytest.approx([0.6, 0.3])


def test_compute_answer_masses_ignores_a_shared_first_token():
    tokens = [("card", 0.9, {"Card": 0.1}), (" lost", 0.75, {" stolen": 0.25})]
    values = compute_masses(["card lost", "card stolen"], *tokens)
    assert values / values.sum() == pytest.approx([0.75, 0.25])


def test_compute_answer_masses_handles_a_split_character():
    first, second = "好".encode(), "差".encode()
    tokens = [SampledToken(first[:2], 0.7, {second[:2]: 0.3}), SampledToken(first[2:], 1.0)]
    assert compute_answer_masses("好", tokens, ["好", "差"]) == pytest.approx([0.7, 0.3])


@pytest.mark.parametrize("text", ["No idea", "Nothing", "It is not yes", "yes or no", "yes, no", ""])
def test_compute_answer_masses_rejects_text_that_resembles_an_answer(text):
    assert compute_masses(["yes", "no"], (text, 0.6, {"yes": 0.4})) is None


@given(st.lists(st.floats(0, 1), min_size=2, max_size=30).filter(any))
def test_normalize_masses_ranks_unobserved_answers_last(masses):
    masses = np.array(masses) / max(1.0, sum(masses))
    logprobs = normalize_masses(masses)
    assert np.isfinite(logprobs).all() and np.exp(logprobs).sum() == pytest.approx(1)
    assert logprobs[masses == 0].max(initial=-np.inf) <= logprobs[masses > 0].min()


@given(LABELS, st.booleans())
def test_parsers_round_trip_any_label(labels, escaped):
    for index, label in enumerate(labels):
        text = json.dumps({"answer": label}, ensure_ascii=escaped)
        tokens = [SampledToken(bytes([byte]), 1.0) for byte in text.encode()]
        assert compute_answer_masses(text, tokens, labels).argmax() == index
        text = json.dumps({"confidences": {other: 90 if other == label else 5 for other in labels}})
        assert parse_confidences(text, labels).argmax() == index


@given(st.text(), LABELS)
def test_parsers_accept_any_text(text, labels):
    values = parse_confidences(text, labels)
    assert values is None or ((values > 0) & (values <= 1)).all()
    values = compute_answer_masses(text, [SampledToken(text.encode(), 0.5, {b"\xff": 0.5})], labels)
    assert values is None or np.isfinite(normalize_masses(values)).all()
