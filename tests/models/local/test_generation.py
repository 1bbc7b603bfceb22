from types import SimpleNamespace

import numpy as np
import pytest

from prefer.core.results import Status
from prefer.core.task import Message
from prefer.models.local.generation import GenerationState
from prefer.models.types import GenerationRequest

EOS = 256
BYTE_TOKENIZER = SimpleNamespace(
    is_causal=True,
    eos_tokens=(EOS,),
    encode_text=lambda text: tuple(text.encode()),
    decode_tokens=lambda tokens: bytes(token for token in tokens if token != EOS).decode(errors="replace"),
)


def build_state(**options):
    return GenerationState(GenerationRequest(Message(("a",)), **options), (ord("\n"),), False, BYTE_TOKENIZER)


def generate_text(text, **options):
    state = build_state(**options)
    for token in (*text.encode(), EOS):
        if state.select_token(np.eye(EOS + 1)[token]) is None:
            break
    return state.build_result()


@pytest.mark.parametrize(
    ("stop", "expected_text", "token_count"),
    [
        ((), "one 日本 two", 15),
        (("日本",), "one ", 10),
        (("\n", " t"), "one 日本", 12),
        (("",), "one 日本 two", 15),
    ],
)
def test_select_token_ends_at_first_stop_string(stop, expected_text, token_count):
    result = generate_text("one 日本 two", stop=stop)
    assert (result.text, result.usage.output_tokens) == (expected_text, token_count)


def test_build_result_fails_at_max_tokens_by_default():
    assert generate_text("abcdef", max_tokens=3).status is Status.CUT_OFF


def test_build_result_returns_whole_characters_with_allow_truncation():
    assert generate_text(" a日本", max_tokens=6, allow_truncation=True, prefill="1.").text == "1. a日"


@pytest.mark.parametrize("seed", [0, 7, -1])
def test_select_token_draws_as_from_one_uniform_per_vocabulary_entry(seed):
    state, generator = build_state(seed=seed, temperature=1.0), np.random.default_rng(seed % 2**64)
    candidates = [3, 40, 41, 200]
    logits = np.full(EOS + 1, -50.0)
    logits[candidates] = 0
    for _ in range(20):
        assert state.select_token(logits) == candidates[generator.random(EOS + 1)[candidates].argmax()]
